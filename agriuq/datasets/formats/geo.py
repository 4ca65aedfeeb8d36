"""The `geo` format: an orthomosaic with polygons from a GIS, cut into separate blocks."""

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
_MIN_BLOCKS = 25
_SMALLEST_BLOCK, _LARGEST_BLOCK = 32, 512


@dataclass(frozen=True)
class GeoFiles:
    """The orthomosaic and the vector layers that make up a `geo` dataset."""

    orthomosaic: Path
    labels: VectorLayer
    outline: VectorLayer | None
    """The layer that bounds the labelled area, if there is one."""


def read(root: Path, config: DataConfig) -> Dataset:
    """List the blocks of an orthomosaic that touch its labelled area, as unsplit samples."""
    files = find_files(root, config)
    notes = []
    with open_raster(files.orthomosaic) as raster:
        if raster.georeference and "transform" not in raster.georeference:
            raise UserError(
                f"{files.orthomosaic} is placed by control points only. Warp it to a CRS."
            )
        features = read_polygons(files.labels, raster.dataset)
        outline = read_polygons(files.outline, raster.dataset).polygons if files.outline else None
        whole = raster.whole
    names = _class_names(features, files.labels, config)
    if features.others:
        notes.append(f"{files.labels} has {features.others} points or lines, which are left out.")
    if outline is None and config.undrawn == "auto" and any(map(is_background, set(names))):
        config = config.model_copy(update={"undrawn": "ignore"})
        notes.append("The ground is drawn and there is no outline, so only what is drawn counts.")
    elif outline is None and config.undrawn != "ignore":
        notes.append(
            "There is no outline, so in each block with a polygon, all that is not drawn counts as "
            "background. If plants there are not drawn, draw the labelled area as data.outline."
        )
    order = sorted(sorted(set(names)), key=normalise_name)
    mapping = map_classes(order, config, files.labels.file)
    labels = np.array([mapping.labels[name] for name in names])
    area = None if outline is None else shapely.STRtree(outline)
    rasteriser = _Rasteriser(shapely.STRtree(features.polygons), labels, mapping.undrawn, area)
    side, windows = _choose_blocks(
        whole, rasteriser.polygons if area is None else area, config.block
    )
    samples = [
        Sample(
            name=f"{files.orthomosaic.name} x{window.left} y{window.top}",
            image=files.orthomosaic,
            read_labels=partial(rasteriser.paint, window),
            label_file=files.labels.file,
            window=window,
        )
        for window in windows
    ]
    return Dataset(
        classes=mapping.classes,
        splits={UNSPLIT: samples},
        problems=mapping.problems,
        notes=notes,
        block=side,
    )


def find_files(root: Path, config: DataConfig) -> GeoFiles:
    """Find the orthomosaic, the label layer and any outline, by the config or by their names."""
    layers = [layer for file in list_files(root, VECTOR_SUFFIXES) for layer in list_layers(file)]

    def choose(key: str, named: str | None, candidates: list[VectorLayer]) -> VectorLayer | None:
        """Return the layer that `data.<key>` names, or else the only candidate, if any."""
        if named:
            matches = [
                layer
                for layer in layers
                if named.lower() in (layer.name.lower(), str(layer).lower())
            ]
            if not matches:
                matches = list_layers(named_path(root, named, key))
                matches = [
                    layer for layer in matches if _is_outline(layer) == (key == "outline")
                ] or matches
            candidates = matches
        if len(candidates) > 1:
            raise UserError(
                f"{root} has several layers that could be the {key}: {abbreviate(candidates, 8)}. "
                f"Set data.{key} to the name of the right file or layer."
            )
        return candidates[0] if candidates else None

    outline = choose("outline", config.outline, [])
    rest = [layer for layer in layers if layer != outline]
    not_outlines = [layer for layer in rest if not _is_outline(layer)]
    labels = choose("labels", config.labels, not_outlines or rest)
    if not outline:
        outlines = [layer for layer in rest if _is_outline(layer) and layer != labels]
        outline = choose("outline", None, outlines)
    rasters = [named_path(root, config.images, "images")] if config.images else list_images(root)
    if not labels or not rasters:
        missing = "layer of labels" if rasters else "orthomosaic"
        raise layout_error(root, LAYOUT, f"there is no {missing}")
    if len(rasters) > 1:
        raise UserError(
            f"{root} holds several rasters: {abbreviate(path.name for path in rasters)}. "
            "Set data.images to the orthomosaic that was labelled."
        )
    return GeoFiles(rasters[0], labels, outline)


def _is_outline(layer: VectorLayer) -> bool:
    """Tell whether a layer's name has a word such as `outline` or `aoi`."""
    return bool(_OUTLINES & set(re.findall("[a-z]+", layer.name.lower())))


