"""Photos laid side by side as a stand-in orthomosaic, for the tools that measure on one."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from agriuq.geo.images import list_images
from agriuq.geo.photos import read_photo
from agriuq.geo.windows import Window


def lay_mosaic(folder: Path, side: int) -> NDArray[np.uint8]:
    """Tile a folder's photos, which must have one size, into an image `(side, side, 3)`."""
    return np.vstack(list(_rows(folder, side)))


def write_mosaic(path: Path, folder: Path, megapixels: float) -> Path:
    """Write such a mosaic as a square GeoTIFF with a GSD of 1 cm, and return its path.

    It is written one row of photos at a time, so it need not fit in memory.
    """
    side = round(1000 * megapixels**0.5)
    georeference = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.01, 0, 5e5, 0, -0.01, 5e6)}
    layout = {"dtype": "uint8", "tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "yes"}
    with rasterio.open(path, "w", "GTiff", side, side, 3, **georeference, **layout) as dataset:
        top = 0
        for row in _rows(folder, side):
            bottom = top + len(row)
            dataset.write(np.moveaxis(row, -1, 0), window=((top, bottom), (0, side)))
            top = bottom
    return path


def write_trial(path: Path, photos: Sequence[Path], ground_resolution: float) -> list[Window]:
    """Write photos of plots, of any sizes, in two columns of a GeoTIFF, and return their places.

    The ground between them is transparent.
    """
    pictures = [read_photo(photo).pixels for photo in photos]
    widest, bottoms, places = max(picture.shape[1] for picture in pictures), [0, 0], []
    for picture in pictures:
        column = int(np.argmin(bottoms))
        top, left = bottoms[column], column * widest
        bottoms[column] += len(picture)
        places.append(Window(top, left, bottoms[column], left + picture.shape[1]))
    pixels = np.zeros((max(bottoms), max(place.right for place in places), 4), np.uint8)
    for place, picture in zip(places, pictures, strict=True):
        pixels[place.slices] = np.dstack([picture, np.full(place.shape, 255, np.uint8)])
    transform = rasterio.Affine(ground_resolution, 0, 5e5, 0, -ground_resolution, 5e6)
    profile = {"crs": "EPSG:32632", "transform": transform, "dtype": "uint8", "alpha": "yes"}
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "photometric": "rgb"}
    height, width, bands = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, bands, **profile, **layout) as dataset:
        dataset.write(np.moveaxis(pixels, -1, 0))
    return places


def _rows(folder: Path, side: int) -> Iterator[NDArray[np.uint8]]:
    """Yield the mosaic as strips `(height, side, 3)`, repeating the photos as needed."""
    photos = cycle(read_photo(path).pixels for path in list_images(folder))
    height, width, _ = read_photo(list_images(folder)[0]).pixels.shape
    for top in range(0, side, height):
        yield np.hstack([next(photos) for _ in range(0, side, width)])[: side - top, :side]
