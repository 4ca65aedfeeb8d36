"""Finding the values that stand for no data in a raster which does not declare them."""

from dataclasses import dataclass

import numpy as np
import scipy

from agriuq.geo.source import Pixels, Valid
from agriuq.uncertainty import Floats

_CERTAIN = (-9999, -10000, -32767, -32768, -99999, -999999)
"""The markers that are nodata in any raster."""
_POSSIBLE = (-99, -999, 9999, 32767, 65535, 99999)
"""The markers that are nodata where they lie apart from a band's values."""
_HUGE = 1e9
"""The size from which any value is nodata, as the ends of 32-bit integers and floats are."""
LEAST_GAP = 50
"""How far at least a marker lies from a band's values, in any unit."""
_DOUBTFUL = (0, -1, 255)
"""The markers that are as often true values, such as 0 for the ground in a canopy height model."""
_SMEAR = 10
"""How many times its size a band's data may reach towards a marker. Beyond lie mixed pixels."""


@dataclass(frozen=True)
class Markers:
    """The values that stand for no data in one band."""

    values: tuple[float, ...]
    lowest: float = -_HUGE
    """The value below which a pixel is a marker, or one that resampling has mixed with data."""

    @classmethod
    def find(cls, sample: Pixels, given: float | None) -> "Markers":
        """Return a band's markers, by a `sample` of it and any value that the user has `given`.

        They need not be in the sample, which can miss a few pixels.
        """
        sample = sample[np.abs(sample, dtype=float) < _HUGE].astype(float)
        possible = [*_POSSIBLE, *([] if given is None or given in _DOUBTFUL else [given])]
        least = float(sample.min(initial=0))
        data = sample[~np.isin(sample, [*_CERTAIN, *possible])]
        if not data.size:
            return cls((*_CERTAIN, *possible))
        # A mask may hold 0 and 65535.
        values = [*_CERTAIN, *(v for v in possible if _is_apart(v, data) and (v < 0 or data.any()))]
        rest = data[data > least]
        if not rest.size or (sample == least).sum() < 2:
            return cls(tuple(values))
        size = max(*np.abs(_usual_range(rest)), 1)
        is_filled = least < -max(LEAST_GAP, 2 * _SMEAR * size)
        return cls(tuple(values), -_SMEAR * size if is_filled else -_HUGE)

    def held(self, band: Floats) -> Valid:
        """Return where a band's values, as they are stored, stand for no data."""
        markers = np.array(self.values, np.float32)
        return np.asarray(np.isin(band, markers) | (band < self.lowest) | (band >= _HUGE))


def find_doubtful_fill(band: Pixels, valid: Valid, least_gap: float) -> tuple[float, Valid] | None:
    """Return a value such as 0 that may stand for no data in a band's sample, and where it lies.

    It is either `least_gap` from the other values, or fills the rim around or beside one piece of
    data. The ground of a canopy height model does neither, since it lies between the plants.
    """
    for value in _DOUBTFUL:
        filled = valid & (band == value)
        data = valid & ~filled
        if not (filled.any() and data.any()):
            continue
        low, high = _usual_range(band[data])
        if low < high and _is_apart(value, band[data], least_gap):
            return value, filled
        rim = ~scipy.ndimage.binary_erosion(np.ones_like(filled))
        border = scipy.ndimage.binary_propagation(rim & ~data, mask=~data) & filled
        pieces = np.bincount(scipy.ndimage.label(data)[0][data])
        is_clean = border.sum() > 0.99 * filled.sum() and pieces.max() > 0.9 * data.sum()
        thick = scipy.ndimage.binary_erosion(border)
        if is_clean and thick.any():
            return value, thick
    return None


def _usual_range(values: Pixels) -> tuple[float, float]:
    """Return the range of a band's values, without its outliers."""
    low, high = np.percentile(values, [5, 95])
    return float(low), float(high)


def _is_apart(value: float, data: Pixels, least_gap: float = LEAST_GAP) -> bool:
    """Tell whether a value lies outside the usual range of the data, with none of that near it."""
    low, high = _usual_range(data)
    gap = np.abs(data.astype(float) - value).min()
    return bool(not low <= value <= high and gap > max((high - low) / 10, least_gap))
