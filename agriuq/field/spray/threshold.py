"""The spray threshold, by conformal risk control (Angelopoulos et al., 2022)."""

import math
from dataclasses import dataclass

import numpy as np

from agriuq.calibration.conformal import (
    CELL_BIN_EDGES,
    ROUNDING,
    ConformalCalibration,
    images_needed,
)
from agriuq.errors import UserError

_TOLERATED_EXCESS = 0.01
"""How far the pooled share may lie above the mean over images, without a warning."""


@dataclass(frozen=True)
class MeasuredMiss:
    """What a spray threshold misses of one class in the validation images that set it."""

    images: int
    """The number of images that hold the class."""
    mean: float
    """The mean of each image's missed share. The guarantee bounds this on new images."""
    pooled: float | None
    """The missed share of all the images' pixels together, if the calibration has their counts."""

    def pooled_is_larger(self, miss_rate: float) -> bool:
        """Tell whether the pooled share is above the miss rate, or clearly above the mean."""
        return (self.pooled or 0) > min(miss_rate, self.mean + _TOLERATED_EXCESS)


def spray_threshold(
    conformal: ConformalCalibration, label: int, name: str, side: float, miss_rate: float
) -> float:
    """Return the sum of probabilities at or above which a cell is sprayed.

    As a mean over images, it misses at most `miss_rate` of the class with that `label` and `name`.
    A cell is held to the sum of the next smaller one that `calibrate` tried, which errs on the safe
    side. `side` and the sum are in the validation images' pixels.
    """
    count = int(conformal.showing[label])
    if count < images_needed(miss_rate):
        lowest = math.ceil(100 / (count + 1)) / 100
        raise UserError(
            f"--miss {miss_rate:g} needs {images_needed(miss_rate)} validation images with {name} "
            f"in them, and the run was calibrated on {count}. Label more and calibrate again"
            + (f", or give --miss {lowest:g} or more." if count else ".")
        )
    side_index = _side_index(conformal, side)
    bins = _bins_left_out(conformal, label, side_index, miss_rate)
    return float(CELL_BIN_EDGES[bins] * min(conformal.sides[side_index], side) ** 2)


def measured_miss(
    conformal: ConformalCalibration, label: int, side: float, miss_rate: float
) -> MeasuredMiss:
    """Return what the `spray_threshold` for these arguments misses in the validation images."""
    side_index = _side_index(conformal, side)
    bins = _bins_left_out(conformal, label, side_index, miss_rate)
    images = int(conformal.showing[label])
    mean = float(conformal.shares[label, side_index, :bins].sum(dtype=float)) / images
    if conformal.counts is None:
        return MeasuredMiss(images, mean, None)
    counts = conformal.counts[label, side_index]
    return MeasuredMiss(images, mean, float(counts[:bins].sum() / counts.sum()))


def _side_index(conformal: ConformalCalibration, side: float) -> int:
    """Return the index of the widest cell that was tried and is no wider than `side`."""
    side = min(side, conformal.widest_cell) * (1 + ROUNDING)
    return max(int(np.searchsorted(conformal.sides, side, "right")) - 1, 0)


def _bins_left_out(
    conformal: ConformalCalibration, label: int, side_index: int, miss_rate: float
) -> int:
    """Return how many of a histogram's lowest bins can stay unsprayed at that miss rate."""
    losses = conformal.shares[label, side_index].cumsum(dtype=float)
    risks = (losses + 1) / (conformal.showing[label] + 1)
    return min(int((risks <= miss_rate + ROUNDING).sum()), len(CELL_BIN_EDGES) - 1)
