"""Finding and opening images. Training, evaluation and prediction all decode them here."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from agriuq.errors import UserError
from agriuq.geo.input_spec import BandSpec, StretchedSource
from agriuq.geo.photos import orientation, read_photo
from agriuq.geo.raster_reading import RasterSource, gdal_settings, unreadable
from agriuq.geo.source import ImageSource

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
IMAGE_SUFFIXES = (*PHOTO_SUFFIXES, ".tif", ".tiff", ".jp2", ".vrt")

# A photo has no georeference, and that is fine.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def list_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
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
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def list_images(folder: Path) -> list[Path]:
    return list_files(folder, IMAGE_SUFFIXES)


@contextmanager
def open_raster(path: Path) -> Iterator[RasterSource]:
    if not path.is_file():
        raise UserError(f"{path} is missing. Restore it, or correct the path.")
    with gdal_settings():
        try:
            dataset = rasterio.open(path.absolute())
        except RasterioError as error:
            raise unreadable(path, error) from error
        with dataset, closing(RasterSource(path, dataset)) as mosaic:
            yield mosaic


def is_photo(mosaic: RasterSource) -> bool:
    return mosaic.path.suffix.lower() in PHOTO_SUFFIXES and not mosaic.georeference


def holds_colour(mosaic: RasterSource) -> bool:
    """Whether it is 8-bit RGB, or a photo that is decoded to that."""
    return mosaic.is_plain or (is_photo(mosaic) and mosaic.tags[0] != "gray")


@contextmanager
def open_image(
    path: Path, bands: Sequence[int] | None = None, spectrum: BandSpec | None = None
) -> Iterator[ImageSource]:
    """As red, green and blue, or as the bands of a run's spectrum. `bands` count from 1."""
    with open_raster(path) as mosaic:
        source = _stretch(mosaic, bands, spectrum) if spectrum else None
        if source is None:
            source = read_photo(path) if is_photo(mosaic) and not bands else mosaic
            if source is mosaic:
                mosaic.use_colours(bands)
            if spectrum:
                source.warnings.append(
                    f"The model learnt from other files ({spectrum.count} bands of "
                    f"{spectrum.dtype}), so brightness and colour may differ here."
                )
        yield source


def _stretch(
    mosaic: RasterSource, asked: Sequence[int] | None, spectrum: BandSpec
) -> ImageSource | None:
    """None where a model of red, green and blue meets another kind of file than it learnt from."""
    count, same_type = len(mosaic.bands), mosaic.dtype == spectrum.dtype
    if spectrum.is_colour and holds_colour(mosaic) and (count != spectrum.count or not same_type):
        return None
    mosaic.use(spectrum.find(mosaic.path, mosaic.descriptions, count, asked))
    if misfit := spectrum.misfit(mosaic.values()):
        if same_type:
            mosaic.warnings.append(misfit)
        elif spectrum.is_colour:
            return None
        else:
            raise UserError(f"{mosaic.path} does not suit the model. {misfit}")
    if is_photo(mosaic) and orientation(mosaic.path) != 1:
        raise UserError(
            f"{mosaic.path} is to be shown turned (EXIF), which only RGB photos can be. "
            "Save it upright."
        )
    return StretchedSource(mosaic, spectrum)


def image_size(path: Path) -> tuple[int, int]:
    """Height and width, as it is read."""
    with open_raster(path) as mosaic:
        turned = is_photo(mosaic) and orientation(path) >= 5
        return (mosaic.width, mosaic.height) if turned else (mosaic.height, mosaic.width)
