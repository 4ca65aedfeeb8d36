"""Deciding which pixels a nodata value marks."""

from collections.abc import Sequence

import numpy as np

from agriuq.geo.source import Pixels, Valid

_NEAR_BRIGHTEST = 1.1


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
