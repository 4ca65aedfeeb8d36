"""Photos and masks, decoded by Pillow, which refuses a truncated file and keeps a palette."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from agriuq.errors import UserError, first_line
from agriuq.geo.source import RgbArraySource

MAX_MEGAPIXELS = 250
_pixel_limit_lock = threading.RLock()


@contextmanager
def without_pixel_limit() -> Iterator[None]:
    """Lift Pillow's limit on an image's size inside the block, where ours applies instead.

    Pillow's is below what phones now take, and it can only be set for the whole process.
    """
    with _pixel_limit_lock:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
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
    """By EXIF: 1 is upright, and 5 to 8 swap the sides."""
    with open_picture(path) as picture:
        found = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return int(found) if found in range(2, 9) else 1


def read_photo(path: Path) -> RgbArraySource:
    """Upright, as a viewer shows it."""
    with open_picture(path) as picture:
        if Image.getmodebase(picture.mode) == "L":
            raise UserError(f"{path} is a grey image, but red, green and blue are needed. Use RGB.")
        upright = ImageOps.exif_transpose(picture)
        return RgbArraySource(upright.convert("RGBA" if picture.has_transparency_data else "RGB"))
