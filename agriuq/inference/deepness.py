"""Moved to `agriuq.inference.export`."""

from agriuq.inference.export import export_for_deepness

__all__ = ["export_for_deepness"]
