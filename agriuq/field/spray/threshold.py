"""The spray threshold, by conformal risk control (Angelopoulos et al., 2022).

It bounds two shares of a target's pixels: the missed part of all of them (pooled), and the mean of
each image's missed part. Each bound allows for one more image that is missed altogether.
"""

import math
from dataclasses import dataclass

import numpy as np

from agriuq.calibration.conformal import (
    CELL_BIN_EDGES,
    ROUNDING,
    ConformalCalibration,
    Doubles,
    images_needed,
)
from agriuq.errors import UserError

_DENSE = 3
"""The factor by which a dense patch holds more of the target than the average image."""


@dataclass(frozen=True)
class MeasuredMiss:
    """What a spray threshold misses of one class in the validation images that set it."""

    images: int
    """The number of images that hold the class."""
    mean: float
    """The mean of each image's missed share."""
    pooled: float | None
    """The missed share of all the images' pixels together, if the calibration has their counts."""


@dataclass(frozen=True, eq=False)
class MissCurve:
    """What each threshold would miss of one class in the validation images, at one cell size.

    Entry i of an array is for the threshold `CELL_BIN_EDGES[i]`, so the first misses nothing.
    """

    images: int
    """The number of images that hold the class."""
    shares: Doubles
    """The sum of the images' missed shares."""
    pooled: Doubles | None
    """The missed share of all their pixels, or None if it was not measured."""
    side: float
    """The side in pixels of the cell to which the thresholds apply."""

    @classmethod
    def of(cls, conformal: ConformalCalibration, label: int, side: float) -> "MissCurve":
        """Return the curve for cells whose `side` is given in the validation images' pixels.

        A cell is held to the sum of the next smaller one that `calibrate` tried, which errs on the
        safe side.
        """
        fitting = min(side, conformal.widest_cell) * (1 + ROUNDING)
        tried = max(int(np.searchsorted(conformal.sides, fitting, "right")) - 1, 0)
        shares = np.append(0, conformal.shares[label, tried, :-1].cumsum(dtype=float))
        pooled = None
        if conformal.counts is not None:
            counts = conformal.counts[label, tried]
            pooled = np.append(0, counts[:-1].cumsum()) / max(counts.sum(), 1)
        return cls(int(conformal.showing[label]), shares, pooled, min(conformal.sides[tried], side))

    @property
    def patch_share(self) -> float:
        """The share of all the target that is lost with one missed image.

        It is an average image's, or more if the model misses images that hold more than that.
        """
        average = 1 / max(self.images, 1)
        if self.pooled is None:
            return average
        return max(average, float((self.pooled / np.maximum(self.shares, 1)).max()))

    @property
    def lowest_miss_rate(self) -> float:
        """The lowest miss rate for which there are enough images, and enough dense patches."""
        misses_dense_patches = self.patch_share * self.images > _DENSE
        if misses_dense_patches:
            return self.patch_share / (1 + self.patch_share)
        return 1 / (self.images + 1)

    def require_reachable(self, miss_rate: float, name: str) -> None:
        """Raise `UserError` if the validation images cannot bound that miss rate of a class."""
        lowest = math.ceil(100 * self.lowest_miss_rate - ROUNDING) / 100
        if self.images < images_needed(miss_rate):
            raise UserError(
                f"--miss {miss_rate:g} needs {images_needed(miss_rate)} validation images with "
                f"{name} in them, and the run was calibrated on {self.images}. Label more and "
                "calibrate again"
                + (f", or give --miss {lowest:g} or more." if self.images else ".")
            )
        if miss_rate < self.lowest_miss_rate - ROUNDING:
            raise UserError(
                f"--miss {miss_rate:g} cannot be kept for the share of all {name}. The model "
                f"overlooks dense patches, and one such validation image holds about "
                f"{self.patch_share:.0%} of all {name} in the {self.images}. Label more dense "
                f"patches, then train and calibrate again, or give --miss {lowest:g} or more."
            )

    def highest_allowed(self, miss_rate: float) -> int:
        """Return the entry of the highest threshold that keeps both shares to the miss rate."""
        risks = (self.shares + 1) / (self.images + 1)
        if self.pooled is not None:
            risks = np.maximum(risks, (self.pooled + self.patch_share) / (1 + self.patch_share))
        # Where one more missed image is too much, all the target in the images is sprayed.
        allowed = (risks <= miss_rate + ROUNDING) | (self.shares == 0)
        return int(allowed.sum()) - 1


def spray_threshold(
    conformal: ConformalCalibration, label: int, name: str, side: float, miss_rate: float
) -> float:
    """Return the sum of probabilities at or above which a cell is sprayed, or raise `UserError`.

    It misses at most `miss_rate` of the class with that `label` and `name`. `side` and the sum are
    in the validation images' pixels.
    """
    curve = MissCurve.of(conformal, label, side)
    curve.require_reachable(miss_rate, name)
    return float(CELL_BIN_EDGES[curve.highest_allowed(miss_rate)] * curve.side**2)


def measured_miss(
    conformal: ConformalCalibration, label: int, side: float, miss_rate: float
) -> MeasuredMiss:
    """Return what the `spray_threshold` for these arguments misses in the validation images."""
    curve = MissCurve.of(conformal, label, side)
    entry = curve.highest_allowed(miss_rate)
    pooled = None if curve.pooled is None else float(curve.pooled[entry])
    return MeasuredMiss(curve.images, float(curve.shares[entry]) / curve.images, pooled)
