"""Whether a confidence of 0.9 is right nine times in ten."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agriuq.metrics.confusion import ratio

BINS = 10
_LOWER_EDGES = np.arange(BINS) / BINS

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

    def gaps(self) -> NDArray[np.float64]:
        """Return each equal-width bin's correct pixels, less its summed confidence."""
        return _equal_width(self.right) - _equal_width(self.confidence)

    def compute(self) -> CalibrationErrors:
        """Return the calibration errors of all pixels so far."""
        fine = np.stack([self.counts, self.confidence, self.right])
        even = _equal_width(fine)
        # A fine bin that straddles two equal-mass bins is shared between them in proportion.
        running = np.pad(fine[:, self.counts > 0].cumsum(1), ((0, 0), (1, 0)))
        total = running[0, -1]
        cuts = np.linspace(0, total, BINS + 1)
        equal_mass = np.diff([np.interp(cuts, running[0], row) for row in running])
        bins = [
            ReliabilityBin(low, count / total, confidence / count, right / count)
            for low, count, confidence, right in zip(
                _LOWER_EDGES.tolist(), *even.tolist(), strict=True
            )
            if count
        ]
        return CalibrationErrors(*_errors(even), *_errors(equal_mass), bins)


def expected_calibration_error(gaps: NDArray[np.float64], pixels: ArrayLike) -> NDArray[np.float64]:
    """Return the ECE, from each bin's correct pixels less its summed confidence `(..., bins)`."""
    return ratio(np.abs(gaps).sum(-1), pixels)


def _equal_width(fine: NDArray[np.number]) -> NDArray[np.float64]:
    starts = np.searchsorted(_EDGES, _LOWER_EDGES)
    return np.asarray(np.add.reduceat(fine, starts, axis=-1), np.float64)


def _errors(bins: NDArray[np.float64]) -> tuple[float, float]:
    """Return the weighted mean and the maximum of |accuracy − confidence| over the bins."""
    counts, confidence, right = bins[:, bins[0] > 0]
    gaps = right - confidence
    mean = expected_calibration_error(gaps, counts.sum())
    return float(mean), float(np.abs(gaps / counts).max())
