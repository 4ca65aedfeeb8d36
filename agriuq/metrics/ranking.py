"""How well a score tells two kinds of pixel apart."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from agriuq.metrics.confusion import ratio

# Uncertainties span many decades near 0, so the bins are even in the logarithm.
_LOWEST, _HIGHEST, _BINS = -12, 1, 13 * 1024
COVERAGES = np.arange(1, 101) / 100


def auroc(counts: NDArray[np.number]) -> NDArray[np.float64]:
    """From histograms `(..., 2, bins)`. Scores in one bin count as ties."""
    negative, positive = np.moveaxis(counts.astype(np.float64), -2, 0)
    won = (positive * (negative.cumsum(-1) - negative / 2)).sum(-1)
    return ratio(won, negative.sum(-1) * positive.sum(-1))


class RankingHistogram:
    def __init__(self) -> None:
        self.counts = np.zeros((2, _BINS), np.int64)

    def update(self, scores: NDArray[np.floating], positive: NDArray[np.bool_]) -> None:
        place = (np.log10(np.maximum(scores, 10.0**_LOWEST)) - _LOWEST) / (_HIGHEST - _LOWEST)
        index = (place * _BINS).astype(np.int64).clip(0, _BINS - 1)
        self.counts += np.bincount(index + _BINS * positive, minlength=2 * _BINS).reshape(2, -1)

    def merge(self, other: Self) -> None:
        self.counts += other.counts

    def compute(self) -> float | None:
        """The AUROC, or None without both kinds."""
        return float(auroc(self.counts)) if self.counts.any(axis=1).all() else None

    def risks(self) -> list[float]:
        """The share of positives among the lowest-scoring 1%, 2%, … 100%."""
        used = np.pad(self.counts[:, self.counts.any(0)].cumsum(1), ((0, 0), (1, 0)))
        kept = COVERAGES * used[:, -1].sum()
        return [float(risk) for risk in np.interp(kept, used.sum(0), used[1]) / kept]
