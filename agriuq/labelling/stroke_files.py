"""Writing a project's strokes, in files that QGIS or labelme open."""

import base64
import io
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from agriuq.config.schema import DataConfig
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import WIDTH, Stroke, StrokePainter, metres_per_pixel
from agriuq.field.scout.drafts import labelme_content, labelme_shape
from agriuq.files import path_from, publishing_path, write_json
from agriuq.geo.grid import apply_affine
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import as_column, write_layer
from agriuq.geo.windows import Window
from agriuq.labelling.window_files import require_closed

PLANTS, LINES, PHOTO_STROKES = "plants.gpkg", "strokes.gpkg", "strokes"
"""An orthomosaic's files of polygons and of lines, which lie over them, and the photos' folder."""


def save_strokes(
    folder: Path,
    config: DataConfig,
    images: Sequence[FieldImage],
    strokes: Sequence[Stroke],
    changed: Collection[Stroke],
) -> None:
    """Write those files of a project that hold the `changed` strokes, or that do not exist yet."""
    if not images[0].is_mosaic:
        (folder / PHOTO_STROKES).mkdir(exist_ok=True)
        names = {stroke.image for stroke in changed}
        for photo in (image for image in images if image.name in names):
            own = [stroke for stroke in strokes if stroke.image == photo.name]
            _save_labelme(folder / PHOTO_STROKES / f"{photo.name}.json", photo, own)
        return
    for file, polygons in ((folder / PLANTS, True), (folder / LINES, False)):
        if not file.exists() or any(stroke.is_polygon == polygons for stroke in changed):
            own = [stroke for stroke in strokes if stroke.is_polygon == polygons]
            _save_layer(file, config, images[0], own, polygons)


def as_line(points: Any) -> shapely.LineString:
    """Return the line through some points. A dot becomes a very short line."""
    line = np.array(points, float).reshape(-1, 2)
    return shapely.LineString(line if np.ptp(line, axis=0).any() else [line[0], line[0] + 0.01])


def _lines(stroke: Stroke) -> list[shapely.LineString]:
    return [as_line(shapely.get_coordinates(part)) for part in shapely.get_parts(stroke.shape)]


def _save_layer(
    file: Path, config: DataConfig, mosaic: FieldImage, strokes: Sequence[Stroke], polygons: bool
) -> None:
    require_closed(file)
    with open_raster(mosaic.path) as raster:
        crs, transform = raster.dataset.crs, raster.dataset.transform
        pixel_side = metres_per_pixel(raster, config)
    columns = {"class": as_column([stroke.name for stroke in strokes], object)}
    shapes = [stroke.shape for stroke in strokes]
    if not polygons:
        columns[WIDTH] = as_column([round(s.width * pixel_side, 9) for s in strokes], float)
        shapes = [shapely.MultiLineString(_lines(stroke)) for stroke in strokes]
    placed = apply_affine(transform, np.array(shapes, object))
    with publishing_path(file) as staged:
        write_layer(staged, placed, crs, columns, "MultiPolygon" if polygons else "MultiLineString")


def _save_labelme(file: Path, photo: FieldImage, strokes: Sequence[Stroke]) -> None:
    shapes = [_as_mask(stroke, photo) for stroke in strokes if stroke.is_polygon]
    shapes += [
        labelme_shape(stroke.name, "linestrip", list(line.coords)) | {WIDTH: stroke.width}
        for stroke in strokes
        if not stroke.is_polygon
        for line in _lines(stroke)
    ]
    image = path_from(file.parent, photo.path)
    write_json(file, labelme_content(image, photo.whole.shape, shapes, flags={}))


def _as_mask(stroke: Stroke, photo: FieldImage) -> dict[str, Any]:
    """Return a polygon as a labelme mask, which unlike its polygons may have holes."""
    left, top, right, bottom = stroke.shape.bounds
    box = Window(int(top), int(left), int(bottom) + 1, int(right) + 1).intersection(photo.whole)
    inside = StrokePainter([stroke], {stroke.name: 0}).paint(box) == 0
    png = io.BytesIO()
    Image.fromarray(inside * np.uint8(255)).save(png, "PNG")
    corners = [(box.left, box.top), (box.right - 1, box.bottom - 1)]
    mask = base64.b64encode(png.getvalue()).decode()
    return labelme_shape(stroke.name, "mask", corners) | {"mask": mask}
