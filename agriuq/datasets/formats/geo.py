"""A mosaic with polygons drawn on it in a GIS, cut into blocks that do not touch."""

import math
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.features import rasterize

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, Labels, Sample, layout_error, named_path
from agriuq.datasets.formats.class_names import is_background, map_classes, normalise_name
from agriuq.errors import UserError, abbreviate, suggest
from agriuq.geo.images import list_files, list_images, open_raster
from agriuq.geo.vector_reading import (
    VECTOR_SUFFIXES,
    PolygonFeatures,
    VectorLayer,
    list_layers,
    read_polygons,
)
from agriuq.geo.windows import Window

LAYOUT = """\
  MOSAIC.tif
  LABELS.gpkg      (or .shp, .geojson) polygons, with a column that names their class
  [outline.gpkg]   the area that was labelled"""
_OUTLINES = {"outline", "aoi", "roi", "area", "boundary", "extent"}
_COLUMNS = ("class", "class_name", "classname", "label", "category", "species", "type", "name")
_MIN_BLOCKS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 25, 32, 512


@dataclass(frozen=True)
class GeoFiles:
    mosaic: Path
    labels: VectorLayer
    outline: VectorLayer | None


def read(root: Path, config: DataConfig) -> Dataset:
    files, notes = find_files(root, config), []
    with open_raster(files.mosaic) as mosaic:
        if mosaic.georeference and "transform" not in mosaic.georeference:
            raise UserError(f"{files.mosaic} is placed by control points only. Warp it to a CRS.")
        drawn = read_polygons(files.labels, mosaic.dataset)
        outline = files.outline and read_polygons(files.outline, mosaic.dataset).polygons
        whole = mosaic.whole
    names = _class_names(drawn, files.labels, config)
    if drawn.others:
        notes.append(f"{files.labels} has {drawn.others} points or lines, which are left out.")
    if outline is None and config.undrawn == "auto" and any(map(is_background, set(names))):
        config = config.model_copy(update={"undrawn": "ignore"})
        notes.append("The ground is drawn and there is no outline, so only what is drawn counts.")
    elif outline is None and config.undrawn != "ignore":
        notes.append(
            "There is no outline, so in each block with a polygon, all that is not drawn counts as "
            "background. If plants there are not drawn, draw the labelled area as data.outline."
        )
    order = sorted(sorted(set(names)), key=normalise_name)
    legend = map_classes(order, config, files.labels.file)
    labels = np.array([legend.labels[name] for name in names])
    area = None if outline is None else shapely.STRtree(outline)
    canvas = _Canvas(shapely.STRtree(drawn.polygons), labels, legend.undrawn, area)
    side, windows = _blocks(whole, canvas.polygons if area is None else area, config.block)
    samples = [
        Sample(
            f"{files.mosaic.name} x{window.left} y{window.top}",
            files.mosaic,
            partial(canvas.paint, window),
            files.labels.file,
            window=window,
        )
        for window in windows
    ]
    return Dataset(legend.classes, {UNSPLIT: samples}, (), legend.problems, notes, side)


def find_files(root: Path, config: DataConfig) -> GeoFiles:
    layers = [layer for file in list_files(root, VECTOR_SUFFIXES) for layer in list_layers(file)]

    def choose(key: str, named: str | None, usual: list[VectorLayer]) -> VectorLayer | None:
        if named:
            found = [x for x in layers if named.lower() in (x.name.lower(), str(x).lower())]
            if not found:
                found = list_layers(named_path(root, named, key))
                found = [x for x in found if _is_outline(x) == (key == "outline")] or found
            usual = found
        if len(usual) > 1:
            raise UserError(
                f"{root} has several layers that could be the {key}: {abbreviate(usual, 8)}. "
                f"Set data.{key} to the name of the right file or layer."
            )
        return usual[0] if usual else None

    outline = choose("outline", config.outline, [])
    rest = [layer for layer in layers if layer != outline]
    labels = choose("labels", config.labels, [x for x in rest if not _is_outline(x)] or rest)
    outline = outline or choose(
        "outline", None, [x for x in rest if _is_outline(x) and x != labels]
    )
    mosaics = [named_path(root, config.images, "images")] if config.images else list_images(root)
    if not labels or not mosaics:
        raise layout_error(
            root, LAYOUT, f"there is no {'layer of labels' if mosaics else 'mosaic'}"
        )
    if len(mosaics) > 1:
        raise UserError(
            f"{root} holds several rasters: {abbreviate(path.name for path in mosaics)}. "
            "Set data.images to the mosaic that was labelled."
        )
    return GeoFiles(mosaics[0], labels, outline)


