"""Plant spacing within a row, in the terms of ISO 7256-1: doubles, singles and gaps.

The standard compares each spacing with the one that the planter was set to. That is not known
here, so the *usual spacing* stands in for it.
"""

import numpy as np
from numpy.typing import NDArray

DOUBLE, GAP = 0.5, 1.5
"""A spacing under `DOUBLE` usual ones is a double, one over `GAP` a gap, and any other a single."""
_NEAR = 0.25
"""Spacings whose logarithms differ by less than this count as the same, when the mode is sought."""
_HALF_AND_VALLEY = 0.38, 0.65, 0.85
"""The edges, in modes, of the spacings near half the mode, and of those in the valley above."""
_LEAST_HALVES, _MOST_IN_VALLEY = 0.6, 0.4


def usual_spacing(spacings: NDArray[np.float64]) -> float:
    """Return the median of the singles, among consecutive spacings of which some are above 0.

    The search starts from the commonest spacing, since a median of all would be a gap once half of
    the plants are missing. A single beside a double is left out, because the extra plant cuts it.
    """
    usual = _commonest(spacings[spacings > 0])
    for _ in range(3):
        is_single = _is_single(spacings, usual)
        is_double = np.pad(spacings < DOUBLE * usual, 1)
        is_whole = is_single & ~is_double[:-2] & ~is_double[2:]
        usual = float(np.median(spacings[is_whole if is_whole.any() else is_single]))
    return usual


def _commonest(spacings: NDArray[np.float64]) -> float:
    """Return the mode of the spacings or, if that seems to be the gap of one plant, half of it.

    It seems so where the half is common too, and a valley lies between the two.
    """
    logarithms = np.sort(np.log(spacings))
    starts, ends = np.searchsorted(logarithms, [logarithms - _NEAR, logarithms + _NEAR])
    densest = (ends - starts).argmax()
    mode = float(np.exp(np.median(logarithms[starts[densest] : ends[densest]])))
    halves, valley = np.histogram(spacings / mode, _HALF_AND_VALLEY)[0]
    is_common = halves > _LEAST_HALVES * (ends - starts).max()
    if is_common and valley <= _MOST_IN_VALLEY * halves:
        return float(spacings[np.abs(spacings - mode / 2).argmin()])
    return mode


def _is_single(spacings: NDArray[np.float64], usual: float) -> NDArray[np.bool_]:
    return (spacings >= DOUBLE * usual) & (spacings <= GAP * usual)


def coefficient_of_variation(spacings: NDArray[np.float64], usual: float) -> float:
    """Return the singles' standard deviation over the usual spacing, or NaN for under two singles.

    The literature on planters calls this the precision.
    """
    kept = spacings[_is_single(spacings, usual)]
    return float(kept.std(ddof=1)) / usual if len(kept) > 1 else np.nan


def missing_plants(gaps: NDArray[np.float64], usual: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return how many plants each gap lacks: one up to 2.5 usual spacings, two up to 3.5."""
    return np.ceil(gaps / usual - GAP).astype(np.int64)
