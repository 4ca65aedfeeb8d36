"""A mosaic laid from photos, for the tools that measure `predict`."""

from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agriuq.rasters.photos import read_photo
from agriuq.rasters.reading import list_images


def lay_mosaic(folder: Path, side: int) -> NDArray[np.uint8]:
    """`(side, side, 3)`, from photos of one size."""
    paths = list_images(folder)
    height, width, _ = read_photo(paths[0]).pixels.shape
    photos = (read_photo(path).pixels for path in cycle(paths))
    rows = [
        np.hstack([next(photos) for _ in range(0, side, width)]) for _ in range(0, side, height)
    ]
    return np.vstack(rows)[:side, :side]
