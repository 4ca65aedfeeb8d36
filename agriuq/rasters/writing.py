"""Writing a raster strip by strip, on its source's grid."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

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
    kind = (
        {"dtype": "uint8", "nodata": IGNORE} if colours else {"dtype": "float32", "nodata": np.nan}
    )
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK}
    size = {"height": source.height, "width": source.width, "count": len(bands)}
    # The draft is read once and thrown away, so it is hardly compressed.
    effort = {"zlevel": 1 if is_cog else 6, "predictor": 1 if colours else 3}
    profile = kind | layout | size | effort | _OPTIONS | source.georeference
    with rasterio.open(draft, "w", driver="GTiff", **profile) as dataset:
        dataset.descriptions = tuple(bands)
        if colours:
            dataset.write_colormap(1, {index: (*rgb, 255) for index, rgb in enumerate(colours)})
        yield lambda at, data: dataset.write(
            data, window=((at.top, at.bottom), (at.left, at.right))
        )
    if is_cog:
        rasterio.shutil.copy(
            draft,
            path,
            driver="COG",
            resampling="mode" if colours else "average",
            predictor="no" if colours else "yes",
            **_OPTIONS,
        )
        draft.unlink()
