"""An image that can be read window by window, wherever it is kept."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.errors import UserError
from agriuq.geo.windows import Window

Pixels = NDArray[Any]
Valid = NDArray[np.bool_]


@dataclass(eq=False, kw_only=True)
class ImageSource(ABC):
    height: int
    width: int
    white: float = 255
    """The value of full brightness."""
    files: list[Path] = field(default_factory=list)
    """All that a mosaic is read from, such as the parts of a VRT."""
    georeference: dict[str, Any] = field(default_factory=dict)
    """What places the image on the ground, as rasterio takes it; empty for a photo."""
    ground_resolution: float | None = None
    """Metres a pixel."""
    warnings: list[str] = field(default_factory=list)

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @abstractmethod
    def read(self, window: Window) -> tuple[Pixels, Valid]:
        """`(height, width, bands)` with red, green and blue first, and which pixels hold data."""

    def scaled(self, pixels: Pixels) -> NDArray[np.float32]:
        """In 0–1."""
        return np.asarray(pixels.clip(0, self.white) / np.float32(self.white), np.float32)

    def read_bytes(self, window: Window) -> tuple[NDArray[np.uint8], Valid]:
        pixels, valid = self.read(window)
        if pixels.dtype != np.uint8:
            pixels = np.rint(np.nan_to_num(self.scaled(pixels)) * 255).astype(np.uint8)
        return pixels, valid

    def picture(self, window: Window) -> NDArray[np.uint8]:
        """The window as 8-bit RGBA, to look at."""
        pixels, valid = self.read_bytes(window)
        return np.dstack([visible(pixels), valid * np.uint8(255)])


def visible(pixels: Pixels) -> Pixels:
    """Three bands to show, of any number."""
    return pixels[..., np.arange(3) % pixels.shape[-1]]


class MemorySource(ImageSource):
    """Any number of bands in memory."""

    def __init__(self, pixels: Pixels, valid: Valid, white: float = 255) -> None:
        super().__init__(height=len(pixels), width=pixels.shape[1], white=white)
        self.pixels, self.valid = pixels, valid

    def read(self, window: Window) -> tuple[Pixels, Valid]:
        return self.pixels[window.slices], self.valid[window.slices]


class RgbArraySource(MemorySource):
    def __init__(self, image: Any) -> None:
        """RGB or RGBA `(height, width, 3 or 4)`: 8-bit, 16-bit, or floats in 0–1."""
        pixels = np.asarray(image)
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
            raise UserError(
                f"The image has the shape {pixels.shape}. "
                "Give height × width × 3 (RGB) or 4 (RGBA)."
            )
        valid = np.isfinite(pixels).all(2)
        if np.ma.is_masked(image):
            valid &= ~image.mask.all(2)
        if pixels.shape[2] == 4:
            valid &= pixels[..., 3] > 0
        white = 1 if pixels.dtype.kind == "f" else 65535 if pixels.dtype == np.uint16 else 255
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
