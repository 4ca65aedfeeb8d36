"""A stand-in, until its importers use `splits`."""

from agriuq.datasets.splits import group_of, photo_group

__all__ = ["group_of", "photo_group"]
