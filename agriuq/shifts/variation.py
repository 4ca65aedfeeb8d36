"""The random variation of light and camera that every training crop gets, under any policy.

It makes a model indifferent to what differs between two flights over the same crop.
"""

from collections.abc import Callable

import cv2
import numpy as np

from agriuq.config.schema import TrainConfig
from agriuq.shifts.table import Array, Random, compress_as_jpeg, shade

_CAST_SHARE, _WEAKEST_CAST = 0.25, 0.4
"""The share of the images that get a colour cast, and its least share of the full strength.

Most images keep their colours, so that a model still learns the shades that tell crop from weed.
"""


def vary(image: Array, config: TrainConfig, random: Random) -> Array:
    """Return a random variant of an image `(height, width, bands)`, in float32 from 0 to 1.

    The config's `exposure`, `colour_cast` and `distortion` say how far it is varied.
    A part that is turned off draws nothing, so the other parts stay as they are without it.
    """
    gains: Array = np.ones(image.shape[2], np.float32)
    if config.exposure and random.random() < 0.5:
        # Brighten by only half as many stops, since clipping hides what the labels mark.
        gains *= np.float32(2 ** random.uniform(-config.exposure, config.exposure / 2))
    if config.colour_cast and random.random() < _CAST_SHARE:
        gains *= cast_gains(len(gains), config.colour_cast, random)
    image = np.minimum(image * gains, 1)
    for distort in _DISTORTIONS if config.distortion else ():
        if random.random() < config.distortion:
            image = np.atleast_3d(distort(image, random)).astype(np.float32, copy=False)
    return image


def cast_gains(bands: int, strength: float, random: Random) -> Array:
    """Return a gain for each band: a colour cast of any hue, of up to `strength`.

    Independent gains would seldom move green against both red and blue, which harms most.
    """
    direction = random.standard_normal(bands)
    direction -= direction.mean()
    direction /= max(float(np.linalg.norm(direction)), 1e-9)
    length = random.uniform(_WEAKEST_CAST, 1) * np.log1p(strength) * _unit_length(bands)
    return np.asarray(np.exp(length * direction), np.float32)


def cast_strength(length: float, bands: int) -> float:
    """Return the strength of the casts that move the logarithms of the bands at most that far."""
    return float(np.expm1(length / _unit_length(bands)))


def _unit_length(bands: int) -> float:
    """Return the length of the log gains that raise a third of the bands by e against the rest."""
    return float(np.sqrt(2 * bands) / 3)


def _cloud_shadow(image: Array, random: Random) -> Array:
    """Shade a part of the image, with an edge that is sharp under a tree and soft under a cloud."""
    height, width = image.shape[:2]
    clouds = cv2.resize(
        random.standard_normal((3, 3), np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
    edge = np.quantile(clouds[::8, ::8], random.uniform(0.3, 0.7))
    depth = ((clouds - edge) / 10 ** random.uniform(-1.5, 0) + 0.5).clip(0, 1)
    return shade(image, depth, light=random.uniform(0.35, 0.8))


def _haze(image: Array, random: Random) -> Array:
    veil = random.uniform(0.05, 0.35)
    return np.asarray((1 - veil) * image + veil * random.uniform(0.4, 0.9))


def _gamma(image: Array, random: Random) -> Array:
    return np.asarray(image ** (1.45 ** random.uniform(-1, 1)))


def _softness(image: Array, random: Random) -> Array:
    sigma = random.uniform(0.5, 2)
    return np.dstack([cv2.GaussianBlur(band, (0, 0), sigma) for band in np.moveaxis(image, 2, 0)])


def _jpeg(image: Array, random: Random) -> Array:
    """Compress an RGB image. Other bands are not stored as JPEG."""
    quality = int(random.integers(25, 90))
    return compress_as_jpeg(image, quality) if image.shape[2] == 3 else image


_DISTORTIONS: tuple[Callable[[Array, Random], Array], ...] = (
    _cloud_shadow,
    _haze,
    _gamma,
    _softness,
    _jpeg,
)
