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
    field: Doubles, labelled: Doubles, predicted: Doubles, pixels: Doubles, level: float
) -> Doubles:
    """Return each class's corrected cover, with the ends of its interval, as `(3, classes)`.

    `field` is the map's cover of the field, `(classes,)`. `labelled` and `predicted` are the covers
    of the windows, `(windows, classes)`, which are weighted by their `pixels`.
    """
    count, weights = len(pixels), (pixels / pixels.mean())[:, None]
    correction = (weights * (labelled - predicted)).mean(0)
    residuals = weights * (labelled - predicted - correction)
    spread = np.sqrt((residuals**2).sum(0) / (count - 1))
    skewness = ((residuals / np.maximum(spread, 1e-12)) ** 3).mean(0)
    t = scipy.stats.t.ppf((1 + level) / 2, count - 1)
    # A few windows hold most of the error, so the interval reaches further on their side.
    reach = np.abs(skewness) * (2 * t**2 + 1) / (6 * np.sqrt(count))  # By Cornish and Fisher.
    below, above = (t + np.where(side * skewness > 0, reach, 0) for side in (-1, 1))
    estimate, standard_error = field + correction, spread / np.sqrt(count)
    ends = estimate - below * standard_error, estimate + above * standard_error
    return np.array([estimate, *ends]).clip(0, 1)
