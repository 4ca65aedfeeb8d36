"""Split conformal prediction for cover intervals and spray thresholds.

All of it reads *evidence*: the members' mean probabilities before temperature scaling, each stored
in one byte. The conformal scores therefore do not depend on the fitted temperature, so the
validation images that fitted it can all be used here too. The name comes from the file
`<stem>_evidence.tif`, and has nothing to do with evidential deep learning.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.errors import UserError
from agriuq.geo.scaled_bytes import as_bytes
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

Evidence = NDArray[np.uint8]
Doubles = NDArray[np.float64]
CONDITION = "This holds only for ground like the validation images."

NODATA_BYTE = IGNORE
PROBABILITY_OF_BYTE = np.append(1 / (1 + np.exp((127 - np.arange(NODATA_BYTE)) / 10)), 0)
"""The probability for each byte of evidence, which is 127 + 10 × the log odds. Nodata has 0."""
_CELL_SIDES = np.unique(np.rint(2 ** np.arange(0, 12, 1 / 6))).astype(np.int64)
CELL_BIN_EDGES = np.append(0, np.geomspace(1e-6, 1, 255))
"""The lower edges of the histogram bins for a spray cell's mean probability."""
_MIN_SPREAD = 1e-4
_ROWS_AT_ONCE = 256
_SMALLER, _LARGER = 2, 4
"""The factors by which an area may be below or above the validation images' and stay similar."""
_COVER_FACTOR, _COVER_MARGIN = 2, 0.05
"""A flagged cover exceeds the validation images' highest by both this factor and this margin."""
_SCALE_FACTOR, _SCALE_MARGIN = 1.5, 0.002
"""A flagged mean of p(1 − p) exceeds the validation images' highest times this, plus this."""
_BY_IMAGE, _HISTOGRAMS = ("errors", "shapes", "covers", "noise"), ("shares", "counts")
"""The arrays with a row for each image, and those that are summed over the images."""
ROUNDING = 1e-9
"""A margin that keeps floating-point error from tipping a rank or a comparison."""


def as_evidence(p: Floats) -> Evidence:
    """Encode probabilities as bytes of 127 + 10 × the log odds, with 255 for NaN."""
    evidence = np.empty(p.shape, np.uint8)
    for codes, share in zip(np.atleast_2d(evidence), np.atleast_2d(p), strict=True):
        share = share.clip(1e-7, 1 - 1e-7)
        codes[:] = as_bytes(127 + 10 * np.log(share / (1 - share)))
    return evidence


def cover_sums(evidence: Iterable[Evidence], weights: Doubles | None = None) -> Doubles:
    """Return each class's sums of p and of p(1 − p) as `(2, classes)`.

    `evidence` has `(pixels,)` for each class, and `weights`, if given, is `(pixels,)`.
    """
    counts = np.stack([np.bincount(codes, weights, NODATA_BYTE + 1) for codes in evidence])
    return np.stack(
        [counts @ PROBABILITY_OF_BYTE, counts @ (PROBABILITY_OF_BYTE * (1 - PROBABILITY_OF_BYTE))]
    )


def centre_and_scale(sums: Doubles) -> tuple[Doubles, Doubles]:
    """Return each class's estimated cover and the scale of its error, from `cover_sums`.

    The estimate is the mean of p. That is nearer to the truth than a count of predicted classes,
    which drops faint plants. The scale is the mean of p(1 − p), plus a small floor.
    """
    # The probabilities of each pixel sum to 1, so their total is the number of pixels.
    mean, spread = sums / sums[0].sum()
    return mean, spread + _MIN_SPREAD