def choose_column(features: PolygonFeatures, layer: VectorLayer, asked: str | None) -> str | None:
    """Return the attribute column that holds the class, or None if there are only ids.

    It is the column `asked` for, or else one with a usual name such as `class`, or else the only
    text column, or else the only column.
    """
    columns = {normalise_name(name): name for name in features.columns}
    if asked:
        if normalise_name(asked) not in columns:
            raise UserError(
                f"data.column: {layer} has no column {asked}. {suggest(asked, columns)}"
            )
        return columns[normalise_name(asked)]
    if usual := next((columns[name] for name in _COLUMNS if name in columns), None):
        return usual
    rest = [name for key, name in columns.items() if key not in ("id", "fid")]
    text_columns = [name for name in rest if features.columns[name].dtype == object]
    if rest and len(text_columns) != 1 and len(rest) != 1:
        raise UserError(
            f"{layer} has the columns {abbreviate(rest, 10)}. "
            "Set data.column to the one with the class."
        )
    if text_columns:
        return text_columns[0]
    return rest[0] if rest else None


def _class_names(features: PolygonFeatures, layer: VectorLayer, config: DataConfig) -> list[str]:
    """Return each polygon's class name, which is the layer's name if no column gives one."""
    column = choose_column(features, layer, config.column)
    if not column:
        return [layer.name] * len(features.polygons)
    names = [_cell_text(value) for value in features.columns[column].tolist()]
    if empty := sum(name.strip() in ("", "nan") for name in names):
        raise UserError(
            f"{layer}: {empty} polygons have nothing in the column {column}. "
            "Give them a class, or set data.column to another."
        )
    return names


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else str(value)


@dataclass(frozen=True, eq=False)
class _Rasteriser:
    """The labelled polygons in pixel coordinates, indexed for rasterising block by block."""

    polygons: shapely.STRtree
    labels: NDArray[Any]
    undrawn: int
    outline: shapely.STRtree | None

    def paint(self, window: Window) -> Labels:
        """Return a window's labels `(height, width)`, ignored outside the outline.

        Features have no order, so smaller polygons cover larger ones: a weed within a crop row
        stays.
        """
        burn = partial(
            rasterize,
            out_shape=window.shape,
            transform=Affine.translation(window.left, window.top),
            dtype="uint8",
        )
        indices = np.sort(self.polygons.query(_box(window)))
        areas = shapely.area(self.polygons.geometries[indices])
        largest_first = indices[np.argsort(-areas, kind="stable")]
        polygons = self.polygons.geometries[largest_first]
        shapes = list(zip(polygons, self.labels[largest_first].tolist(), strict=True))
        labels: Labels = np.full(window.shape, self.undrawn, np.uint8)
        if shapes:
            burn(shapes, out=labels)
        if self.outline is not None:
            outlines = self.outline.geometries[self.outline.query(_box(window))]
            labels[burn(outlines) == 0] = IGNORE
        return labels


def _box(window: Window) -> Any:
    return shapely.box(window.left, window.top, window.right, window.bottom)


def _choose_blocks(
    whole: Window, area: shapely.STRtree, side: int | None
) -> tuple[int, list[Window]]:
    """Return the block side, and the blocks that touch the labelled area.

    Unless `side` is given, it shrinks until there are enough blocks to split.
    """
    if side:
        return side, _block_grid(whole, area, side)
    side = _LARGEST_BLOCK
    windows = _block_grid(whole, area, side)
    while len(windows) < _MIN_BLOCKS and side > _SMALLEST_BLOCK:
        side = max(_SMALLEST_BLOCK, side * 7 // 8)
        windows = _block_grid(whole, area, side)
    return side, windows


def _block_grid(whole: Window, area: shapely.STRtree, side: int) -> list[Window]:
    """Return the blocks of about `side` pixels that touch the labelled area.

    An unused strip lies between any two blocks, to limit data leakage between splits.
    """
    gap = math.ceil(side / 16)

    def spans(length: int, low: float, high: float) -> list[tuple[int, int]]:
        count = max(1, round(length / (side + gap)))
        edges = np.linspace(0, length + gap, count + 1).astype(int)
        return [(a, b - gap) for a, b in pairwise(edges.tolist()) if b > low and a < high]

    left, top, right, bottom = shapely.total_bounds(area.geometries)
    cells = product(spans(whole.bottom, top, bottom), spans(whole.right, left, right))
    windows = [Window(rows[0], columns[0], rows[1], columns[1]) for rows, columns in cells]
    # Each box spans its block's pixel centres, so that touching only the border does not count.
    centres = [
        shapely.box(w.left + 0.5, w.top + 0.5, w.right - 0.5, w.bottom - 0.5) for w in windows
    ]
    touched = area.query(np.array(centres, object), predicate="intersects")[0]
    return [windows[index] for index in np.unique(touched)]
