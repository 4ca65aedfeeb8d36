"""A stand-in, until its importers use `formats.masks`."""

from agriuq.datasets.formats.masks import NO_VALUE, require_same_ground

__all__ = ["NO_VALUE", "require_same_ground"]
