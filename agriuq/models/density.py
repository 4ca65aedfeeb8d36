"""Moved to `agriuq.models.novelty`."""

from agriuq.models.novelty import Density, GaussianStatistics, labelled_rows, last_features

__all__ = ["Density", "GaussianStatistics", "labelled_rows", "last_features"]
