"""Whether a confidence of 0.9 is right nine times in ten."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

BINS = 10

# Fine bins, from which both kinds of coarse bins are summed: even ones, and ones that narrow
# towards 1, where most pixels of a field lie.
_EDGES = np.union1d(np.arange(4000) / 4000, 1 - np.logspace(-1, -7.5, 4000)[1:])


@dataclass(frozen=True)
class ReliabilityBin:
    low: float
    share: float
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class CalibrationErrors:
    ece: float
    mce: float
    ace: float
    mace: float
    bins: list[ReliabilityBin]
    """The equal-width bins that hold pixels."""


class ConfidenceHistogram:
    """torchmetrics' own keeps every pixel and sums in float32, which fails on a whole field."""

    def __init__(self) -> None:
        self.counts = np.zeros(len(_EDGES), np.int64)
        self.right = np.zeros(len(_EDGES), np.int64)
        self.confidence = np.zeros(len(_EDGES), np.float64)

    def update(self, confidence: NDArray[np.floating], right: NDArray[np.bool_]) -> None:
        bins = np.searchsorted(_EDGES, confidence, side="right") - 1
        self.counts += np.bincount(bins, minlength=len(_EDGES))
        self.right += np.bincount(bins[right], minlength=len(_EDGES))
        self.confidence += np.bincount(bins, confidence, minlength=len(_EDGES))

    def merge(self, other: Self) -> None:
        self.counts += other.counts
        self.right += other.right
        self.confidence += other.confidence

    def compute(self) -> CalibrationErrors:
        fine = np.stack([self.counts, self.confidence, self.right])
        lows = np.arange(BINS) / BINS
        even = np.add.reduceat(fine, np.searchsorted(_EDGES, lows), axis=1)
        # A fine bin that straddles two equal-mass bins is shared between them in proportion.
        running = np.pad(fine[:, self.counts > 0].cumsum(1), ((0, 0), (1, 0)))
        total = running[0, -1]
        cuts = np.linspace(0, total, BINS + 1)
        equal_mass = np.diff([np.interp(cuts, running[0], row) for row in running])
        bins = [
            ReliabilityBin(low, count / total, confidence / count, right / count)
            for low, count, confidence, right in zip(lows.tolist(), *even.tolist(), strict=True)
            if count
        ]
        return CalibrationErrors(*_gaps(even), *_gaps(equal_mass), bins)


def _gaps(bins: NDArray[np.float64]) -> tuple[float, float]:
    """The weighted mean and the maximum of |accuracy − confidence|."""
    counts, confidence, right = bins[:, bins[0] > 0]
    gaps = np.abs(right - confidence) / counts
    return float(np.average(gaps, weights=counts)), float(gaps.max())
