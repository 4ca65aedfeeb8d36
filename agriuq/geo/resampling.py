"""Resampling images to a run's working scale and maps back from it, and a classifier's resizing.

Images are resampled bicubically and maps bilinearly, both with antialiasing.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from scipy.sparse import csr_array

IMAGE_FILTER, MAP_FILTER = Image.Resampling.BICUBIC, Image.Resampling.BILINEAR
GridShape = tuple[int, int]


def scaled_shape(shape: tuple[int, ...], scale: float) -> GridShape:
    """Return a height and a width multiplied by `scale`, each at least one pixel."""
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize_image(
    pixels: NDArray[np.uint8], shape: GridShape, method: Image.Resampling = IMAGE_FILTER
) -> NDArray[np.uint8]:
    """Resize `(height, width, bands)` to `shape`."""
    parts = [pixels] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    resized = (Image.fromarray(part).resize(shape[::-1], method) for part in parts)
    return np.dstack([np.asarray(part) for part in resized])


def resize_square(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Resize `(height, width, bands)` bilinearly to `(side, side, bands)`, without cropping."""
    return resize_image(pixels, (side, side), Image.Resampling.BILINEAR)


def resize_nearest(values: NDArray[Any], shape: GridShape) -> NDArray[Any]:
    """Resize `(height, width, ...)`, such as labels, to the value at each new pixel's centre."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp)
        for old, new in zip(values.shape[:2], shape, strict=True)
    )
    return np.asarray(values[rows][:, columns])


def resize_maps(
    maps: NDArray[np.float32], shape: GridShape, part: tuple[slice, slice]
) -> NDArray[np.float32]:
    """Return one part of maps `(..., height, width)` as they are when resized to `shape`.

    A pixel's value does not depend on the part that it was asked for in, to the last bit.
    Probabilities still sum to 1.
    """
    down, across = (
        _sparse_weights(old, new)[cut]
        for old, new, cut in zip(maps.shape[-2:], shape, part, strict=True)
    )
    resized = np.empty((*maps.shape[:-2], down.shape[0], across.shape[0]), np.float32)
    for index in np.ndindex(maps.shape[:-2]):
        resized[index] = down @ (across @ maps[index].T).T
    return resized


def filter_weights(old: int, new: int, method: Image.Resampling) -> NDArray[np.float32]:
    """Return the matrix `(new, old)` that resizes one axis as Pillow does."""
    return np.array(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), method))


@lru_cache(16)
def _sparse_weights(old: int, new: int) -> "csr_array":
    from scipy.sparse import csr_array  # It is slow to import, and many runs never resample.

    return csr_array(filter_weights(old, new, MAP_FILTER))
