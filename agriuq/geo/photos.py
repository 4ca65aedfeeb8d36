"""Decoding of photos and masks by Pillow, which refuses truncated files and keeps palettes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from agriuq.errors import UserError, first_line
from agriuq.geo.source import RgbArraySource

MAX_MEGAPIXELS = 250
_pixel_limit_lock = threading.Lock()
_lifted_limits: list[int | None] = []
"""What each open `without_pixel_limit` block found. The first entry is the process's own limit."""


@contextmanager
def without_pixel_limit() -> Iterator[None]:
    """Lift Pillow's limit on an image's size inside the block, where ours applies instead.

    Pillow's is below what phones now take, and it can only be set for the whole process.
    """
    with _pixel_limit_lock:
        _lifted_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _pixel_limit_lock:
            Image.MAX_IMAGE_PIXELS = _lifted_limits.pop()


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """Open an image with Pillow, raising `UserError` if it is missing, damaged or too large."""
    try:
        with without_pixel_limit(), Image.open(path) as picture:
            if picture.width * picture.height > MAX_MEGAPIXELS * 1e6:
                raise UserError(
                    f"{path} has over {MAX_MEGAPIXELS} megapixels, too many to hold in memory. "
                    "Cut it up or, to predict on it, save it as a TIFF."
                )
            yield picture
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Restore it, or correct the path.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read as an image ({first_line(error)}). Copy or export it again."
        ) from error


def orientation(path: Path) -> int:
    """Return a photo's EXIF orientation: 1 is upright, and 5 to 8 swap height and width."""
    with open_picture(path) as picture:
        tag = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return int(tag) if tag in range(2, 9) else 1


def read_photo(path: Path) -> RgbArraySource:
    """Decode a colour photo and turn it upright by its EXIF orientation, as a viewer does."""
    with open_picture(path) as picture:
        if Image.getmodebase(picture.mode) == "L":
            raise UserError(f"{path} is a grey image, but red, green and blue are needed. Use RGB.")
        ImageOps.exif_transpose(picture, in_place=True)
        mode = "RGBA" if picture.has_transparency_data else "RGB"
        return RgbArraySource(picture if picture.mode == mode else picture.convert(mode))
