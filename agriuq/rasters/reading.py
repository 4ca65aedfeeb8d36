"""Finding and opening images. Training, evaluation and prediction all decode them here."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from agriuq.errors import UserError
from agriuq.rasters.mosaics import Mosaic, georeference, unreadable
from agriuq.rasters.photos import read_photo
from agriuq.rasters.source import Source

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
IMAGE_SUFFIXES = (*PHOTO_SUFFIXES, ".tif", ".tiff", ".jp2", ".vrt")
_CACHE_BYTES = 128 * 2**20

# A photo has no georeference, and that is fine.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def list_images(folder: Path) -> list[Path]:
    """In and below a folder, through links, without hidden files such as macOS's `._0001.jpg`."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in seen
        ]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in IMAGE_SUFFIXES)


def gdal_settings() -> Any:
    """GDAL's block cache otherwise grows to 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES)


@contextmanager
def open_image(path: Path, bands: Sequence[int] | None = None) -> Iterator[Source]:
    if not path.is_file():
        raise UserError(f"{path} is missing. Restore it, or correct the path.")
    is_photo = path.suffix.lower() in PHOTO_SUFFIXES
    with gdal_settings():
        try:
            dataset = rasterio.open(path.absolute())
        except RasterioError as error:
            raise unreadable(path, error) from error
        with dataset:
            if is_photo and not georeference(dataset) and not bands:
                yield read_photo(path)
            else:
                yield Mosaic(path, dataset, bands)
