"""Writing a raster strip by strip, on its source's grid."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from agriuq.config import IGNORE, Colour
from agriuq.rasters.blending import BLOCK
from agriuq.rasters.source import Pixels, Source
from agriuq.rasters.tiling import Window

_OPTIONS = {"compress": "deflate", "bigtiff": "if_safer", "num_threads": "all_cpus"}


@contextmanager
def raster_writer(
    path: Path, source: Source, bands: Sequence[str], colours: Sequence[Colour] | None = None
) -> Iterator[Callable[[Window, Pixels], None]]:
    """Yield `write(window, data)`. With `colours` the raster holds classes, else float32.

    A georeferenced source gives a COG. GDAL's COG driver would hold the whole image in memory, so
    the strips go to a tiled GeoTIFF, which is then copied.
    """
    is_cog = bool(source.georeference)
    draft = path.with_suffix(".draft") if is_cog else path
    kind = {"dtype": "uint8" if colours else "float32", "nodata": IGNORE if colours else np.nan}
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK}
    size = {"height": source.height, "width": source.width, "count": len(bands)}
    # The draft is read once and thrown away, so it is hardly compressed.
    effort = {"zlevel": 1 if is_cog else 6, "predictor": 1 if colours else 3}
    profile = kind | layout | size | effort | _OPTIONS | source.georeference
    with _as_os_error(path), rasterio.open(draft, "w", driver="GTiff", **profile) as dataset:
        dataset.descriptions = tuple(bands)
        if colours:
            dataset.write_colormap(1, {index: (*rgb, 255) for index, rgb in enumerate(colours)})
        yield lambda at, data: dataset.write(
            data, window=((at.top, at.bottom), (at.left, at.right))
        )
    _require_every_block(draft)
    if is_cog:
        values = (
            {"resampling": "mode"} if colours else {"resampling": "average", "predictor": "yes"}
        )
        with _as_os_error(path):
            rasterio.shutil.copy(draft, path, driver="COG", **values, **_OPTIONS)
        _require_every_block(path)
        draft.unlink()


def _require_every_block(path: Path) -> None:
    """GDAL only logs a write that fails in its threads or on closing, as on a full disk."""
    with _as_os_error(path), rasterio.open(path) as dataset:
        for (row, column), window in dataset.block_windows(1):
            dataset.block_size(1, row, column)  # A block that is missing would read as nodata.
            dataset.read(1, window=window)


@contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(errno.EIO, "It could not be written whole", str(path)) from error
