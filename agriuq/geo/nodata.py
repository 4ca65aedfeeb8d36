"""Deciding which pixels a nodata value marks, and noticing a border that nothing marks."""

from collections.abc import Sequence

import numpy as np

from agriuq.geo.source import Pixels, Valid

_NEAR_BRIGHTEST = 1.1
_MIN_RIM_SHARE, _MIN_BORDER_SHARE = 0.05, 0.01


def holds_nodata(data: Pixels, values: Sequence[float | None]) -> Valid:
    """Return where each band of `(bands, height, width)` holds its own nodata value, if any."""
    held = np.zeros(data.shape, bool)
    for band, value in enumerate(values):
        if value is not None:
            with np.errstate(over="ignore"):  # A float64 nodata value may not fit a float32 band.
                held[band] = data[band] == value
    return held


def could_be_brightness(value: float, sample: Pixels) -> bool:
    """Tell whether a band could hold `value` by being dark or saturated, given a sample of all."""
    others = sample[np.isfinite(sample) & ~holds_nodata(sample, [value] * len(sample))]
    return 0 <= value <= _NEAR_BRIGHTEST * float(others.max(initial=0))


def find_flat_border(sample: Pixels, valid: Valid) -> tuple[float, float] | None:
    """Return the value of a flat black, white or grey border, and its share of the valid pixels.

    `sample` is `(bands, height, width)`. Such a border holds one value in all bands, on at least
    5% of the raster's rim and 1% of its valid pixels.
    """
    is_grey = valid & (sample == sample[0]).all(0)
    rim = np.ones(valid.shape, bool)
    rim[1:-1, 1:-1] = False
    values, counts = np.unique(sample[0][is_grey & rim], return_counts=True)
    if counts.max(initial=0) < _MIN_RIM_SHARE * rim.sum():
        return None
    value = values[counts.argmax()]
    share = float((is_grey & (sample[0] == value)).sum() / valid.sum())
    return (float(value), share) if share >= _MIN_BORDER_SHARE else None
