"""What a page's map shows of one orthomosaic: its base map and outlines, within a byte budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.geo.band_roles import use_display_colours
from agriuq.geo.grid import Shapes
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.source import visible
from agriuq.geo.vector_writing import Column
from agriuq.geo.windows import CHUNK_SIDE
from agriuq.mapping.mapper import MapSummary
from agriuq.progress import track
from agriuq.reporting.html import embed_within
from agriuq.reporting.painting import NODATA_GREY

_PHOTO_BYTES, _OVERLAY_BYTES = 9e6, 2e6
_MOST_PIXELS, _LONGEST_SIDE = 16e6, 16_000
"""What a phone's browser still draws."""


@dataclass(frozen=True)
class MapOverlay:
    """A picture of classes or decisions, which can be laid over the photo."""

    title: str
    uri: str
    extent: tuple[float, float]
    """The height and width that it spans from the orthomosaic's corner, in pixels."""
    legend: Sequence[Class]

    @classmethod
    def of(
        cls,
        title: str,
        labels: NDArray[np.uint8],
        classes: Sequence[Class],
        extent: tuple[float, float],
        share: float = 1,
    ) -> "MapOverlay":
        """Paint labels `(height, width)`. The first class and nodata are left transparent."""
        picture = Image.fromarray(np.where(labels == IGNORE, np.uint8(0), labels))
        picture.putpalette([value for entry in classes for value in entry.colour])
        picture.info["transparency"] = 0
        return cls(title, embed_within(picture, share * _OVERLAY_BYTES), extent, classes[1:])


@dataclass(frozen=True)
class BaseMap:
    """An orthomosaic's photo and class map as data URIs, with its size on the ground."""

    photo: str
    classes: MapOverlay | None
    """None if the run knows no cover, since its classes are then only markers of plants."""
    shape: tuple[int, int]
    pixel_size: Sequence[float] | None
    """A pixel's height and width in metres, if that is known."""

    @classmethod
    def of(
        cls, orthomosaic: Orthomosaic, maps: MapReader, summary: MapSummary, flights: int = 1
    ) -> "BaseMap":
        """Shrink the pictures, so that those of so many flights fit into one page."""
        height, width = maps.shape
        by_area = math.sqrt(flights * height * width / _MOST_PIXELS)
        step = math.ceil(max(by_area, max(height, width) / _LONGEST_SIDE))
        with open_raster(orthomosaic.path, summary.nodata) as raster:
            use_display_colours(raster, summary.bands)
            photo = Image.fromarray(_read_photo(raster, step))
        manifest, classes = orthomosaic.predictor.run.manifest, None
        if manifest.has_cover:
            labels = maps.overview(step)
            classes = MapOverlay.of("Classes", labels, manifest.classes, maps.shape, 1 / flights)
        return cls(
            photo=embed_within(photo, _PHOTO_BYTES / flights),
            classes=classes,
            shape=maps.shape,
            pixel_size=orthomosaic.grid.pixel_size.tolist() if orthomosaic.grid else None,
        )


def _read_photo(raster: RasterSource, step: int) -> NDArray[np.uint8]:
    """Return the raster in RGB at about every `step`-th pixel, with nodata in grey.

    It is read in blocks that decode each part of the file once: squares, or else whole strips.
    """
    photo = np.empty((*(math.ceil(length / step) for length in raster.whole.shape), 3), np.uint8)
    side = CHUNK_SIDE * step
    is_striped = raster.dataset.block_shapes[0][1] == raster.width
    blocks = raster.whole.split(side, step * photo.shape[1] if is_striped else side)
    for block in track("Drawing the page", blocks):
        part = photo[block.top // step :, block.left // step :]
        height, width = (math.ceil(length / step) for length in block.shape)
        pixels, valid = raster.read_reduced(block, (height, width))
        colours = visible(raster.as_uint8(pixels))
        part[:height, :width] = np.where(valid[..., None], colours, NODATA_GREY)
    return photo


@dataclass(frozen=True, eq=False)
class Quantity:
    """A column of the page's table."""

    title: str
    values: Column
    interval: tuple[Column, Column] | None = None
    is_share: bool = False
    """Whether it is shown in percent."""
    is_mapped: bool = False
    """Whether the outlines can be coloured by it."""
    is_attribute: bool = False
    """Whether it names or describes an outline, and so is searched and never rounded."""


@dataclass(frozen=True, eq=False)
class Scene:
    """An orthomosaic with outlines on it, each of which has a row of the table."""

    base_map: BaseMap
    shapes: Shapes
    """The outlines, in the orthomosaic's pixel coordinates."""
    quantities: Sequence[Quantity]
    """The table's columns, of which the first holds the outlines' ids."""
    flags: Sequence[Sequence[str]] = ()
    """Each outline's flags, if such outlines can have any."""
    dots: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The pixel coordinates `(plants, 2)` of the counted plants, by the name of their class."""
    gaps: Sequence[shapely.LineString] = ()
    """A straight line for each gap in a row, in pixel coordinates."""
    overlays: Sequence[MapOverlay] = ()
    """Pictures that are laid over the photo from the start, as the classes are not."""
    has_labels: bool = True
    """Whether the map writes the ids into the outlines."""
    is_route: bool = False
    """Whether a line joins the outlines in their order."""
    title: str = ""
    day: date | None = None
    pictures: Sequence[str | None] = ()
    """A data URI of each outline's own picture. The last outlines may be left out."""

    @property
    def all_overlays(self) -> list[MapOverlay]:
        """Any classes, and then the scene's own overlays."""
        return [each for each in (self.base_map.classes, *self.overlays) if each]
