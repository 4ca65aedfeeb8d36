"""How far a true count may lie from the found one, by the errors on the calibration images.

Each area has a *scale* u, which grows with its count and with the model's doubt of it. An error is
taken to have the mean b u and a variance in proportion to u, so that all images inform one
normalised score, (error − b u) / √u, whatever their size and their number of plants.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.plot_size import count_correlation
from agriuq.counting.fitting import CountCalibration

_SCALE_OF_A_PLANT = 0.03
"""What a plant adds to the scale besides its variance, since the model may be sure and wrong."""
_SHARE_BY_AREA = 0.25
"""The part of that which follows an area's size, and not its count, as missed plants leave none."""
_PLANTS_PER_CORRELATION, _HIGHEST_FLOOR = 200, 0.5
"""ρ is at least an image's plants over the first, up to the second. It is hard to measure."""
_DOUBT_FACTOR, _DOUBT_MARGIN = 2, 1
"""A flagged variance exceeds that of as many plants in the images times this, plus this."""
_BIAS_SHARE, _BIAS_DEVIATIONS = 0.05, 2.5
"""Counts are biased if their total is off by both this share and this many standard errors."""


@dataclass(frozen=True)
class CountSpread:
    """The distribution of a count's error, at one coverage level."""

    density: float
    """The images' plants for each pixel."""
    image_pixels: float
    image_scale: float
    """Their mean size, and their mean scale."""
    variance_per_plant: float
    """Their `variances`, for each plant that was found."""
    images: int
    bias: float
    """b, the mean error for each unit of scale."""
    pooled: float
    """The quantile of the scores if they are normal, from their variance and Student's t."""
    ranked: float
    """The quantile of the scores by their ranks, which knows of heavy tails."""
    correlation: float
    """ρ, the share of an image's variance that is taken to persist over a larger plot."""

    @classmethod
    def of(cls, calibration: CountCalibration, level: float) -> "CountSpread":
        """Fit the distribution to a calibration that has `variances`."""
        assert calibration.variances is not None
        errors, counts, images = calibration.errors, calibration.counts, len(calibration.errors)
        density = max((counts + errors).sum(), 1) / calibration.pixels.sum()
        scales = _scales(counts, calibration.variances, density * calibration.pixels)
        bias = errors.sum() / scales.sum()
        residuals = errors - bias * scales
        # One more error stands for the mistakes that are too rare to have been seen.
        variance = (np.square(residuals).sum() + 1) / max(images - 1, 1)
        student = scipy.special.stdtrit(max(images - 1, 1), (1 + level) / 2)
        floor = min(counts.mean() / _PLANTS_PER_CORRELATION, _HIGHEST_FLOOR)
        return cls(
            density=density,
            image_pixels=calibration.pixels.mean(),
            image_scale=scales.mean(),
            variance_per_plant=calibration.variances.sum() / max(counts.sum(), 1),
            images=images,
            bias=bias,
            pooled=student * math.sqrt(variance / scales.mean()),
            ranked=float(np.quantile(np.abs(residuals) / np.sqrt(scales), level, method="weibull")),
            correlation=max(count_correlation(calibration), floor),
        )

    def error(self, plants: int, variance: float, pixels: float) -> tuple[float, float]:
        """Return the expected error of a count, and the margin around that.

        `pixels` are the area's, in those of the calibration images.
        """
        scale = float(_scales(plants, variance, self.density * pixels))
        size = scale / self.image_scale
        persisting, unknown_bias = self.correlation * max(size - 1, 0), size / self.images
        pooled = self.pooled * math.sqrt(scale * (1 + persisting + unknown_bias))
        # One or two images decide the ranks, so those only widen the margin, and by half.
        margin = max(pooled, (pooled + self.ranked * math.sqrt(scale)) / 2)
        # A whole end stands for half a plant more, unless errors are so rare that most are 0.
        return self.bias * scale, max(margin - 0.5, min(margin, 1))

    def plants_at_stake(self, plants: int, pixels: float) -> float:
        """Return an area's count, or a part of its usual one if more, since all may be missed."""
        return max(plants, _SHARE_BY_AREA * self.density * pixels)

    def exceeds_doubt(self, plants: int, variance: float, pixels: float) -> bool:
        """Tell whether the model is far less sure of an area's plants than of the images'."""
        usual = self.variance_per_plant * self.plants_at_stake(plants, pixels)
        return variance > _DOUBT_FACTOR * usual + _DOUBT_MARGIN


def _scales(counts: ArrayLike, variances: ArrayLike, usual_counts: ArrayLike) -> Doubles:
    """Return the scale u of areas that would have `usual_counts` at the images' density."""
    plants = np.multiply(1 - _SHARE_BY_AREA, counts) + np.multiply(_SHARE_BY_AREA, usual_counts)
    return np.asarray(variances + _SCALE_OF_A_PLANT * plants)


def count_interval(plants: int, error: float, margin: float) -> tuple[int, int]:
    """Return the whole numbers nearest to the ends, widened to contain the found count."""
    low, high = round(plants + error - margin), round(plants + error + margin)
    return max(min(low, plants), 0), max(high, plants)


def is_biased(calibration: CountCalibration) -> bool:
    """Tell whether the counts are clearly too high or too low, in spite of the fit."""
    errors, true = calibration.errors, calibration.counts + calibration.errors
    deviation = math.sqrt(len(errors) * errors.var() + 1)
    return bool(abs(errors.sum()) > max(_BIAS_SHARE * true.sum(), _BIAS_DEVIATIONS * deviation))
