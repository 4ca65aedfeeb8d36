"""Finding the plants in an input's centre maps, and writing them as `<stem>_points.gpkg`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import rasterio.transform
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio._err import CPLE_BaseError

from agriuq.counting.centres import Candidates
from agriuq.errors import UserError, first_line
from agriuq.geo.geopackage import open_geopackage
from agriuq.geo.grid import WGS84, Shapes
from agriuq.geo.raster_reading import gdal_settings, open_gdal
from agriuq.geo.raster_writing import Chunks
from agriuq.geo.source import ImageSource
from agriuq.geo.thumbnails import Thumbnails
from agriuq.geo.vector_writing import Columns, as_column, writing_layer
from agriuq.geo.windows import CHUNK_SIDE, Window
from agriuq.inference.predictor import Predictor
from agriuq.mapping.inputs import POINTS
from agriuq.mapping.preview import THUMBNAIL_SIDE
from agriuq.mapping.rasters import read_centres

BLOCK_SIDE = 1024
"""The side of the blocks in which plants are sought, in pixels."""
_BLOCKS_AT_ONCE = 64
"""How many blocks' plants are held in memory, and then written together."""
_PHOTO_PLACE = Affine.scale(1, -1)
"""Where QGIS shows a raster without a georeference: below the x axis, with a unit for a pixel."""


@dataclass
class PlantTotals:
    """The sums over one class's plants in an area, from which its count and interval follow."""

    count: int = 0
    variance: float = 0
    """The model's own doubt of the count."""

    def add(self, candidates: Candidates, threshold: float) -> None:
        """Add all candidates of another part of the area."""
        self.count += len(candidates.plants(threshold))
        self.variance += float(candidates.variances.sum())


@dataclass(frozen=True, eq=False)
class MappedPlants:
    """What the summary and the preview keep of one class's plants in a whole input."""

    sigma: float
    """The σ of a plant's Gaussian, in the input's pixels."""
    dots: NDArray[np.bool_]
    """A thumbnail that is true where a plant stands."""
    totals: PlantTotals = field(default_factory=PlantTotals)


def write_points(
    folder: Path, predictor: Predictor, source: ImageSource, chunks: Chunks
) -> dict[int, MappedPlants]:
    """Write the plants of the raster `centres.tif` in `folder` beside it, as a layer of points.

    `chunks` are that raster's chunks with data. The result is by class index.
    """
    finders = predictor.finders(predictor.scale_for(source))
    thumbnails = Thumbnails(source, THUMBNAIL_SIDE, dict.fromkeys(map(str, finders), np.False_))
    found = {label: MappedPlants(finders[label].sigma, thumbnails[str(label)]) for label in finders}
    georeference = source.georeference
    crs = WGS84 if "rpcs" in georeference else georeference.get("crs")
    with (
        gdal_settings(),
        open_gdal((folder / "centres.tif").absolute()) as raster,
        writing_layer(folder / POINTS, crs, "Point") as append,
    ):
        for index, (label, finder) in enumerate(finders.items()):
            own, read = found[label], partial(read_centres, raster, index)
            for blocks in _batches_of_blocks(source.whole, chunks):
                candidates = finder.find_in(read, source.whole, blocks)
                plants = candidates.plants(finder.threshold)
                columns = _columns(plants, predictor.class_names[label])
                append(_placed(plants, source), columns)
                own.totals.add(candidates, finder.threshold)
                x, y = (plants.points // thumbnails.step).astype(int).T
                own.dots[y, x] = True
    with open_geopackage(folder / POINTS) as package:
        package.seal()
    return found


def _batches_of_blocks(whole: Window, chunks: Chunks) -> Iterator[Sequence[Window]]:
    """Yield the blocks that hold data, some at a time. Without any, there is one empty batch."""
    blocks = [
        block
        for block in whole.split(BLOCK_SIDE, BLOCK_SIDE)
        if any((c.top // CHUNK_SIDE, c.left // CHUNK_SIDE) in chunks for c in block.chunks())
    ]
    for first in range(0, max(len(blocks), 1), _BLOCKS_AT_ONCE):
        yield blocks[first : first + _BLOCKS_AT_ONCE]


def _placed(plants: Candidates, source: ImageSource) -> Shapes:
    """Return the plants as points in the coordinates in which a GIS shows the input's maps."""
    if not len(plants):
        return np.empty(0, object)
    georeference = source.georeference
    known = (georeference[key] for key in ("transform", "gcps", "rpcs") if key in georeference)
    columns, rows = plants.points.T
    try:
        x, y = rasterio.transform.xy(next(known, _PHOTO_PLACE), rows, columns, offset="ul")
    except CPLE_BaseError as error:
        raise UserError(
            f"The control points of {source.files[0]} cannot place its plants "
            f"({first_line(error)}). Give it three or more that lie on no line, or remove them."
        ) from error
    return np.asarray(shapely.points(x, y))


def _columns(plants: Candidates, class_name: str) -> Columns:
    x, y = plants.points.round(2).T
    return {
        "class": as_column(len(plants) * [class_name], object),
        "probability": as_column(plants.probabilities.round(3)),
        "deviation": as_column(plants.deviations.round(3)),
        "x": as_column(x),
        "y": as_column(y),
    }
