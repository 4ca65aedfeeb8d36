"""Finding and opening images. Training, evaluation and prediction all decode them here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rasterio.errors import RasterioError

from agriuq.errors import UserError
from agriuq.files import is_utf8
from agriuq.geo.borders import KEEP_BORDER
from agriuq.geo.input_spec import RGB_INPUT, InputSpec, StretchedSource
from agriuq.geo.photos import orientation, read_photo
from agriuq.geo.plain_names import linked_as_plain
from agriuq.geo.raster_reading import RasterSource, gdal_settings, open_gdal, unreadable
from agriuq.geo.source import ImageSource

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
IMAGE_SUFFIXES = (*PHOTO_SUFFIXES, ".tif", ".tiff", ".jp2", ".vrt")
_LEAST_NOTICED = 0.0005


def list_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """List the files in and below a folder that have one of the suffixes, in sorted order.

    Symbolic links are followed. Hidden files, such as macOS's `._0001.jpg`, are skipped.
    """
    paths, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith((".", "__MACOSX"))
            and Path(parent, name).resolve() not in visited
        ]
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(path for path in paths if path.suffix.lower() in suffixes)


def list_images(folder: Path) -> list[Path]:
    """List the photos and rasters in and below a folder, in sorted order."""
    return list_files(folder, IMAGE_SUFFIXES)


@contextmanager
def open_raster(path: Path, nodata: float | None = None) -> Iterator[RasterSource]:
    """Open an image file through GDAL, with its bands and values as they are stored."""
    if not path.is_file():
        raise UserError(f"{path} is missing. Restore it, or correct the path.")
    with gdal_settings(), ExitStack() as stack:
        name = path.absolute()
        if not is_utf8(str(name)):
            name = stack.enter_context(linked_as_plain(path))
        try:
            dataset = stack.enter_context(open_gdal(name))
            raster = stack.enter_context(closing(RasterSource(path, dataset, nodata)))
        except (RasterioError, UnicodeError) as error:
            raise unreadable(path, error) from error
        yield raster


def is_photo(raster: RasterSource) -> bool:
    """Tell whether the file is an ordinary photo, such as a JPEG, without a georeference."""
    return raster.path.suffix.lower() in PHOTO_SUFFIXES and not raster.georeference


def holds_colour(raster: RasterSource) -> bool:
    """Tell whether the file is 8-bit RGB, or a photo that is decoded to that."""
    return raster.is_plain or (is_photo(raster) and raster.tags[0] != "gray")


@contextmanager
def open_image(
    path: Path,
    bands: Sequence[int] | None = None,
    input_spec: InputSpec = RGB_INPUT,
    nodata: float | None = None,
) -> Iterator[ImageSource]:
    """Open a photo or a raster as the bands that a run takes.

    `bands` says which of the file's bands those are, counted from 1. Pixels that hold `nodata` in
    all bands are empty, and so is an orthomosaic's flat border.
    """
    with open_raster(path, nodata) as raster:
        source = _stretch(raster, bands, input_spec) or _as_rgb(raster, bands, input_spec)
        if not input_spec.is_rgb and not isinstance(source, StretchedSource):
            source.warnings.append(
                f"The model learnt from other files ({input_spec.bands.count} bands of "
                f"{input_spec.bands.dtype}), so brightness and colour may differ here."
            )
        source.notices += [
            f"{border}, and is left out as a border. If it is field, give --nodata {KEEP_BORDER}."
            for border in raster.borders
            if border.share >= _LEAST_NOTICED
        ]
        yield source


def _as_rgb(
    raster: RasterSource, band_numbers: Sequence[int] | None, input_spec: InputSpec
) -> ImageSource:
    """Return the file as an RGB source: a photo through Pillow, anything else through GDAL."""
    if is_photo(raster) and not band_numbers:
        photo = read_photo(raster.path)
        if raster.given_nodata is not None:
            photo.valid &= (photo.pixels != raster.given_nodata).any(2)
        return photo
    raster.use_colours(band_numbers, input_spec.colours_by_description)
    if not band_numbers:
        input_spec.require_colours(raster.path, raster.descriptions, raster.bands)
    return raster


def _stretch(
    raster: RasterSource, band_numbers: Sequence[int] | None, input_spec: InputSpec
) -> ImageSource | None:
    """Stretch the file as the training files were, or return None if it is to be read as RGB."""
    if input_spec.is_rgb:
        return None
    band_spec = input_spec.bands
    count = len(raster.bands)
    same_type = raster.dtype == band_spec.dtype
    if holds_colour(raster) and input_spec.takes_as_photo(raster.dtype, count):
        return None
    raster.use(band_spec.find(raster.path, raster.descriptions, count, band_numbers))
    if scale_mismatch := band_spec.scale_mismatch(raster.values()):
        if same_type:
            raster.warnings.append(scale_mismatch)
        elif band_spec.is_colour:
            return None
        else:
            raise UserError(f"{raster.path} does not suit the model. {scale_mismatch}")
    if is_photo(raster) and orientation(raster.path) != 1:
        raise UserError(
            f"{raster.path} is to be shown turned (EXIF), which only RGB photos can be. "
            "Save it upright."
        )
    return StretchedSource(raster, band_spec)


def image_size(path: Path) -> tuple[int, int]:
    """Return an image's height and width, after any EXIF rotation."""
    with open_raster(path) as raster:
        sides_swapped = is_photo(raster) and orientation(path) >= 5
        return (raster.width, raster.height) if sides_swapped else (raster.height, raster.width)
