"""How well a score tells two kinds of pixel apart."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

# Uncertainties span many decades near 0, so the bins are even in the logarithm.
_LOWEST, _HIGHEST, _BINS = -12, 1, 13 * 1024


class Ranking:
    def __init__(self) -> None:
        self.counts = np.zeros((2, _BINS), np.int64)

    def update(self, scores: NDArray[np.floating], positive: NDArray[np.bool_]) -> None:
        place = (np.log10(np.maximum(scores, 10.0**_LOWEST)) - _LOWEST) / (_HIGHEST - _LOWEST)
        bins = (place * _BINS).astype(np.int64).clip(0, _BINS - 1)
        self.counts += np.bincount(bins + _BINS * positive, minlength=2 * _BINS).reshape(2, -1)

    def merge(self, other: Self) -> None:
        self.counts += other.counts

    def compute(self) -> float | None:
        """The AUROC, or None without both kinds. Pixels in one bin count as ties."""
        if not self.counts.any(axis=1).all():
            return None
        negative, positive = self.counts / self.counts.sum(1, keepdims=True)
        return float(positive @ (negative.cumsum() - negative / 2))
