"""Cover intervals and spray thresholds with a guarantee, from the errors on validation images.

All of it reads *evidence*: the members' mean probabilities before any temperature, in one byte.
So the images that fit the temperature have no part in the scores, and can all be used here.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.errors import UserError
from agriuq.uncertainty import Floats

Evidence = NDArray[np.uint8]
Doubles = NDArray[np.float64]
CONDITION = "This holds only for ground like the validation images, in units of a similar size."

PROBABILITY = np.append(1 / (1 + np.exp((127 - np.arange(IGNORE)) / 10)), 0)
"""By the byte of evidence, which is 127 + 10 × the log odds. Nodata has none."""
_SIDES = np.unique(np.rint(2 ** np.arange(0, 12, 1 / 6))).astype(np.int64)
CELL_BIN_EDGES = np.append(0, np.geomspace(1e-6, 1, 255))
"""Of the bins of a cell's mean probability."""
_MIN_SPREAD = 1e-4
_SMALLER, _LARGER = 2, 4
"""How far a unit's area may be from the validation images', and still be similar."""
ROUNDING = 1e-9


def as_evidence(p: Floats) -> Evidence:
    p = p.clip(1e-7, 1 - 1e-7)
    codes = np.rint(127 + 10 * np.log(p / (1 - p))).clip(0, IGNORE - 1)
    return np.asarray(np.nan_to_num(codes, nan=IGNORE), np.uint8)


def cover_sums(evidence: Evidence, weights: Doubles | None = None) -> Doubles:
    """From `(classes, pixels)`, each class's sums of p and of p(1 − p)."""
    counts = np.stack([np.bincount(codes, weights, IGNORE + 1) for codes in evidence])
    return np.stack([counts @ PROBABILITY, counts @ (PROBABILITY * (1 - PROBABILITY))])


def _centre_and_scale(sums: Doubles) -> tuple[Doubles, Doubles]:
    """The mean of p is nearer to the truth than a count of classes, which drops faint plants."""
    mean, spread = sums / sums[0].sum()
    return mean, spread + _MIN_SPREAD


@dataclass(frozen=True, eq=False)
class ConformalCalibration:
    """How the model erred on some labelled images."""

    errors: Doubles
    """`(images, classes)`: the error of the cover, in units of the image's own uncertainty."""
    shapes: NDArray[np.int64]
    """`(images, 3)`: height, width and labelled pixels."""
    showing: NDArray[np.int64]
    """How many images hold each class."""
    sides: NDArray[np.int64]
    """Of the cells that were tried, in pixels."""
    shares: Floats
    """`(classes, sides, bins)`: the share of an image's target pixels that lies in cells of each
    mean probability, summed over the images."""

    @classmethod
    def of(cls, evidence: Evidence, labels: NDArray[np.uint8]) -> "ConformalCalibration":
        """One image, with at least one label."""
        sums = cover_sums(evidence[:, labels != IGNORE])
        counts = np.bincount(labels.ravel(), minlength=IGNORE)[: len(evidence)]
        centre, scale = _centre_and_scale(sums)
        errors = np.abs(counts / counts.sum() - centre) / scale
        shares = np.zeros((len(evidence), len(_SIDES), len(CELL_BIN_EDGES)), np.float32)
        for label in np.flatnonzero(counts):
            shares[label] = _shares(PROBABILITY[evidence[label]], labels == label)
        shape = np.array([[*labels.shape, counts.sum()]], np.int64)
        return cls(errors[None], shape, np.sign(counts), _SIDES, shares)

    def __add__(self, other: "ConformalCalibration") -> "ConformalCalibration":
        return ConformalCalibration(
            np.vstack([self.errors, other.errors]),
            np.vstack([self.shapes, other.shapes]),
            self.showing + other.showing,
            self.sides,
            self.shares + other.shares,
        )

    @property
    def widest_cell(self) -> int:
        """That fits into the usual image."""
        return int(np.median(self.shapes[:, :2].min(1)))

    def arrays(self) -> Mapping[str, NDArray[np.generic]]:
        """What is worth saving. `ConformalCalibration(**arrays)` gives the same answers."""
        kept = self.sides <= self.widest_cell
        return vars(self) | {"sides": self.sides[kept], "shares": self.shares[:, kept]}

    def is_similar(self, pixels: float) -> bool:
        """Whether a unit of that area is like the images in size."""
        least, most = np.quantile(self.shapes[:, 2], [0.1, 0.9])
        return bool(least / _SMALLER <= pixels <= most * _LARGER)

    def reaches(self, level: float) -> bool:
        return len(self.errors) >= images_needed(1 - level)

    def quantiles(self, level: float) -> Doubles:
        """Split conformal prediction: each class's ⌈(n + 1) × level⌉-th smallest error."""
        count = len(self.errors)
        if not self.reaches(level):
            raise UserError(
                f"--level {level:g} needs {images_needed(1 - level)} validation images, and the "
                f"run was calibrated on {count}. Label more and calibrate again, or give --level "
                f"{math.floor(100 * count / (count + 1)) / 100:g} or less."
            )
        rank = math.ceil((count + 1) * level - ROUNDING)
        return np.asarray(np.sort(self.errors, axis=0)[max(rank, 1) - 1])


def cover_interval(sums: Doubles, quantiles: Doubles, cover: Doubles) -> tuple[Doubles, Doubles]:
    """From `cover_sums`. It is widened to hold `cover`, the count that is shown beside it."""
    centre, scale = _centre_and_scale(sums)
    low, high = (centre - quantiles * scale).clip(0), (centre + quantiles * scale).clip(None, 1)
    return np.minimum(low, cover), np.maximum(high, cover)


def images_needed(risk: float) -> int:
    return max(math.ceil(1 / risk - 1 - ROUNDING), 1)


def _shares(p: Doubles, target: NDArray[np.bool_]) -> Doubles:
    """`(sides, bins)`, with cells that start at the image's corner, as those of `spray` do."""
    tables = np.pad(np.stack([p, target]).cumsum(1).cumsum(2), [(0, 0), (1, 0), (1, 0)])
    shares = []
    for side in _SIDES:
        rows, columns = (np.append(np.arange(0, length, side), length) for length in p.shape)
        sums, found = np.diff(np.diff(tables[:, rows[:, None], columns], axis=1), axis=2)
        bins = np.searchsorted(CELL_BIN_EDGES, sums[found > 0].clip(0) / side**2, "right") - 1
        shares.append(np.bincount(bins, found[found > 0], len(CELL_BIN_EDGES)))
    return np.asarray(np.stack(shares) / target.sum())
