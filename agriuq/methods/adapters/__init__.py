"""Adapters: layers that wrap a weight and give each member something small to learn.

They depend on torch alone.
"""
