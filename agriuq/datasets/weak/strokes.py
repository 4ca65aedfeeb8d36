"""Strokes (scribbles): lines and points with a brush width, from a GIS or from labelme."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from numpy.typing import NDArray

from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.formats.geo_layers import class_names, column_texts, find_label_layers
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.labelme import WITHOUT_AREA, is_labelme, read_annotation
from agriuq.datasets.formats.shapes import as_points, paint_nested
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.errors import UserError
from agriuq.geo.grid import window_box, window_transform
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.vector_reading import PolygonFeatures, VectorLayer, on_grid, read_layer
from agriuq.geo.windows import Window

WIDTH = "width"
"""The name of the column, or of the key of a labelme shape, that holds the brush's width."""
DEFAULT_WIDTH, MAX_WIDTH = 5, 512
"""The width of a stroke that gives none, and the widest one, in pixels."""
WINDOW_SOURCE = "cutFrom"
"""The key by which the labelme file of a check window says where in which photo it lies."""
_NARROWEST = 1.5
"""The width in pixels at which even a point covers the centre of a pixel."""


@dataclass(frozen=True, eq=False)
class Stroke:
    """A line, a point or a polygon that a person has given a class."""

    image: str
    """The name of its `FieldImage`."""
    shape: shapely.Geometry
    """Its geometry in pixel coordinates (column, row)."""
    width: float
    """The brush's width in pixels, which a polygon has no use for."""
    name: str
    file: Path | None = None
    """The file that it was read from."""
    feature: int | None = None
    """Its feature's id, if that is a vector file."""

    @property
    def is_polygon(self) -> bool:
        """Whether the shape has an area of its own."""
        return bool(shapely.get_dimensions(self.shape) == 2)

    @cached_property
    def area(self) -> shapely.Geometry:
        """The polygon that the stroke covers."""
        return self.shape if self.is_polygon else self.shape.buffer(max(self.width, _NARROWEST) / 2)


class StrokePainter:
    """The strokes on one image, indexed for rasterising block by block. Later ones cover others."""

    def __init__(self, strokes: Sequence[Stroke], labels: Mapping[str, int]) -> None:
        self.areas = shapely.STRtree([stroke.area for stroke in strokes])
        self.labels = np.array([labels[stroke.name] for stroke in strokes], int)

    def paint(self, window: Window) -> NDArray[np.int16]:
        """Return a window's labels `(height, width)`, which are −1 where nothing is painted."""
        labels = np.full(window.shape, -1, np.int16)
        places = np.sort(self.areas.query(window_box(window)))
        if len(places):
            shapes = zip(self.areas.geometries[places], self.labels[places].tolist(), strict=True)
            corner = window_transform(window)
            rasterio.features.rasterize(shapes, out=labels, transform=corner)
        return labels


def read_strokes(
    root: Path,
    config: DataConfig,
    images: Sequence[FieldImage],
    only: Collection[Path] | None = None,
) -> tuple[list[Stroke], list[str]]:
    """Return a dataset's strokes in painting order, or those of some files `only`, and notes."""
    if not config.strokes:
        return [], []
    if config.format == "geo":
        return _read_layers(find_label_layers(root, config), images[0], config, only)
    finder = ImageFinder(root, config)
    by_path = {image.path: image for image in images}
    strokes = []
    for file in label_files(root, config, ".json") if only is None else sorted(only):
        content = read_json(file)
        if is_labelme(content) and WINDOW_SOURCE not in content:
            with expecting("labelme", file):
                annotation = read_annotation(content, file, root, finder)
                if annotation.image in by_path and annotation.kind != "draft":
                    own = _labelme_strokes(content, annotation, by_path[annotation.image])
                    strokes += [replace(stroke, file=file) for stroke in own]
    return strokes, []


def has_strokes(layer: VectorLayer) -> bool:
    """Tell whether a layer has a column `width`, or has shapes and none of them is a polygon."""
    table = read_layer(layer)
    dimensions = shapely.get_dimensions(table.shapes)
    return WIDTH in map(normalise_name, table.columns) or 0 <= dimensions.max(initial=-1) < 2


def labelme_has_strokes(root: Path, config: DataConfig) -> bool:
    """Tell whether a shape in the labelme files has a `width`, or all are lines and points."""
    kinds = set()
    for file in label_files(root, config, ".json"):
        # The reader of the dataset names each bad file.
        with suppress(UserError), expecting("labelme", file):
            content = read_json(file)
            if is_labelme(content) and WINDOW_SOURCE not in content:
                kinds |= {(WIDTH in s, s.get("shape_type")) for s in content["shapes"]}
    has_width = any(with_width for with_width, _ in kinds)
    return has_width or (bool(kinds) and all(kind in WITHOUT_AREA for _, kind in kinds))


