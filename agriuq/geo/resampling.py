"""Resizing of a whole image to a classifier's input, in training and at prediction."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def resize_square(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Resize `(height, width, bands)` bilinearly to `(side, side, bands)`, without cropping."""
    parts = [pixels] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    resized = (Image.fromarray(p).resize((side, side), Image.Resampling.BILINEAR) for p in parts)
    return np.dstack([np.asarray(part) for part in resized])
