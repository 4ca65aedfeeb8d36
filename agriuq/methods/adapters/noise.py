"""Moved to `agriuq.methods.adapters.core`."""

from agriuq.methods.adapters.core import Noise

__all__ = ["Noise"]