def _is_outline(layer: VectorLayer) -> bool:
    return bool(_OUTLINES & set(re.findall("[a-z]+", layer.name.lower())))


def choose_column(drawn: PolygonFeatures, layer: VectorLayer, asked: str | None) -> str | None:
    """None where nothing tells the polygons apart."""
    columns = {normalise_name(name): name for name in drawn.columns}
    if asked:
        if normalise_name(asked) not in columns:
            raise UserError(
                f"data.column: {layer} has no column {asked}. {suggest(asked, columns)}"
            )
        return columns[normalise_name(asked)]
    if usual := next((columns[name] for name in _COLUMNS if name in columns), None):
        return usual
    rest = [name for key, name in columns.items() if key not in ("id", "fid")]
    texts = [name for name in rest if drawn.columns[name].dtype == object]
    if rest and len(texts) != 1 and len(rest) != 1:
        raise UserError(
            f"{layer} has the columns {abbreviate(rest, 10)}. Set data.column to the one with the class."
        )
    return texts[0] if texts else rest[0] if rest else None


def _class_names(drawn: PolygonFeatures, layer: VectorLayer, config: DataConfig) -> list[str]:
    if not (column := choose_column(drawn, layer, config.column)):
        return [layer.name] * len(drawn.polygons)
    values = drawn.columns[column].tolist()
    names = [f"{v:g}" if isinstance(v, float) else "" if v is None else str(v) for v in values]
    if empty := sum(name.strip() in ("", "nan") for name in names):
        raise UserError(
            f"{layer}: {empty} polygons have nothing in the column {column}. "
            "Give them a class, or set data.column to another."
        )
    return names


@dataclass(frozen=True, eq=False)
class _Canvas:
    polygons: shapely.STRtree
    labels: NDArray[Any]
    undrawn: int
    outline: shapely.STRtree | None

    def paint(self, window: Window) -> Labels:
        """Features have no order, so smaller ones cover larger: a weed within a row stays."""
        burn = partial(
            rasterize,
            out_shape=window.shape,
            transform=Affine.translation(window.left, window.top),
            dtype="uint8",
        )
        found = np.sort(self.polygons.query(_box(window)))
        found = found[np.argsort(-shapely.area(self.polygons.geometries[found]), kind="stable")]
        shapes = list(
            zip(self.polygons.geometries[found], self.labels[found].tolist(), strict=True)
        )
        labels: Labels = np.full(window.shape, self.undrawn, np.uint8)
        if shapes:
            burn(shapes, out=labels)
        if self.outline is not None:
            labels[burn(self.outline.geometries[self.outline.query(_box(window))]) == 0] = IGNORE
        return labels


def _box(window: Window) -> Any:
    return shapely.box(window.left, window.top, window.right, window.bottom)


def _blocks(whole: Window, area: shapely.STRtree, side: int | None) -> tuple[int, list[Window]]:
    """Those that touch the labelled area. Unless it is given, the side shrinks to make enough."""
    if side:
        return side, _grid(whole, area, side)
    side = _LARGEST_BLOCK
    while len(windows := _grid(whole, area, side)) < _MIN_BLOCKS and side > _SMALLEST_BLOCK:
        side = max(_SMALLEST_BLOCK, side * 7 // 8)
    return side, windows


def _grid(whole: Window, area: shapely.STRtree, side: int) -> list[Window]:
    """Between any two lies a strip that no split uses."""
    gap = math.ceil(side / 16)

    def spans(length: int, low: float, high: float) -> list[tuple[int, int]]:
        edges = np.linspace(0, length + gap, max(1, round(length / (side + gap))) + 1).astype(int)
        return [(a, b - gap) for a, b in pairwise(edges.tolist()) if b > low and a < high]

    left, top, right, bottom = shapely.total_bounds(area.geometries)
    cells = product(spans(whole.bottom, top, bottom), spans(whole.right, left, right))
    windows = [Window(rows[0], columns[0], rows[1], columns[1]) for rows, columns in cells]
    centres = [
        shapely.box(w.left + 0.5, w.top + 0.5, w.right - 0.5, w.bottom - 0.5) for w in windows
    ]
    touched = area.query(np.array(centres, object), predicate="intersects")[0]
    return [windows[index] for index in np.unique(touched)]
