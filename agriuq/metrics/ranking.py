"""AUROC and the risk–coverage curve: how well a score ranks positive pixels above negative ones."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from agriuq.metrics.confusion import divide_or_nan

# Uncertainties span many decades near 0, so the bins are evenly spaced in log10 of the score.
_LOG_MIN = -12
_LOG_MAX = 1
_BINS = 13 * 1024
COVERAGES = np.arange(1, 101) / 100
"""The shares of pixels that are kept, at each point of the risk–coverage curve."""


def auroc(counts: NDArray[np.number]) -> NDArray[np.float64]:
    """Return the AUROC `(...)`, from histograms of negatives and positives `(..., 2, bins)`.

    Scores in the same bin count as ties. The result is NaN without both negatives and positives.
    """
    negative, positive = np.moveaxis(counts.astype(np.float64), -2, 0)
    ordered_pairs = (positive * (negative.cumsum(-1) - negative / 2)).sum(-1)
    return divide_or_nan(ordered_pairs, negative.sum(-1) * positive.sum(-1))


class RankingHistogram:
    """Two histograms of a score, one of the negative pixels and one of the positive pixels."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, _BINS), np.int64)

    def update(self, scores: NDArray[np.floating], positive: NDArray[np.bool_]) -> None:
        """Add pixels, given each one's score `(n)` and whether it is positive `(n)`."""
        position = (np.log10(np.maximum(scores, 10.0**_LOG_MIN)) - _LOG_MIN) / (_LOG_MAX - _LOG_MIN)
        index = (position * _BINS).astype(np.int64).clip(0, _BINS - 1)
        self.counts += np.bincount(index + _BINS * positive, minlength=2 * _BINS).reshape(2, -1)

    def merge(self, other: Self) -> None:
        """Add the pixels of another histogram to this one."""
        self.counts += other.counts

    def compute(self) -> float | None:
        """Return the AUROC, or None without both negative and positive pixels."""
        return float(auroc(self.counts)) if self.counts.any(axis=1).all() else None

    def risks(self) -> list[float]:
        """Return the share of positives among the lowest-scoring 1%, 2%, … 100% of the pixels.

        With errors as the positives, this is the risk–coverage curve of selective prediction.
        """
        occupied = self.counts[:, self.counts.any(0)]
        cumulative = np.pad(occupied.cumsum(1), ((0, 0), (1, 0)))
        kept = COVERAGES * cumulative[:, -1].sum()
        positives_kept = np.interp(kept, cumulative.sum(0), cumulative[1])
        return [float(risk) for risk in positives_kept / kept]
