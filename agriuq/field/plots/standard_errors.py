"""Standard errors of a plot's cover and count, which a statistician uses as weights 1 / se².

Each is the standard deviation of a normal error that has the same interval.
"""

import numpy as np
import scipy

from agriuq.calibration.conformal import Doubles

SE_LEVEL = 0.9
"""The level of the intervals that they are taken from, since real errors are not quite normal."""
_LEAST_COVER_SE = 1e-4
"""The floor for a class that the calibration images never had, whose interval has no width."""


def cover_se(low: Doubles, high: Doubles, centre: Doubles, level: float) -> Doubles:
    """Return the standard errors of covers, whose intervals lie around `centre`.

    The longer side of an interval counts, since the other may be clipped at 0 or 1.
    """
    margin = np.maximum(high - centre, centre - low)
    return np.asarray(np.maximum(margin / _deviations(level), _LEAST_COVER_SE))


def count_se(low: Doubles, high: Doubles, count: Doubles, level: float) -> Doubles:
    """Return the standard errors of counts. A whole end stands for half a plant more."""
    margin = (high - low) / 2
    unclipped = np.where(low == 0, np.maximum(margin, high - count), margin)
    return np.asarray((unclipped + 0.5) / _deviations(level))


def _deviations(level: float) -> float:
    """Return how many standard deviations a normal interval of that level reaches each way."""
    return float(scipy.special.ndtri((1 + level) / 2))
