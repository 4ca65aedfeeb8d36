"""A whole image as a classifier sees it, in training and at prediction."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def resize_square(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Resized to a square, so that no part of the photo is cut off."""
    parts = [pixels] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    resized = (Image.fromarray(p).resize((side, side), Image.Resampling.BILINEAR) for p in parts)
    return np.dstack([np.asarray(part) for part in resized])
