"""Ceilings for the width of intervals, which would hold the more often the wider they are."""

import numpy as np
from scipy import stats


def normal_margin(bias, variance, correlation, size, images, level=0.9):
    """Return the margin that holds the mean error of `size` images at that level.

    One image's error has that `bias` and `variance`, of which the share `correlation` persists
    over a plot. Only so many `images` have measured them, so the bias is not known exactly.
    """
    share = correlation + (1 - correlation) / size + (1 - 1 / size) / images
    spread, tail = (share * variance) ** 0.5, (1 + level) / 2
    student = stats.t.ppf(tail, images - 1) / stats.norm.ppf(tail)
    return student * stats.foldnorm.ppf(level, abs(bias) / spread, scale=spread)


def largest_use(true, low, high):
    """Return how far any true value lies from its interval's middle, where 1 is at an end.

    With normal errors, two in five of 90% intervals exceed 0.5. One that was cut off at a cover of
    0 or 1 has lost its middle, and is left out.
    """
    true, low, high = np.array([true, low, high])
    return (np.abs(2 * true - low - high) / (high - low))[(low > 0) & (high < 1)].max()
