"""How an image looks, whatever it shows: its light, its colour, its sharpness and its noise.

It is measured in small patches at the working scale, without the model.
"""

import math
from dataclasses import dataclass

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.resampling import resize_image, scaled_shape
from agriuq.geo.source import ImageSource, Pixels, visible
from agriuq.geo.windows import Window

MEASURES = "brightness", "contrast", "saturation", "green", "warmth", "sharpness", "grain"
"""What `appearance` gives, each as a logarithm."""
_PATCH_SIDE, _MOST_PATCHES = 128, 256
_LEAST_VALID_SHARE = 0.5
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
_STEPS = 1, 3, 12
"""The distances in pixels over which brightness is compared."""
_LEAST_MOMENT = 1e-4


@dataclass(frozen=True, eq=False)
class Patches:
    """Patches that are spread evenly over an image's data, with what was measured in each."""

    centres: Doubles
    """Their columns and rows in the image, `(patches, 2)`."""
    moments: Doubles
    """Their `patch_moments`, `(patches, moments)`."""

    @classmethod
    def of(cls, source: ImageSource, scale: float) -> "Patches":
        """Measure at most a few hundred patches of an image that is resampled by `scale`."""
        side = round(_PATCH_SIDE / scale)
        spacing = max(side, math.sqrt(source.whole.area / _MOST_PATCHES))
        tops, lefts = (
            np.linspace(0, max(length - side, 0), math.ceil(length / spacing)).astype(int).tolist()
            for length in source.whole.shape
        )
        centres, moments = [], []
        for top in tops:
            for left in lefts:
                window = Window(top, left, top + side, left + side).intersection(source.whole)
                pixels, valid = source.read_uint8(window)
                shape = scaled_shape(window.shape, scale)
                if valid.mean() >= _LEAST_VALID_SHARE and min(shape) > max(_STEPS):
                    pixels = fill_nodata(pixels, valid)
                    moments.append(patch_moments(resize_image(pixels, shape)))
                    centres.append(((left + window.right) / 2, (top + window.bottom) / 2))
        return cls(np.array(centres).reshape(-1, 2), np.array(moments))


def look_of(source: ImageSource, scale: float = 1) -> Doubles | None:
    """Return the `appearance` of an image that is resampled by `scale`, if it has enough data."""
    moments = Patches.of(source, scale).moments
    return appearance(moments) if len(moments) else None


def patch_moments(pixels: Pixels) -> Doubles:
    """Return the means from which `appearance` follows, for uint8 `(height, width, bands)`.

    They are red, green and blue, and the distance from grey. Then come the differences over each of
    `_STEPS` in each of `_DIRECTIONS`: first those in brightness, and then those in colour.
    """
    bands = np.divide(np.moveaxis(visible(pixels), 2, 0), 255, dtype=np.float32, order="C")
    means, grey = bands.mean((1, 2)), bands.mean(0)
    # With each band over its mean, a colour cast does not pass for differences in colour.
    red, green, blue = bands * (means.mean() / np.maximum(means, _LEAST_MOMENT))[:, None, None]
    layers = np.stack([grey, green - (red + blue) / 2])
    height, width = grey.shape
    differences = []
    for step in _STEPS:
        for down, across in step * np.array(_DIRECTIONS):
            ahead = layers[:, down:, max(across, 0) : width + min(across, 0)]
            behind = layers[:, : height - down, max(-across, 0) : width + min(-across, 0)]
            differences.append(np.abs(ahead - behind).mean((1, 2)))
    chroma = np.abs(bands - grey).mean()
    return np.array([*means, chroma, *np.transpose(differences).ravel()], float)


def appearance(moments: Doubles) -> Doubles:
    """Return the `MEASURES` of an area, from the moments `(patches, moments)` of its patches.

    Saturation counts the differences in colour too, since a blue cast can make soil grey. Sharpness
    is that of the most blurred direction, so that motion counts. Grain is the noise in colour, of
    which soil has far less than of that in brightness.
    """
    medians = np.maximum(np.median(moments, 0), _LEAST_MOMENT)
    red, green, blue, chroma = medians[:4]
    (_, middle, coarse), (fine_colour, _, coarse_colour) = medians[4:].reshape(2, len(_STEPS), -1)
    brightness = (red + green + blue) / 3
    measures = {
        "brightness": brightness,
        "contrast": coarse.mean() / brightness,
        "saturation": (chroma + 2 * coarse_colour.mean()) / brightness,
        "green": 2 * green / (red + blue),
        "warmth": red / blue,
        "sharpness": (middle / coarse).min(),
        "grain": fine_colour.mean() / coarse.mean(),
    }
    return np.log([measures[name] for name in MEASURES])
