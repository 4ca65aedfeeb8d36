"""Writing check windows and their labels, in files that QGIS or labelme open."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from PIL import Image

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.geo_layers import WINDOW_LAYERS
from agriuq.datasets.formats.labelme import DRAFT_MARK
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import WINDOW_SOURCE
from agriuq.datasets.weak.windows import CHECKED, DRAFTED, MOSAIC, NUMBER, CheckWindow, find_layers
from agriuq.errors import UserError
from agriuq.field.scout.drafts import SMALLEST_AREA, TOLERANCE, labelme_content, labelme_shapes
from agriuq.files import path_from, publishing_path, write_json
from agriuq.geo.grid import Shapes, apply_affine, reproject, window_box, window_transform
from agriuq.geo.images import holds_colour, open_image, open_raster
from agriuq.geo.vector_reading import read_layer
from agriuq.geo.vector_writing import (
    Columns,
    Features,
    as_column,
    stack_columns,
    write_layers,
)

_SOURCE = "source"
"""The column that says whether a polygon is still a model's."""


def save_windows(
    path: Path,
    images: Sequence[FieldImage],
    windows: Mapping[CheckWindow, Labels | None],
    names: Sequence[str],
    simplify: bool = False,
) -> None:
    """Add check windows with their labels to the file or folder `path`, or replace them there.

    Labels are `(height, width)` indices into `names`, or None for a window that has none yet. All
    other windows stay as they are. With `simplify`, outlines get fewer vertices to drag.
    """
    windows = {
        window: None if labels is None else np.where(labels == IGNORE, np.uint8(len(names)), labels)
        for window, labels in windows.items()
    }
    names = [*names, "ignore"]
    if images[0].is_mosaic:
        _save_polygons(path, images[0], windows, names, simplify)
        return
    by_name = {image.name: image for image in images}
    for window, labels in windows.items():
        _save_cut_out(path, by_name[window.image], window, labels, names, simplify)


def _source(window: CheckWindow) -> str:
    return CHECKED if window.checked else DRAFT_MARK


def _save_cut_out(
    folder: Path,
    photo: FieldImage,
    window: CheckWindow,
    labels: Labels | None,
    names: Sequence[str],
    simplify: bool,
) -> None:
    file = window.file or folder / f"window_{window.number:03}.json"
    picture = file.with_suffix(".png")
    if not window.file:
        with open_raster(photo.path) as raster:
            if not holds_colour(raster):
                raise UserError(
                    f"{photo.path} is not 8-bit RGB, so labelme could not show its check windows. "
                    "Give an orthomosaic, or RGB photos."
                )
        with open_image(photo.path) as source, publishing_path(picture) as staged:
            Image.fromarray(source.picture(window.window)).save(staged, compress_level=1)
    shapes = [] if labels is None else labelme_shapes(labels, names, _source(window), simplify)
    flags = {CHECKED: window.checked, DRAFT_MARK: not window.checked}
    origin = {"number": window.number, "image": window.image, "drafted": window.drafted}
    content = labelme_content(picture.name, window.window.shape, shapes, flags)
    write_json(file, content | {WINDOW_SOURCE: origin | asdict(window.window)})


def _save_polygons(
    file: Path,
    mosaic: FieldImage,
    windows: Mapping[CheckWindow, Labels | None],
    names: Sequence[str],
    simplify: bool,
) -> None:
    if file.suffix.lower() != ".gpkg":
        raise UserError(f"data.windows: {file} is no GeoPackage. Give a name that ends in .gpkg.")
    require_closed(file)
    with open_raster(mosaic.path) as raster:
        crs, transform = raster.dataset.crs, raster.dataset.transform
    boxes = np.array([window.outline or window_box(window.window) for window in windows], object)
    window_columns = {
        NUMBER: as_column([window.number for window in windows], np.int64),
        CHECKED: as_column([window.checked for window in windows], bool),
        DRAFTED: as_column([window.drafted for window in windows], bool),
        MOSAIC: as_column([path_from(file.parent, mosaic.path)] * len(windows), object),
    }
    traced = [
        (polygon, names[label], _source(window))
        for window, labels in windows.items()
        if labels is not None
        for polygon, label in _trace(labels, window, simplify)
    ]
    polygons, classes, sources = (np.array([row[i] for row in traced], object) for i in range(3))
    label_columns = {"class": as_column(classes, object), _SOURCE: as_column(sources, object)}
    new = [(boxes, window_columns), (polygons, label_columns)]
    layers = {}
    old_layers = find_layers(file) if file.exists() else None
    replaced = shapely.union_all(apply_affine(transform, shapely.buffer(boxes, 1e-3)))
    for place, (shapes, columns) in enumerate(new):
        features = Features(apply_affine(transform, shapes), columns)
        if old_layers:
            table = read_layer(old_layers[place])
            old = Features(reproject(table.shapes, table.crs, crs), _as_columns(table.columns))
            features = _joined(_without(old, replaced, cut=place == 1), features)
        layers[old_layers[place].name if old_layers else WINDOW_LAYERS[place]] = features
    with publishing_path(file) as staged:
        write_layers(staged, layers, crs)


def require_closed(file: Path) -> None:
    """Raise `UserError` if a GIS has a GeoPackage open for editing, and could lose its changes."""
    if file.with_name(f"{file.name}-wal").exists():
        raise UserError(
            f"{file} is being edited in another program, such as QGIS. Save it there, and remove "
            "its layers from the project."
        )


def _trace(
    labels: Labels, window: CheckWindow, simplify: bool
) -> list[tuple[shapely.Geometry, int]]:
    """Return the regions of all classes but the background, in the orthomosaic's pixels."""
    corner = window_transform(window.window)
    traced = rasterio.features.shapes(labels, labels != 0, transform=corner)
    regions = [(shapely.geometry.shape(shape), int(label)) for shape, label in traced]
    if not simplify:
        return regions
    return [(r.simplify(TOLERANCE), label) for r, label in regions if r.area >= SMALLEST_AREA]


def _as_columns(columns: Mapping[str, np.ndarray]) -> Columns:
    return {name: as_column(values, values.dtype) for name, values in columns.items()}


def _without(features: Features, area: shapely.Geometry, cut: bool) -> Features:
    """Return the features that do not lie within an area. With `cut`, those across it are cut."""
    kept = ~shapely.within(features.shapes, area) & ~shapely.is_missing(features.shapes)
    shapes: Shapes = features.shapes[kept]
    if cut:
        across = shapely.relate_pattern(shapes, area, "2********")
        shapes[across] = shapely.difference(shapely.make_valid(shapes[across]), area)
    return Features(shapes, {name: column[kept] for name, column in features.columns.items()})


def _joined(old: Features, new: Features) -> Features:
    """Return both sets of features, with empty cells where one lacks a column of the other's."""
    columns = stack_columns([old.columns, new.columns])
    return Features(np.concatenate([old.shapes, new.shapes]), columns)
