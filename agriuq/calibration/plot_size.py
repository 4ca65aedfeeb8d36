"""Intervals for a plot that is larger than the calibration images, in which errors partly cancel.

A plot is taken as a random mixture of the images. Its errors would cancel like those of k
independent images only if they were not correlated within a field, so the mixture keeps a share ρ
of their variance however large the plot is. The model's bias never cancels.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from agriuq.calibration.conformal import ConformalCalibration, Doubles, conformal_quantile
from agriuq.counting.fitting import CountCalibration

_LEAST_CORRELATION, _LEAST_COUNT_CORRELATION = 0.25, 0.1
"""The floors on ρ for cover and for counts, since a few images measure it poorly."""
_VARIANCES = 0.5 ** np.arange(10, 0, -1)
"""The variances of a mixture's mean error, relative to one image's, that are simulated."""
_DRAWS = 2000
_MOST_KEPT_IMAGES = 640
"""Up to so many images, whose weights take 100 MB, all classes and flights share one draw."""


def _mixtures(images: int) -> Iterator[Doubles]:
    """Yield the images' weights `(draws, images)` for each of the `_VARIANCES`.

    Dirichlet weights that sum to α give the mixture's mean 1 / (α + 1) of an image's variance.
    """
    random = np.random.default_rng(0)
    for variance in _VARIANCES:
        yield random.dirichlet(np.full(images, (1 / variance - 1) / images), _DRAWS)


@lru_cache(2)
def _kept_mixtures(images: int) -> list[Doubles]:
    return list(_mixtures(images))


@dataclass(frozen=True, eq=False)
class _MixtureQuantiles:
    """The quantile of an error, from a single image's down to that of a mixture of many."""

    quantiles: Doubles
    """Those for each of `_VARIANCES`, and then the conformal quantile of single images."""
    images: int
    correlation: float

    @classmethod
    def simulate(
        cls,
        errors: Doubles,
        scales: Doubles,
        single: float,
        correlation: float,
        level: float,
    ) -> "_MixtureQuantiles":
        """Score mixtures of the images, by their summed error over their summed scale."""
        images = len(errors)
        tail = (1 + level) / 2
        # Student's quantile over the normal one. scipy.stats is too slow to import for predict.
        few_images = scipy.special.stdtrit(max(images - 1, 1), tail) / scipy.special.ndtri(tail)
        quantiles = []
        for weights in (_kept_mixtures if images <= _MOST_KEPT_IMAGES else _mixtures)(images):
            scores = np.abs(weights @ errors) / (weights @ scales)
            quantiles.append(few_images * np.quantile(scores, level))
        return cls(np.array([*quantiles, single]), images, correlation)

    def at(self, size: float) -> float:
        """Return the quantile for a plot that is `size` times as large as an image.

        Where errors are rare, independent ones give the larger quantile, so that is tried too.
        """
        size = max(size, 1)
        unknown_bias = (1 - 1 / size) / self.images
        variances = [rho + (1 - rho) / size + unknown_bias for rho in (0, self.correlation)]
        spreads = np.sqrt([*_VARIANCES, 1])
        return float(np.interp(np.sqrt(variances), spreads, self.quantiles).max())


def cover_correlations(conformal: ConformalCalibration) -> Doubles:
    """Return the share ρ of each class's error variance that is taken to persist over a plot.

    It is the share that an image's quarters have in common, or a floor if that is lower.
    """
    assert conformal.covers is not None and conformal.noise is not None
    variance = (conformal.covers[:, 0] - conformal.covers[:, 1]).var(0)
    independent = conformal.noise.mean(0) / np.maximum(variance, np.finfo(float).tiny)
    return np.asarray((1 - independent.clip(0, 1)).clip(_LEAST_CORRELATION))


@lru_cache(16)
def cover_quantiles(conformal: ConformalCalibration, level: float) -> Callable[[float], Doubles]:
    """Return a function from an area, in the images' pixels, to its quantiles for `cover_interval`.

    Up to the images' size they are the conformal quantiles. So they are for any area, if the
    calibration did not measure how its errors are correlated.
    """
    single = conformal.quantiles(level)
    if conformal.covers is None or conformal.noise is None:
        return lambda _: single
    pixels = conformal.shapes[:, 2]
    image_size = np.quantile(pixels, 0.9)
    cover, centre, scale = np.moveaxis(conformal.covers * pixels[:, None, None], 0, -1)
    by_class = [
        _MixtureQuantiles.simulate(errors, scales, quantile, correlation, level)
        for errors, scales, quantile, correlation in zip(
            cover - centre, scale, single, cover_correlations(conformal), strict=True
        )
    ]
    return lambda area: np.array([mixtures.at(area / image_size) for mixtures in by_class])


def count_correlation(calibration: CountCalibration) -> float:
    """Return the share ρ of a count's error variance that seems to persist over a plot.

    Independent mistakes would give a variance equal to their mean number. ρ is the share beyond.
    """
    variance = calibration.errors.var()
    return float(1 - calibration.mistakes.mean() / variance) if variance else 0


@lru_cache(4)
def count_margins(calibration: CountCalibration, level: float) -> Callable[[int, float], int]:
    """Return a function from a plot's count and area to how far its true count may lie from that.

    It serves the calibrations whose `variances` are `NOT_MEASURED`. A plot stands for as many
    images as its area, in the images' pixels, or its count does. The margin is at least 1.
    """
    errors, pixels = calibration.errors, calibration.pixels
    correlation = max(count_correlation(calibration), _LEAST_COUNT_CORRELATION)
    single = float(conformal_quantile(np.abs(errors), level))
    # One more image, with one error, stands for the mistakes that are too rare to have been seen.
    unseen = math.copysign(1, errors.sum())
    mixtures = _MixtureQuantiles.simulate(
        np.append(errors, unseen), np.append(pixels / pixels.mean(), 1), single, correlation, level
    )

    def margin(count: int, area: float) -> int:
        size = max(area / pixels.mean(), count / max(calibration.counts.mean(), 1), 1)
        return max(round(size * mixtures.at(size)), 1)

    return margin
