"""A mosaic laid from photos, for the tools that measure `predict`."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from agriuq.geo.images import list_images
from agriuq.geo.photos import read_photo


def lay_mosaic(folder: Path, side: int) -> NDArray[np.uint8]:
    """`(side, side, 3)`, from photos of one size."""
    return np.vstack(list(_rows(folder, side)))


def write_mosaic(path: Path, folder: Path, megapixels: float) -> Path:
    """The same as a tiled GeoTIFF, without holding it in memory."""
    side, top = round(1000 * megapixels**0.5), 0
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.01, 0, 5e5, 0, -0.01, 5e6)}
    kind = {"dtype": "uint8", "tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "yes"}
    with rasterio.open(path, "w", "GTiff", side, side, 3, **place, **kind) as dataset:
        for row in _rows(folder, side):
            dataset.write(np.moveaxis(row, -1, 0), window=((top, top := top + len(row)), (0, side)))
    return path


def _rows(folder: Path, side: int) -> Iterator[NDArray[np.uint8]]:
    photos = cycle(read_photo(path).pixels for path in list_images(folder))
    height, width, _ = read_photo(list_images(folder)[0]).pixels.shape
    for top in range(0, side, height):
        yield np.hstack([next(photos) for _ in range(0, side, width)])[: side - top, :side]