@dataclass(frozen=True, eq=False)
class ConformalCalibration:
    """The model's errors on labelled images, from which the conformal guarantees follow.

    Adding two of them pools their images. The fields' names are the saved tensors' names. The last
    three may be `NOT_MEASURED`.
    """

    errors: Doubles
    """The nonconformity scores `(images, classes)`: each cover's error over its scale."""
    shapes: NDArray[np.int64]
    """Each image's height, width and number of labelled pixels, `(images, 3)`."""
    showing: NDArray[np.int64]
    """The number of images that hold each class, `(classes,)`."""
    sides: NDArray[np.int64]
    """The sides of the spray cells that were tried, in pixels."""
    shares: Floats
    """Histograms `(classes, sides, bins)` of target pixels by their cell's mean probability.

    Each image's histogram is in shares of its pixels of that class, and the images are summed.
    """
    counts: NDArray[np.int64] | None = None
    """The same histograms in pixels, so that a dense image weighs more."""
    covers: Doubles | None = None
    """Each image's labelled cover, estimated cover and scale, `(images, 3, classes)`."""
    noise: Doubles | None = None
    """The variance of each image's error, were its quarters independent, `(images, classes)`."""

    @classmethod
    def of(cls, evidence: Evidence, labels: NDArray[np.uint8]) -> "ConformalCalibration":
        """Measure the errors on one image that has at least one labelled pixel.

        `evidence` is `(classes, height, width)` and `labels` is `(height, width)`.
        """
        labelled = labels != IGNORE
        sums = cover_sums(codes[labelled] for codes in evidence)
        counts = np.bincount(labels.ravel(), minlength=IGNORE)[: len(evidence)]
        centre, scale = centre_and_scale(sums)
        cover = counts / counts.sum()
        histograms = np.zeros((len(evidence), len(_CELL_SIDES), len(CELL_BIN_EDGES)), np.int64)
        for label in np.flatnonzero(counts):
            histograms[label] = _target_counts(evidence[label], labels == label)
        shape = np.array([[*labels.shape, counts.sum()]], np.int64)
        return cls(
            errors=(np.abs(cover - centre) / scale)[None],
            shapes=shape,
            showing=np.sign(counts),
            sides=_CELL_SIDES,
            shares=(histograms / counts.clip(1)[:, None, None]).astype(np.float32),
            counts=histograms,
            covers=np.array([[cover, centre, scale]]),
            noise=_noise_of_quarters(evidence, labels)[None],
        )

    def __add__(self, other: "ConformalCalibration") -> "ConformalCalibration":
        own, others = vars(self), vars(other)
        stacked = {name: np.vstack([own[name], others[name]]) for name in _BY_IMAGE}
        tried = min(len(self.sides), len(other.sides))
        summed = {name: own[name][:, :tried] + others[name][:, :tried] for name in _HISTOGRAMS}
        showing, sides = self.showing + other.showing, self.sides[:tried]
        return replace(self, **stacked, **summed, showing=showing, sides=sides)

    def enlarged(self, factor: float) -> "ConformalCalibration":
        """Return the errors as if each image had `factor` times as many pixels a side."""
        assert self.counts is not None
        sides = _CELL_SIDES[
            : max(np.searchsorted(_CELL_SIDES, factor * self.sides[-1], "right"), 1)
        ]
        nearest = np.abs(np.log(factor * self.sides / sides[:, None])).argmin(1)
        return replace(
            self,
            shapes=np.rint(self.shapes * [factor, factor, factor**2]).astype(np.int64),
            sides=sides,
            shares=self.shares[:, nearest],
            counts=np.rint(self.counts[:, nearest] * factor**2).astype(np.int64),
        )

    @property
    def widest_cell(self) -> int:
        """The side in pixels of the widest cell that fits into the median image."""
        return int(np.median(self.shapes[:, :2].min(1)))

    def arrays(self) -> Mapping[str, NDArray[np.generic]]:
        """Return the arrays to save, without the cells that are wider than `widest_cell`.

        `ConformalCalibration(**arrays)` gives the same answers.
        """
        kept = self.sides <= self.widest_cell
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        histograms = {name: arrays[name][:, kept] for name in _HISTOGRAMS if name in arrays}
        return arrays | histograms | {"sides": self.sides[kept]}

    def suits_size(self, pixels: float) -> bool:
        """Tell whether the intervals suit an area of that many pixels.

        They do not for a much smaller one, nor for a much larger one without `noise`.
        """
        least, most = np.quantile(self.shapes[:, 2], [0.1, 0.9])
        is_too_large = self.noise is None and pixels > most * _LARGER
        return bool(least / _SMALLER <= pixels and not is_too_large)

    @property
    def highest(self) -> Doubles | None:
        """The images' highest estimated cover and scale, `(2, classes)`, if they were recorded."""
        return None if self.covers is None else self.covers[:, 1:].max(0)

    def reaches(self, level: float) -> bool:
        """Tell whether there are enough images for a guarantee at that coverage level."""
        return len(self.errors) >= images_needed(1 - level)

    def quantiles(self, level: float) -> Doubles:
        """Return each class's conformal quantile of the errors.

        It raises `UserError` if the images are too few for that level.
        """
        require_images(len(self.errors), level)
        return conformal_quantile(self.errors, level)


def exceeds_cover(cover: Doubles, highest: Doubles) -> bool:
    """Tell whether an area has far more of a class than the `highest` cover of any image.

    A crop that has grown can look familiar in each pixel, and still be taken for a weed.
    """
    return bool((cover > np.maximum(_COVER_FACTOR * highest, highest + _COVER_MARGIN)).any())


