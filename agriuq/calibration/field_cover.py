"""A whole field's cover, corrected by its check windows: prediction-powered inference (PPI).

The estimate is the map's cover of the field, plus the mean by which the labels exceed the map in
the windows (Angelopoulos et al. 2023). It is unbiased however bad the model is, because the windows
lie at random, and a better model makes its interval narrower.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles

_DENSER = 2
"""How many times denser than in every window a class must be mapped, to count as unchecked."""


@dataclass(frozen=True, eq=False)
class WindowSample:
    """Where a calibration's check windows lie. The fields' names are the saved tensors' names."""

    mosaic: NDArray[np.uint8]
    """The bytes of the orthomosaic's `content_digest`."""
    places: NDArray[np.int64]
    """Each window's top, left, bottom and right in pixels, `(windows, 4)`."""
    outline: NDArray[np.uint8]
    """The area that they were drawn from, in pixel coordinates, as well-known binary (WKB)."""


def corrected_cover(
    field: Doubles,
    labelled: Doubles,
    predicted: Doubles,
    pixels: Doubles,
    level: float,
    unchecked: Doubles | float = 0,
) -> Doubles:
    """Return each class's corrected cover, with the ends of its interval, as `(3, classes)`.

    `field` is the map's cover of the field, `(classes,)`. `labelled` and `predicted` are the covers
    of the windows, `(windows, classes)`, which are weighted by their `pixels`. The interval allows
    for all of the `unchecked_cover` being wrong.

    The ends are NaN for a class of which no window holds any, or any error. It may grow in patches
    that the map misses, of which the windows then say nothing. The background shares that doubt.
    """
    count, weights = len(pixels), (pixels / pixels.mean())[:, None]
    correction = (weights * (labelled - predicted)).mean(0)
    residuals = weights * (labelled - predicted - correction)
    spread = np.sqrt((residuals**2).sum(0) / (count - 1))
    skewness = ((residuals / np.maximum(spread, 1e-12)) ** 3).mean(0)
    t = scipy.stats.t.ppf((1 + level) / 2, count - 1)
    # A few windows hold most of the error, so the interval reaches further on their side.
    reach = np.abs(skewness) * (2 * t**2 + 1) / (6 * np.sqrt(count))  # By Cornish and Fisher.
    sides = np.array([[-1], [1]])
    margins = (t + np.where(sides * skewness > 0, reach, 0)) * spread / np.sqrt(count)
    margins = np.maximum(margins, _least_margin(labelled, level)) + unchecked
    is_known = labelled.any(0) & (labelled != predicted).any(0)
    is_known[0] = is_known.all()
    estimate = field + correction
    ends = np.where(is_known, estimate + sides * margins, np.nan)
    return np.vstack([estimate, ends]).clip(0, 1)


def unchecked_cover(cells: Doubles, predicted: Doubles) -> Doubles:
    """Return each class's share of the field that lies in patches far denser than any window.

    `cells` holds the map's pixels of each class in squares of a window's size, `(cells, classes)`,
    and `predicted` its covers of the windows. The background gets the sum of the other classes.
    """
    is_denser = cells > _DENSER * predicted.max(0) * cells.sum(1).max()
    plants = (cells * is_denser).sum(0)[1:] / cells.sum()
    return np.append(plants.sum(), plants)


def _least_margin(labelled: Doubles, level: float) -> Doubles:
    """Return the error from patches that are rare enough to have escaped all windows.

    Where few windows hold a class, their errors may all be small by chance. A patch is then taken
    to be wrong by a share of the densest window's cover, which falls as more windows hold it.
    """
    escaping_share = 1 - (1 - level) ** (1 / len(labelled))
    errors = labelled.max(0) / (1 + np.count_nonzero(labelled, axis=0))
    errors[0] = errors[1:].max(initial=0)
    return np.asarray(escaping_share * errors)
