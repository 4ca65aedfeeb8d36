"""Layers that give a frozen weight something small to learn. They know only torch."""
