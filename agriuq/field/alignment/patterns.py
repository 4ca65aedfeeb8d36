"""The two patterns of a field that outlast a week's growth and a change of light.

One is the fine texture of the sunlit soil, and the other is the stand: where the plants and the
gaps are. Both are band-passed logarithms, so exposure and white balance drop out.
"""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio import Affine

from agriuq.errors import UserError
from agriuq.geo.band_roles import BandRoles
from agriuq.geo.bands import NIR, RGB
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.vegetation import two_medians
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

SMOOTHING = 1.3
"""The σ of the patterns' blur in pixels. It makes a match independent of the pixels' grid."""
_SOIL_WIDTH, _STAND_WIDTH = 3, 8
"""The σ in pixels beyond which each pattern is flattened."""
_OVERSAMPLING = 3
_DARK_LEVEL, _SHADE = 0.05, 0.65
"""Two shares of the usual brightness: what is added against noise, and what shade stays under."""
_PLANT_CONTRAST = 0.12
"""By how much the logarithm of the plants' greenness exceeds that of the soil, at least."""
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True, eq=False)
class FieldPattern:
    """An image `(height, width)` with a mean of about 0, and 1 where it is known or else 0."""

    values: Floats
    known: Floats


class PatternReader:
    """A reader of the patterns in any part of an orthomosaic."""

    def __init__(self, raster: RasterSource) -> None:
        """Choose the bands. Where their roles are unknown, green is taken to be the second."""
        self.raster, bands = raster, raster.bands[:3]
        with suppress(UserError):  # Several bands have one role.
            roles = BandRoles.of(raster)
            for wanted in (RGB, ("red", NIR, "red")):
                found = [band for band in map(roles.find, wanted) if band is not None]
                if len(found) == len(wanted):
                    bands = found
                    break
        self.places = [raster.bands.index(band) for band in bands]

    def read(self, to_raster: Affine, side: int) -> list[FieldPattern]:
        """Return the soil's and the stand's pattern in a square of `side` pixels.

        `to_raster` leads from the square's pixel coordinates to the raster's. The result is empty
        if the square has no data.
        """
        resampled = self._resample(to_raster, side)
        if resampled is None:
            return []
        bands, valid = resampled
        logs = np.log(bands + _DARK_LEVEL * np.mean(bands[valid][::7], 0) + np.float32(1e-12))
        brightness = logs.mean(2)
        greenness = logs[..., 1] - (logs[..., 0] + logs[..., 2]) / 2
        soil = _shrunk(valid & ~_plants(greenness, valid), 1)
        if soil.any():
            soil &= _shrunk(brightness > np.median(brightness[soil][::7]) + np.log(_SHADE), 1)
        inner = _shrunk(valid, _STAND_WIDTH)
        return [
            _band_pass(brightness, soil, _SOIL_WIDTH, soil & inner),
            _band_pass(greenness, valid, _STAND_WIDTH, inner),
        ]

    def _resample(self, to_raster: Affine, side: int) -> tuple[Floats, NDArray[np.bool_]] | None:
        """Return a square's three bands `(side, side, 3)` and its mask, if it has any data."""
        xs, ys = to_raster @ np.array([(0, 0, side, side), (0, side, 0, side)])
        box = Window(*(int(at) for at in (ys.min() - 1, xs.min() - 1, ys.max() + 2, xs.max() + 2)))
        if not box.intersects(self.raster.whole):
            return None
        box = box.intersection(self.raster.whole)
        step = max(abs(to_raster.determinant) ** 0.5, 1)
        height, width = (max(round(length / step), 1) for length in box.shape)
        shape = min(_OVERSAMPLING * height, box.shape[0]), min(_OVERSAMPLING * width, box.shape[1])
        pixels, valid = self.raster.read_reduced(box, shape)
        planes = [pixels[..., place] for place in np.resize(self.places, 3)]
        to_reduced = (
            Affine.scale(width / box.shape[1], height / box.shape[0])
            @ Affine.translation(-box.left, -box.top)
            @ to_raster
        )
        # OpenCV counts from the centre of the first pixel.
        matrix = Affine.translation(-0.5, -0.5) @ to_reduced @ Affine.translation(0.5, 0.5)
        *bands, share = (
            cv2.warpAffine(
                cv2.resize(plane.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA),
                np.reshape(matrix[:6], (2, 3)),
                (side, side),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            )
            for plane in (*(np.where(valid, plane, 0) for plane in planes), valid)
        )
        is_whole = share > 0.99
        return (np.dstack(bands).clip(0), is_whole) if is_whole.any() else None


def _plants(greenness: Floats, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the mask of the plants, which is empty unless both plants and soil show."""
    soil, plant = two_medians(greenness[valid][::7])
    return np.asarray((greenness > soil + (plant - soil) / 4) & (plant - soil > _PLANT_CONTRAST))


def _shrunk(mask: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    square = np.ones((2 * pixels + 1, 2 * pixels + 1), np.uint8)
    return np.asarray(cv2.erode(mask.view(np.uint8), square) > 0)


def _band_pass(
    image: Floats, used: NDArray[np.bool_], width: float, known: NDArray[np.bool_]
) -> FieldPattern:
    """Return the detail of an image's `used` pixels, in which no single bright thing dominates."""
    weights = used.astype(np.float32)
    sharp, flat = (
        cv2.GaussianBlur(image * weights, (0, 0), sigma)
        / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6)
        for sigma in (SMOOTHING, width)
    )
    detail = (sharp - flat) * known
    spread = np.sqrt(np.square(detail).sum() / max(known.sum(), 1))
    if spread < _LEAST_SPREAD:
        return FieldPattern(np.zeros_like(weights), np.zeros_like(weights))
    return FieldPattern(np.tanh(detail / (3 * spread)).astype(np.float32), known.astype(np.float32))