def metres_per_pixel(raster: RasterSource, config: DataConfig) -> float:
    """Return a pixel's side in the unit of `width`: metres or, if unknown, the raster's own."""
    side = abs(raster.dataset.transform.determinant) ** 0.5
    return float(config.ground_resolution or raster.ground_resolution or side)


def _read_layers(
    layers: Sequence[VectorLayer],
    mosaic: FieldImage,
    config: DataConfig,
    only: Collection[Path] | None,
) -> tuple[list[Stroke], list[str]]:
    """Return the strokes of vector layers. In one without widths, smaller polygons come later."""
    strokes: list[Stroke] = []
    notes = []
    with open_raster(mosaic.path) as raster:
        for layer in (layer for layer in layers if only is None or layer.file in only):
            table = read_layer(layer)
            drawn = ~(shapely.is_missing(table.shapes) | shapely.is_empty(table.shapes))
            if not drawn.any():
                continue
            shapes = on_grid(layer, table.shapes[drawn], table.crs, raster.dataset)
            columns = {name: column[drawn] for name, column in table.columns.items()}
            column = next((name for name in columns if normalise_name(name) == WIDTH), None)
            texts = column_texts(columns.pop(column)) if column else [""] * len(shapes)
            widths = [_width(text, metres_per_pixel(raster, config), layer) for text in texts]
            features = PolygonFeatures(shapes, columns, others=0)
            names, layer_notes = class_names(features, layer, config, len(layers) > 1)
            notes += layer_notes
            order = range(len(shapes)) if column else np.argsort(-shapely.area(shapes), stable=True)
            ids = table.ids[drawn].tolist()
            strokes += [
                Stroke(mosaic.name, part, widths[place], names[place], layer.file, ids[place])
                for place in order
                for part in _parts(shapes[place])
            ]
    return strokes, notes


def _parts(shape: shapely.Geometry) -> list[shapely.Geometry]:
    """Return a geometry itself, or the parts of a collection, which may be of several kinds."""
    parts = shape.geoms if shape.geom_type == "GeometryCollection" else [shape]
    return [part for part in parts if not part.is_empty]


def _width(text: str, pixel_side: float, layer: VectorLayer) -> float:
    """Return a cell of the column `width` in pixels."""
    if not text:
        return DEFAULT_WIDTH
    try:
        pixels = float(text.replace(",", ".")) / pixel_side
    except ValueError:
        pixels = -1
    if not 0 <= pixels <= MAX_WIDTH:
        raise UserError(
            f"{layer} has a stroke with the width {text}. Give a number of metres up to "
            f"{MAX_WIDTH * pixel_side:.3g}, such as 0.02 for 2 cm."
        )
    return pixels


def _labelme_strokes(content: Any, annotation: ImageAnnotation, photo: FieldImage) -> list[Stroke]:
    """Return the shapes of one labelme file as strokes, with its lines and points on top."""
    height, width = photo.whole.shape
    photo.require_size(annotation.size, annotation.file)
    strokes = []
    if annotation.shapes:
        names = sorted({name for _, name in annotation.shapes})
        numbered = [(shape, 1 + names.index(name)) for shape, name in annotation.shapes]
        painted = paint_nested(numbered, height, width, undrawn=0)
        strokes = [
            Stroke(photo.name, shapely.geometry.shape(shape), 0, names[int(number) - 1])
            for shape, number in rasterio.features.shapes(painted, painted > 0)
        ]
    lines = (entry for entry in content["shapes"] if entry.get("shape_type") in WITHOUT_AREA)
    return [*strokes, *(labelme_line(entry, photo.name) for entry in lines)]


def labelme_line(entry: Any, image: str) -> Stroke:
    """Return a labelme shape that is a line or points as a stroke."""
    points = as_points(entry["points"])
    is_line = entry["shape_type"].startswith("line") and len(points) > 1
    brush = float(DEFAULT_WIDTH if entry.get(WIDTH) is None else entry[WIDTH])
    if not 0 <= brush <= MAX_WIDTH:
        raise ValueError(f"the width {brush:g} is not from 0 to {MAX_WIDTH} pixels")
    shape = shapely.LineString(points) if is_line else shapely.MultiPoint(points)
    return Stroke(image, shape, brush, str(entry["label"]))
