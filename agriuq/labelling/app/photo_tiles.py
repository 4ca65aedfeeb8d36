"""Map tiles of the photo, from an orthomosaic of any size or from one of many photos."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from agriuq.geo.source import visible
from agriuq.geo.windows import Window

TILE = 256
_QUICK_PIXELS = 16e6
"""The size up to which a raster without overviews is shown as it is."""
Rgba = NDArray[np.uint8]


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
    """A reader of tiles in 8-bit RGBA, which any thread may use."""

    def __init__(
        self, first: FieldImage, config: DataConfig, cache: Path, report: Callable[[float], None]
    ) -> None:
        """Get ready to show a project's images.

        A large orthomosaic without overviews is first copied into `cache`, with tiles and
        overviews. `report` is given the share of that which is done.
        """
        self._config = config
        self._copy: Path | None = None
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
        copy = cache / f"photo_{state[:12]}.tif"
        if not copy.exists():
            report(0)
            for outdated in cache.glob("photo_*.tif"):
                outdated.unlink()
            self._write_copy(first, copy, report)
        self._copy = copy

    def read(self, image: FieldImage, tile: MapTile) -> Rgba:
        """Return a tile's part of an image, `(height, width, 4)`."""
        if not image.is_mosaic:
            box = tile.window.left, tile.window.top, tile.window.right, tile.window.bottom
            photo = self._photos(image.path)
            return np.asarray(photo.resize(tile.shape[::-1], Image.Resampling.BOX, box))
        with open_raster(self._copy) if self._copy else self._open(image.path) as raster:
            pixels, valid = raster.read_reduced(tile.window, tile.shape)
            return np.dstack([visible(raster.as_uint8(pixels)), valid * np.uint8(255)])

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

    def _write_copy(self, mosaic: FieldImage, copy: Path, report: Callable[[float], None]) -> None:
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
                picture, spans = raster.picture(strip), ((strip.top, strip.bottom), (0, width))
                out.write(np.moveaxis(picture[..., :3], 2, 0), window=spans)
                out.write_mask(picture[..., 3], window=spans)
                report(0.7 * strip.bottom / height)  # The overviews take the rest of the time.
            levels = math.ceil(math.log2(max(height, width) / TILE))
            out.build_overviews([2**level for level in range(1, levels + 1)], Resampling.average)
