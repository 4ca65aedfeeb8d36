"""The interface for reading an image window by window, and its in-memory implementations."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.errors import UserError
from agriuq.geo.windows import Window

SAMPLE_SIDE = 1024
"""The longest side of the `sample` of an image."""
Pixels = NDArray[Any]
Valid = NDArray[np.bool_]
"""A valid-data mask `(height, width)`, which is False where a pixel is nodata or transparent."""


@dataclass(eq=False, kw_only=True)
class ImageSource(ABC):
    """An image that can be read window by window, from a file or from memory."""

    height: int
    width: int
    white: float = 255
    """The value of full brightness."""
    files: list[Path] = field(default_factory=list)
    """Every file that the raster is read from, such as the parts of a VRT."""
    georeference: dict[str, Any] = field(default_factory=dict)
    """The georeference as rasterio's keywords, such as `crs` and `transform`; empty for a photo."""
    ground_resolution: float | None = None
    """The ground sampling distance (GSD) in metres per pixel, if it is known."""
    at_working_scale: bool = False
    """Whether the image was resampled for a run already, so that a predictor takes it as it is."""
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """What a user should know of how it is read, although nothing is wrong."""

    @property
    def whole(self) -> Window:
        """The window that covers the whole image."""
        return Window(0, 0, self.height, self.width)

    @abstractmethod
    def read(self, window: Window) -> tuple[Pixels, Valid]:
        """Return a window's pixels `(height, width, bands)` and its valid-data mask.

        Red, green and blue come first. The mask is `(height, width)`.
        """

    def border_warning(self) -> str | None:
        """Return a warning if a flat area at a raster's rim counts as field, but may be none."""
        return None

    def scaled(self, pixels: Pixels) -> NDArray[np.float32]:
        """Return the pixels as float32 from 0 to 1, clipped at the white level."""
        if pixels.dtype == np.uint8 and self.white == 255:
            return np.divide(pixels, 255, dtype=np.float32)
        return np.asarray(pixels.clip(0, self.white) / np.float32(self.white), np.float32)

    def read_uint8(self, window: Window) -> tuple[NDArray[np.uint8], Valid]:
        """Return a window as `read` does, with its pixels converted to 8 bits."""
        pixels, valid = self.read(window)
        return self.as_uint8(pixels), valid

    def sample(self) -> tuple[Pixels, Valid]:
        """Return the whole image as `read` does, but downsampled, to any aspect ratio."""
        pixels, valid = self.read(self.whole)
        step = math.ceil(max(self.height, self.width) / SAMPLE_SIDE)
        return pixels[::step, ::step], valid[::step, ::step]

    def as_uint8(self, pixels: Pixels) -> NDArray[np.uint8]:
        """Return pixels from `read` in 8 bits."""
        if pixels.dtype == np.uint8:
            return pixels
        return np.asarray(np.rint(np.nan_to_num(self.scaled(pixels)) * 255), np.uint8)

    def picture(self, window: Window) -> NDArray[np.uint8]:
        """Return a window as 8-bit RGBA `(height, width, 4)`, for display."""
        return self.as_rgba(*self.read(window))

    def as_rgba(self, pixels: Pixels, valid: Valid) -> NDArray[np.uint8]:
        """Return pixels from `read` and their mask as 8-bit RGBA."""
        return np.dstack([visible(self.as_uint8(pixels)), valid * np.uint8(255)])


def visible(pixels: Pixels) -> Pixels:
    """Return the first three bands of `(..., bands)` for display, repeating them if fewer.

    The result may be a view of `pixels`, so copy it before you draw on it.
    """
    bands = pixels.shape[-1]
    return pixels[..., :3] if bands >= 3 else pixels[..., np.arange(3) % bands]


class MemorySource(ImageSource):
    """An image source over an array `(height, width, bands)` with any number of bands."""

    def __init__(self, pixels: Pixels, valid: Valid, white: float = 255) -> None:
        super().__init__(height=len(pixels), width=pixels.shape[1], white=white)
        self.pixels, self.valid = pixels, valid

    def read(self, window: Window) -> tuple[Pixels, Valid]:
        """Return views of a window's pixels and of its valid-data mask."""
        return self.pixels[window.slices], self.valid[window.slices]


class RgbArraySource(MemorySource):
    """An image source over an RGB or RGBA array, whose shape and value range are checked."""

    def __init__(self, image: Any) -> None:
        """Wrap an image `(height, width, 3 or 4)` that is 8-bit, 16-bit, or floats in 0–1."""
        pixels = np.asarray(image)
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
            raise UserError(
                f"The image has the shape {pixels.shape}. "
                "Give height × width × 3 (RGB) or 4 (RGBA)."
            )
        is_float = pixels.dtype.kind == "f"
        valid = np.isfinite(pixels).all(2) if is_float else np.ones(pixels.shape[:2], bool)
        if np.ma.is_masked(image):
            valid &= ~image.mask.all(2)
        if pixels.shape[2] == 4:
            valid &= pixels[..., 3] > 0
        if is_float:
            white = 1
        elif pixels.dtype == np.uint16:
            white = 65535
        else:
            white = 255
        if pixels.dtype != np.uint8:
            values = pixels[valid, :3]
            low, high = values.min(initial=0), values.max(initial=0)
            # Resampling and added noise overshoot a little; another scale overshoots by far.
            if low < -white / 2 or high > white * 2:
                raise UserError(
                    f"The image holds {pixels.dtype} from {low:g} to {high:g}, where 0 to {white} "
                    "is expected. Give uint8, or floats in 0–1."
                )
        super().__init__(pixels[..., :3], valid, white)
