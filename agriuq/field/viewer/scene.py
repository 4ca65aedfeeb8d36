"""What a page's map shows of one orthomosaic: its base map and outlines, within a byte budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import shapely
from jinja2.utils import htmlsafe_json_dumps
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
_FEATURE_BYTES, _MOST_DOTS = 8e6, 150_000
"""What the outlines with their figures, and the plants or the gaps' ends, may take of one page."""
_LONGEST_TEXT = 200
_MOST_TRAITS = 100_000
"""The figures that a page holds of all outlines' traits together."""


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

    @property
    def heading(self) -> dict[str, object]:
        """What the page's script must know to show its values."""
        return {"title": self.title, "isMapped": self.is_mapped, "isShare": self.is_share}

    def cells(self) -> list[Any]:
        """Return each row's value or, where it has an interval, a list of it and the two ends."""
        columns = self.values, *(self.interval or ())
        rows = zip(*(map(self._cell, column.tolist()) for column in columns), strict=True)
        return [list(row) if len(row) > 1 and None not in row else row[0] for row in rows]

    def _cell(self, value: object) -> object:
        if isinstance(value, float):
            digits = 5 if self.is_mapped or self.is_share else 12
            return float(f"{value:.{digits}g}") if math.isfinite(value) else None
        if value is None or (type(value) is int and abs(value) < 2**53):
            return value
        return str(value)[:_LONGEST_TEXT]


@dataclass(frozen=True, eq=False)
class Scene:
    """An orthomosaic with outlines on it, each of which has a label and a row of the table."""

    base_map: BaseMap
    shapes: Shapes
    """The outlines, in the orthomosaic's pixel coordinates."""
    labels: Column
    quantities: Sequence[Quantity]
    flagged: NDArray[np.bool_] | None = None
    dots: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    """The pixel coordinates `(plants, 2)` of the counted plants, by the name of their class."""
    gaps: Sequence[shapely.LineString] = ()
    """A straight line for each gap in a row, in pixel coordinates."""
    overlays: Sequence[MapOverlay] = ()
    """Pictures that are shown at first, in place of the classes."""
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


def scenes_as_json(
    scenes: Sequence[Scene], classes: Sequence[Class], traits: Sequence[Quantity] = ()
) -> str:
    """Return the scenes as JSON that is safe inside a page. Rows beyond its budget are left out."""
    quantities = {(q.title, q.is_mapped, q.is_share): q for s in scenes for q in s.quantities}
    colours = {entry.name: entry.hex for entry in classes}
    has_dots = sum(len(dots) for scene in scenes for dots in scene.dots.values()) <= _MOST_DOTS
    has_gaps = 2 * sum(len(scene.gaps) for scene in scenes) <= _MOST_DOTS
    described = []
    for scene in scenes:
        own = {(q.title, q.is_mapped, q.is_share): q.cells() for q in scene.quantities}
        cells = [own.get(key, [None] * len(scene.shapes)) for key in quantities]
        dots = [
            {"colour": colours[name], "points": np.rint(points).astype(int).ravel().tolist()}
            for name, points in scene.dots.items()
        ]
        gap_ends = np.rint(shapely.get_coordinates(scene.gaps if has_gaps else [])).astype(int)
        described.append(
            {
                "title": scene.title,
                "day": scene.day and scene.day.toordinal(),
                "shape": scene.base_map.shape,
                "pixelSize": scene.base_map.pixel_size,
                "photo": scene.base_map.photo,
                "overlays": [{"uri": o.uri, "extent": o.extent} for o in scene.all_overlays],
                "features": _features(scene, cells, _FEATURE_BYTES / len(scenes)),
                "total": len(scene.shapes),
                "dots": dots if has_dots else [],
                "gaps": gap_ends.ravel().tolist(),
                "lacksMarks": not (has_dots and has_gaps),
                "isRoute": scene.is_route,
                "pictures": scene.pictures,
            }
        )
    most = _MOST_TRAITS // max(len(traits), 1)
    return _dumps(
        {
            "columns": [quantity.heading for quantity in quantities.values()],
            "scenes": described,
            "traits": [{**trait.heading, "cells": trait.cells()[:most]} for trait in traits],
        }
    )


def _features(scene: Scene, cells: Sequence[Sequence[Any]], budget: float) -> list[dict[str, Any]]:
    features, labels = [], Quantity("", scene.labels).cells()
    for index, shape in enumerate(shapely.simplify(scene.shapes, 0.25)):
        rings = shapely.get_rings(shapely.get_parts(shape))
        feature = {
            "index": index,
            "label": "" if labels[index] is None else str(labels[index]),
            "rings": [shapely.get_coordinates(r)[:-1].round(1).ravel().tolist() for r in rings],
            "cells": [column[index] for column in cells],
            "flagged": scene.flagged is not None and bool(scene.flagged[index]),
        }
        size = len(_dumps(feature))
        if size <= budget:
            features.append(feature)
            budget -= size
    return features


def _dumps(value: object) -> str:
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)