def exceeds_uncertainty(scale: Doubles, highest: Doubles) -> bool:
    """Tell whether the model is far less sure of a class in an area than in any image.

    Its errors were never measured there. Unlike novelty, this rises only where harm is done.
    """
    return bool((scale > _SCALE_FACTOR * highest + _SCALE_MARGIN).any())


def conformal_quantile(scores: NDArray[np.number], level: float) -> Doubles:
    """Return the ⌈(n + 1) × level⌉-th smallest of n scores, along the first axis."""
    rank = math.ceil((len(scores) + 1) * level - ROUNDING)
    return np.asarray(np.sort(scores, axis=0)[max(rank, 1) - 1], float)


def cover_interval(sums: Doubles, quantiles: Doubles, cover: Doubles) -> tuple[Doubles, Doubles]:
    """Return the low and high ends of each class's conformal cover interval.

    `sums` comes from `cover_sums`. The interval is widened to hold `cover`, the share of predicted
    pixels that is reported beside it.
    """
    centre, scale = centre_and_scale(sums)
    low = (centre - quantiles * scale).clip(0)
    high = (centre + quantiles * scale).clip(None, 1)
    return np.minimum(low, cover), np.maximum(high, cover)


def images_needed(risk: float) -> int:
    """Return the fewest calibration images with which conformal prediction can bound that risk."""
    return max(math.ceil(1 / risk - 1 - ROUNDING), 1)


def require_images(count: int, level: float) -> None:
    """Raise `UserError` if that many calibration images are too few for a coverage level."""
    if count < images_needed(1 - level):
        raise UserError(
            f"--level {level:g} needs {images_needed(1 - level)} validation images, and the "
            f"run was calibrated on {count}. Label more and calibrate again, or give --level "
            f"{highest_level(count):g} or less."
        )


def highest_level(images: int) -> float:
    """Return the highest coverage level, in whole percent, that so many images can guarantee."""
    return math.floor(100 * images / (images + 1)) / 100


def _noise_of_quarters(evidence: Evidence, labels: NDArray[np.uint8]) -> Doubles:
    """Return the variance of each class's error in cover, as an image's quarters estimate it."""
    height, width = labels.shape
    errors, pixels = [], []
    for quarter in Window(0, 0, height, width).split(-(-height // 2), -(-width // 2)):
        own = labels[quarter.slices]
        labelled = own != IGNORE
        expected, _ = cover_sums(codes[quarter.slices][labelled] for codes in evidence)
        errors.append(np.bincount(own[labelled], minlength=len(evidence)) - expected)
        pixels.append(labelled.sum())
    shares, quarters = np.divide(pixels, sum(pixels)), np.count_nonzero(pixels)
    residuals = (np.array(errors) - np.outer(shares, np.sum(errors, axis=0))) / sum(pixels)
    return np.asarray((residuals**2).sum(0) * quarters / max(quarters - 1, 1))


def _target_counts(evidence: Evidence, target: NDArray[np.bool_]) -> Doubles:
    """Return the counts `(sides, bins)` of target pixels by their cell's mean probability.

    `evidence` and `target` are `(height, width)`. Cells start at the image's corner, as in `spray`.
    """
    height, width = target.shape
    # Summed-area tables give the sum over any cell from its four corners.
    tables = np.zeros((2, height + 1, width + 1))
    tables[0, 1:, 1:], tables[1, 1:, 1:] = PROBABILITY_OF_BYTE[evidence], target
    tables.cumsum(1, out=tables).cumsum(2, out=tables)
    histograms = np.zeros((len(_CELL_SIDES), len(CELL_BIN_EDGES)))
    for histogram, side in zip(histograms, _CELL_SIDES, strict=True):
        rows = np.append(np.arange(0, height, side), height)
        columns = np.append(np.arange(0, width, side), width)
        for first in range(0, len(rows) - 1, _ROWS_AT_ONCE):
            corners = tables[:, rows[first : first + _ROWS_AT_ONCE + 1, None], columns]
            p_sums, target_counts = np.diff(np.diff(corners, axis=1), axis=2)
            has_target = target_counts > 0
            mean_p = p_sums[has_target].clip(0) / side**2
            bins = np.searchsorted(CELL_BIN_EDGES, mean_p, "right") - 1
            histogram += np.bincount(bins, target_counts[has_target], len(CELL_BIN_EDGES))
    return histograms
