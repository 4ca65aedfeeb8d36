"""How an image looks, whatever it shows: its light, its colour, its sharpness and its noise.

It is measured in small patches as the model gets them: at the working scale, and white-balanced.
"""

from dataclasses import dataclass

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.resampling import resize_image, scaled_shape
from agriuq.geo.source import ImageSource, visible
from agriuq.geo.white_balance import NO_GAINS, Gains, spot_colours, with_gains
from agriuq.uncertainty import Floats

MEASURES = (
    *("brightness", "contrast", "saturation", "green", "warmth"),
    *("sharpness", "grain", "blockiness"),
)
"""What `appearance` gives, each as a logarithm."""
_PATCH_SIDE, _MOST_PATCHES = 128, 256
_LEAST_VALID_SHARE = 0.75
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
_STEPS = 3, 12
"""The distances in pixels over which brightness is compared."""
_JPEG_BLOCK = 8
_FLOOR = 1e-4


@dataclass(frozen=True, eq=False)
class Patches:
    """Patches that are spread evenly over an image's data, with what was measured in each."""

    centres: Doubles
    """Their columns and rows in the image, `(patches, 2)`."""
    statistics: Doubles
    """Their `patch_statistics`, `(patches, figures)`."""

    @classmethod
    def of(cls, source: ImageSource, scale: float = 1, gains: Gains = NO_GAINS) -> "Patches":
        """Measure at most a few hundred patches of an image, resampled and balanced as given."""
        centres, statistics = [], []
        for window in source.whole.spread(round(_PATCH_SIDE / scale), _MOST_PATCHES):
            pixels, valid = source.read_uint8(window)
            shape = scaled_shape(window.shape, scale)
            if valid.mean() >= _LEAST_VALID_SHARE and min(shape) > max(_STEPS):
                seen = resize_image(fill_nodata(visible(pixels), valid), shape)
                rgb = np.divide(seen, 255, dtype=np.float32)
                statistics.append(patch_statistics(with_gains(rgb, gains)))
                centres.append(((window.left + window.right) / 2, (window.top + window.bottom) / 2))
        return cls(np.array(centres).reshape(-1, 2), np.array(statistics))

    @property
    def look(self) -> Doubles | None:
        """The `appearance` of the whole image, if it has enough data to tell."""
        return appearance(self.statistics) if len(self.statistics) else None


def patch_statistics(rgb: Floats) -> Doubles:
    """Return the figures from which `appearance` follows, for `(height, width, 3)` in 0–1.

    They are the means of red, green and blue, the peak saturation, the noise in colour and the
    blockiness. Then come the differences in brightness over each of `_STEPS`, in each direction.
    """
    bands = np.ascontiguousarray(np.moveaxis(rgb, 2, 0))
    means, grey = bands.mean((1, 2)), bands.mean(0)
    # With each band over its mean, a colour cast does not pass for noise in colour.
    red, green, blue = bands * (means.mean() / np.maximum(means, _FLOOR))[:, None, None]
    colour_noise = _differences(green - (red + blue) / 2, step=1).mean()
    blockiness = min(_blockiness(grey), _blockiness(grey.T))
    differences = np.concatenate([_differences(grey, step) for step in _STEPS])
    return np.array([*means, _peak_saturation(rgb), colour_noise, blockiness, *differences], float)


def appearance(statistics: Doubles) -> Doubles:
    """Return the `MEASURES` of an area, from its patches' statistics `(patches, figures)`.

    Saturation is that of the most colourful spots, which are leaves in any light and on any soil.
    Sharpness is that of the most blurred direction, so that motion counts. Grain is the noise in
    colour, of which soil has far less than of that in brightness.
    """
    floored = np.maximum(statistics, _FLOOR)
    red, green, blue, _, colour_noise, blockiness, *differences = np.median(floored, 0)
    near, far = np.reshape(differences, (len(_STEPS), -1))
    brightness = (red + green + blue) / 3
    measures = {
        "brightness": brightness,
        "contrast": far.mean() / brightness,
        "saturation": np.quantile(floored[:, 3], 0.75),
        "green": 2 * green / (red + blue),
        "warmth": red / blue,
        "sharpness": (near / far).min(),
        "grain": colour_noise / far.mean(),
        "blockiness": blockiness,
    }
    return np.log([measures[name] for name in MEASURES])


def _differences(values: Floats, step: int) -> Floats:
    """Return the mean absolute difference over `step` pixels, in each of `_DIRECTIONS`."""
    height, width = values.shape
    means = []
    for down, across in step * np.array(_DIRECTIONS):
        ahead = values[down:, max(across, 0) : width + min(across, 0)]
        behind = values[: height - down, max(-across, 0) : width + min(-across, 0)]
        means.append(np.abs(ahead - behind).mean())
    return np.array(means)


def _peak_saturation(rgb: Floats) -> float:
    """Return the distance from grey, over the brightness, that few small spots exceed."""
    spots = spot_colours(rgb, np.ones(rgb.shape[:2], bool)).T
    grey = spots.mean(0)
    # A quarter of the patch's brightness keeps the noise in a shadow from passing for colour.
    saturation = np.abs(spots - grey).mean(0) / (grey + grey.mean() / 4 + _FLOOR)
    return float(np.quantile(saturation, 0.99))


def _blockiness(grey: Floats) -> float:
    """Return how much more the brightness steps between every eighth pair of rows than overall."""
    steps = np.abs(np.diff(grey, axis=0)).mean(1) + _FLOOR
    return float(max(steps[n::_JPEG_BLOCK].mean() for n in range(_JPEG_BLOCK)) / steps.mean())
