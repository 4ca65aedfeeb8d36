"""A stand-in, until its importers use `fingerprint`."""

from agriuq.datasets.fingerprint import ClassColours, ColourPair

__all__ = ["ClassColours", "ColourPair"]
