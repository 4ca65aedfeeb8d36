"""Vegetation indices, and the thresholds at which one tells plants from soil."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE, VegetationIndex
from agriuq.geo.bands import NIR, RED_EDGE, RGB
from agriuq.uncertainty import Floats

SOIL, PLANT = 0, 1
"""The labels of a draft."""
_DAMPING = 1.2
"""What excess green's divisor gains, so that the noise in a shadow does not pass for green."""
_SMOOTHING = 1
"""The σ in pixels of the blur that is applied to an index."""
_DOUBTFUL = 0.33, 0.5
"""The doubtful values, as shares of the way from the soil's median to the plants'."""
_ITERATIONS, _TONES_OF_GROUND = 20, 2


@dataclass(frozen=True)
class _Plausible:
    """The limits within which two groups of pixels can be soil and plants."""

    least_contrast: float
    palest_plant: float
    greenest_soil: float


_PLAUSIBLE = {"exg": _Plausible(0.03, 0.1, 0.15), "ndvi": _Plausible(0.15, 0.25, 0.45)}


class NoSplitError(Exception):
    """Pixels that do not fall into soil and plants. The message is the one that is missing."""


@dataclass(frozen=True)
class Index:
    """A vegetation index: the roles of its bands, and its formula on them in that order."""

    roles: Sequence[str]
    formula: Callable[..., Floats]


def _excess_green(red: Floats, green: Floats, blue: Floats, damping: float = 0) -> Floats:
    return np.asarray((2 * green - red - blue) / (red + green + blue + damping))


def _normalised_difference(first: Floats, second: Floats, least_sum: float = -np.inf) -> Floats:
    return np.asarray((first - second) / np.maximum(first + second, least_sum))


INDICES = {
    "exg": Index(RGB, _excess_green),
    "exgr": Index(RGB, lambda r, g, b: (3 * g - 2.4 * r - b) / (r + g + b)),
    "gli": Index(RGB, lambda r, g, b: _normalised_difference(2 * g, r + b)),
    "vari": Index(RGB, lambda r, g, b: (g - r) / (g + r - b)),
    "ngrdi": Index(("green", "red"), _normalised_difference),
    "ndvi": Index((NIR, "red"), _normalised_difference),
    "gndvi": Index((NIR, "green"), _normalised_difference),
    "ndre": Index((NIR, RED_EDGE), _normalised_difference),
}
"""The indices as they are published. They are not finite where their divisor is 0."""


def excess_green(rgb: Floats) -> Floats:
    """Return the excess green index (ExG) of colours `(..., 3)` in 0–1, damped in the dark."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    return _excess_green(red, green, blue, _DAMPING)


def ndvi(bands: Floats) -> Floats:
    """Return the NDVI of red and near infrared `(..., 2)`, which is 0 where both are black."""
    red, infrared = np.moveaxis(bands.clip(0), -1, 0)
    return _normalised_difference(infrared, red, least_sum=float(np.finfo(np.float32).tiny))


@dataclass(frozen=True, eq=False)
class Greenness:
    """A vegetation index over some pixels. Both arrays have one shape, and NaN on nodata."""

    values: Floats
    """The smoothed index, which separates soil from plants."""
    tint: Floats
    """A form of the index that does not depend on the light, and so tells what a pixel shows."""

    @classmethod
    def of(cls, index: VegetationIndex, bands: Floats, valid: NDArray[np.bool_]) -> "Greenness":
        """Measure an image `(height, width, bands)` that has the bands of `index`."""
        bands = np.where(valid[..., None], bands, np.float32(0))
        if index == "ndvi":
            values = tint = ndvi(bands)
        else:
            values = excess_green(bands)
            total = bands.sum(2)
            chromatic = values * (total + _DAMPING) / np.maximum(total, 1e-3)
            # Yellow soil has excess green too, but is redder than it is green.
            tint = np.where(bands[..., 1] > bands[..., 0], chromatic, 0)
        smoothed = scipy.ndimage.gaussian_filter(values, _SMOOTHING)
        return cls(np.where(valid, smoothed, np.nan), np.where(valid, tint, np.nan))

    def labels(self, doubtful: tuple[float, float]) -> NDArray[np.uint8]:
        """Return `SOIL` below the doubtful range, `PLANT` above it, and `IGNORE` elsewhere."""
        low, high = doubtful
        labels = np.select([self.values <= low, self.values > high], [SOIL, PLANT], IGNORE)
        return labels.astype(np.uint8)


def find_doubtful_range(index: VegetationIndex, parts: list[Greenness]) -> tuple[float, float]:
    """Return the values between soil and plants, or raise `NoSplitError` if one is missing.

    A first split may divide two tones of ground. Then the plants are looked for in the higher one.
    """
    values = np.concatenate([part.values[::3, ::3].ravel() for part in parts])
    tint = np.concatenate([part.tint[::3, ::3].ravel() for part in parts])
    limits, among = _PLAUSIBLE[index], np.isfinite(values)
    for _ in range(_TONES_OF_GROUND):
        values, tint = values[among], tint[among]
        soil, plant = two_medians(values)
        if plant - soil < limits.least_contrast:
            raise NoSplitError("soil" if np.median(tint) > limits.greenest_soil else "plants")
        among = values > (soil + plant) / 2
        if np.median(tint[among]) >= limits.palest_plant:
            if np.median(tint[~among]) > limits.greenest_soil:
                raise NoSplitError("soil")
            low, high = (round(soil + share * (plant - soil), 4) for share in _DOUBTFUL)
            return low, high
    raise NoSplitError("plants")


def two_medians(values: Floats) -> tuple[float, float]:
    """Split values in two by the isodata method, and return the median of each group.

    It starts far above the soil's noise, and so finds seedlings on a few thousandths of the ground,
    where Otsu's method would halve the soil.
    """
    low, high = np.percentile(values, [2, 99.95])
    count = 0
    for _ in range(_ITERATIONS):
        is_high = values > (low + high) / 2
        if is_high.sum() in (0, count):
            break
        count = is_high.sum()
        low, high = np.median(values[~is_high]), np.median(values[is_high])
    return float(low), float(high)
