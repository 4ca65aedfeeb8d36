"""Map tiles of the photo, from an orthomosaic of any size or from one of many photos."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.enums import Resampling

from agriuq.config.schema import DataConfig
from agriuq.datasets.band_statistics import is_true_colour
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.digests import digest
from agriuq.files import publishing_path
from agriuq.geo.band_roles import use_display_colours
from agriuq.geo.images import holds_colour, open_image, open_raster
from agriuq.geo.raster_reading import RasterSource, gdal_settings, open_gdal
from agriuq.geo.resampling import scaled_shape
from agriuq.geo.source import SAMPLE_SIDE
from agriuq.geo.windows import Window

TILE = 256
_QUICK_PIXELS = 16e6
"""The size up to which a raster without overviews is shown as it is."""
_WIDEST_READ = 2 * TILE
"""The side of the largest window that is read for a tile without overviews."""
Rgba = NDArray[np.uint8]


class _UnwantedError(Exception):
    """The signal that ends the writing of a copy, and leaves no file."""


@dataclass(frozen=True)
class MapTile:
    """The part of an image that one tile of the map shows."""

    window: Window
    shape: tuple[int, int]
    """The height and width that it is drawn at, which the image's edge may leave under a tile's."""

    @classmethod
    def at(cls, image: FieldImage, zoom: int, column: int, row: int) -> "MapTile | None":
        """Return a tile, or None beside the image. A zoom of 0 is full size, and −1 half of it."""
        step = 2**-zoom
        top, left = row * TILE * step, column * TILE * step
        square = Window(top, left, top + TILE * step, left + TILE * step)
        if not square.intersects(image.whole):
            return None
        window = square.intersection(image.whole)
        height, width = (math.ceil(side / step) for side in window.shape)
        return cls(window, (height, width))

    def padded(self, picture: Rgba) -> Rgba:
        """Return the picture of this part as a whole tile, transparent beside the image."""
        return np.pad(picture, [(0, TILE - self.shape[0]), (0, TILE - self.shape[1]), (0, 0)])


class PhotoTiles:
    """A reader of tiles in 8-bit RGBA, which any thread may use.

    A large orthomosaic without overviews is shown from a copy that has them. Until `sharpen` has
    made that, tiles from far away are drawn from the `coarse` picture.
    """

    def __init__(self, first: FieldImage, config: DataConfig, cache: Path) -> None:
        """Get ready to show a project's images. Any copy lies in the folder `cache`."""
        self._first, self._config = first, config
        self._copy: Path | None = None
        self.sharpened = 1.0
        """The share of the copy that is made, which is 1 where none is needed."""
        self.coarse: Image.Image | None = None
        """The whole of an orthomosaic whose copy was missing, about a thousand pixels long."""
        self._colours = lru_cache(maxsize=8)(self._find_colours)
        self._photos = lru_cache(maxsize=3)(self._read_photo)
        if not first.is_mosaic:
            return
        with open_raster(first.path) as raster:
            if first.whole.area <= _QUICK_PIXELS or raster.dataset.overviews(1):
                return
        stat = first.path.stat()
        state = digest(
            size=stat.st_size, modified=stat.st_mtime_ns, bands=config.bands, nodata=config.nodata
        )
        self._copy = cache / f"photo_{state[:12]}.tif"
        if not self._copy.exists():
            with self._open(first.path) as raster:
                squeezed = Image.fromarray(raster.as_rgba(*raster.sample()))
            height, width = scaled_shape(first.whole.shape, SAMPLE_SIDE / max(first.whole.shape))
            self.coarse, self.sharpened = squeezed.resize((width, height)), 0

    def read(self, image: FieldImage, tile: MapTile) -> Rgba:
        """Return a tile's part of an image, `(height, width, 4)`."""
        if not image.is_mosaic:
            return _cut(self._photos(image.path), image, tile, Image.Resampling.BOX)
        is_sharp = self.sharpened == 1
        if self.coarse and not is_sharp and max(tile.window.shape) > _WIDEST_READ:
            return _cut(self.coarse, image, tile, Image.Resampling.BILINEAR)
        copy = self._copy if is_sharp else None
        with open_raster(copy) if copy else self._open(image.path) as raster:
            return raster.as_rgba(*raster.read_reduced(tile.window, tile.shape))

    def sharpen(self, is_wanted: Callable[[], bool]) -> None:
        """Make the copy if it is missing. It gives up once `is_wanted` returns false."""
        if self._copy and self.sharpened < 1:
            for outdated in self._copy.parent.glob("photo_*.tif"):
                outdated.unlink()
            with suppress(_UnwantedError):
                self._write_copy(self._copy, is_wanted)
                self.sharpened = 1

    @contextmanager
    def _open(self, path: Path) -> Iterator[RasterSource]:
        bands, white = self._colours(path)
        with open_raster(path, self._config.nodata) as raster:
            raster.use(bands)
            raster.white = white
            yield raster

    def _find_colours(self, path: Path) -> tuple[Sequence[int], float]:
        """Return the bands to show as red, green and blue, and the value to show as white."""
        with open_raster(path, self._config.nodata) as raster:
            use_display_colours(raster, self._config.bands)
            return raster.bands, raster.white

    def _read_photo(self, path: Path) -> Image.Image:
        with open_raster(path) as raster:
            is_rgb = holds_colour(raster) and is_true_colour(raster)
        with open_image(path, nodata=self._config.nodata) if is_rgb else self._open(path) as source:
            return Image.fromarray(source.picture(source.whole))

    def _write_copy(self, copy: Path, is_wanted: Callable[[], bool]) -> None:
        mosaic = self._first
        height, width = mosaic.whole.shape
        profile = {"driver": "GTiff", "count": 3, "dtype": "uint8", "tiled": True}
        profile |= {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
        with (
            self._open(mosaic.path) as raster,
            publishing_path(copy) as staged,
            gdal_settings(),
            open_gdal(
                staged, "w", height=height, width=width, BIGTIFF="IF_SAFER", **profile
            ) as out,
        ):
            for strip in mosaic.whole.strips():
                if not is_wanted():
                    raise _UnwantedError
                picture, spans = raster.picture(strip), ((strip.top, strip.bottom), (0, width))
                out.write(np.moveaxis(picture[..., :3], 2, 0), window=spans)
                out.write_mask(picture[..., 3], window=spans)
                self.sharpened = 0.7 * strip.bottom / height  # The overviews take the rest.
            levels = math.ceil(math.log2(max(height, width) / TILE))
            out.build_overviews([2**level for level in range(1, levels + 1)], Resampling.average)


def _cut(picture: Image.Image, image: FieldImage, tile: MapTile, method: Image.Resampling) -> Rgba:
    """Return a tile from a picture, of any size, of the whole image."""
    window, (height, width) = tile.window, image.whole.shape
    left, right = (edge * picture.width / width for edge in (window.left, window.right))
    top, bottom = (edge * picture.height / height for edge in (window.top, window.bottom))
    return np.asarray(picture.resize(tile.shape[::-1], method, (left, top, right, bottom)))
