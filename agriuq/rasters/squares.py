"""A whole image as a classifier sees it, in training and at prediction."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def squeeze(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """RGB resized to a square, so that no part of the photo is cut off."""
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))
