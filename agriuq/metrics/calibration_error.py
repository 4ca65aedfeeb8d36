"""Calibration errors (ECE, MCE, ACE, MACE) and the bins of a reliability diagram.

They measure whether a confidence of 0.9 is correct nine times in ten.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agriuq.metrics.confusion import divide_or_nan

BINS = 10
_LOWER_EDGES = np.arange(BINS) / BINS

# The lower edges of the fine bins, from which the equal-width and the equal-mass bins are summed.
# They join evenly spaced edges with edges that crowd towards 1, where most pixels of a field lie.
_EDGES = np.union1d(np.arange(4000) / 4000, 1 - np.logspace(-1, -7.5, 4000)[1:])


@dataclass(frozen=True)
class ReliabilityBin:
    """One equal-width confidence bin of a reliability diagram."""

    low: float
    """The bin's lower edge."""
    share: float
    """The share of all pixels that falls in the bin."""
    confidence: float
    """The mean confidence of the bin's pixels."""
    accuracy: float
    """The share of the bin's pixels that is correct."""


@dataclass(frozen=True)
class CalibrationErrors:
    """The gaps between confidence and accuracy, over equal-width and equal-mass bins."""

    ece: float
    """The expected calibration error: the pixel-weighted mean gap over equal-width bins."""
    mce: float
    """The maximum calibration error: the largest gap of an equal-width bin."""
    ace: float
    """The adaptive calibration error: the mean gap over equal-mass bins."""
    mace: float
    """The maximum adaptive calibration error: the largest gap of an equal-mass bin."""
    bins: list[ReliabilityBin]
    """The equal-width bins that hold pixels."""


class ConfidenceHistogram:
    """A fine histogram of confidence, from which the calibration errors follow.

    Each bin holds its number of pixels, its number of correct pixels and its summed confidence. The
    metric of torchmetrics keeps every pixel and sums in float32, which fails on a whole field.
    """

    def __init__(self) -> None:
        self.counts = np.zeros(len(_EDGES), np.int64)
        self.right = np.zeros(len(_EDGES), np.int64)
        self.confidence = np.zeros(len(_EDGES), np.float64)

    def update(self, confidence: NDArray[np.floating], right: NDArray[np.bool_]) -> None:
        """Add pixels, given each one's confidence `(n)` and whether it is correct `(n)`."""
        # Sorting the pixels and finding the edges is far faster than finding each pixel's bin.
        ascending = np.sort(confidence).astype(np.float64)
        starts = np.searchsorted(ascending, _EDGES)
        counts = np.diff(starts, append=len(ascending))
        wrong = np.searchsorted(_EDGES, confidence[~right], side="right") - 1
        self.counts += counts
        self.right += counts - np.bincount(wrong, minlength=len(_EDGES))
        occupied = counts > 0
        self.confidence[occupied] += np.add.reduceat(ascending, starts[occupied])

    def merge(self, other: Self) -> None:
        """Add the pixels of another histogram to this one."""
        self.counts += other.counts
        self.right += other.right
        self.confidence += other.confidence

    def gaps(self) -> NDArray[np.float64]:
        """Return each equal-width bin's correct pixels minus its summed confidence, `(bins)`."""
        return _equal_width(self.right) - _equal_width(self.confidence)

    def compute(self) -> CalibrationErrors:
        """Return the calibration errors of all pixels so far."""
        fine = np.stack([self.counts, self.confidence, self.right])
        equal_width = _equal_width(fine)
        # A fine bin that straddles two equal-mass bins is shared between them in proportion.
        cumulative = np.pad(fine[:, self.counts > 0].cumsum(1), ((0, 0), (1, 0)))
        total = cumulative[0, -1]
        cuts = np.linspace(0, total, BINS + 1)
        equal_mass = np.diff([np.interp(cuts, cumulative[0], row) for row in cumulative])
        rows = zip(_LOWER_EDGES.tolist(), *equal_width.tolist(), strict=True)
        bins = [
            ReliabilityBin(
                low=low, share=count / total, confidence=confidence / count, accuracy=right / count
            )
            for low, count, confidence, right in rows
            if count
        ]
        ece, mce = _errors(equal_width)
        ace, mace = _errors(equal_mass)
        return CalibrationErrors(ece=ece, mce=mce, ace=ace, mace=mace, bins=bins)


def expected_calibration_error(gaps: NDArray[np.float64], pixels: ArrayLike) -> NDArray[np.float64]:
    """Return the ECE, from each bin's correct pixels minus its summed confidence `(..., bins)`."""
    return divide_or_nan(np.abs(gaps).sum(-1), pixels)


def _equal_width(fine: NDArray[np.number]) -> NDArray[np.float64]:
    """Sum the fine bins `(..., fine bins)` into the equal-width bins `(..., bins)`."""
    starts = np.searchsorted(_EDGES, _LOWER_EDGES)
    return np.asarray(np.add.reduceat(fine, starts, axis=-1), np.float64)


def _errors(bins: NDArray[np.float64]) -> tuple[float, float]:
    """Return the weighted mean and the maximum of |accuracy − confidence| over the bins.

    `bins` is `(3, bins)`: the pixels, the summed confidence and the correct pixels.
    """
    counts, confidence, right = bins[:, bins[0] > 0]
    gaps = right - confidence
    mean = expected_calibration_error(gaps, counts.sum())
    return float(mean), float(np.abs(gaps / counts).max())
