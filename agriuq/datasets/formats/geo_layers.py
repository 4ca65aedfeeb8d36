"""Finding the files of a `geo` dataset, and the class of each polygon in its layers."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import shapely
from numpy.typing import NDArray

from agriuq.config.projects import is_project
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import layout_error, named_path
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.instances import Points
from agriuq.errors import UserError, abbreviate, suggest
from agriuq.geo.grid import apply_affine, reproject
from agriuq.geo.images import list_files, list_images, open_raster
from agriuq.geo.vector_reading import (
    VECTOR_SUFFIXES,
    PolygonFeatures,
    VectorLayer,
    list_layers,
    read_layer,
    read_polygons,
)

LAYOUT = """\
  MOSAIC.tif
  LABELS.gpkg      (or .shp, .geojson) polygons, with a column that names their class
  [outline.gpkg]   the area that was labelled"""
WINDOW_LAYERS = "check_windows", "window_labels"
"""The names that `agriuq windows` gives to the layers of the check windows and of their labels."""
COUNTED_AREAS = "counted_areas"
"""The layer, in a file of points, of the polygons in which every plant has its point."""
_OUTLINES = {"outline", "aoi", "roi", "area", "boundary", "extent"}
_COLUMNS = ("class", "class_name", "classname", "label", "category", "species", "type", "name")
_LAND = {
    "plot",
    "plots",
    "field",
    "fields",
    "parcel",
    "parcels",
    "trial",
    "grid",
    "blocks",
    "zones",
}
"""Words in the name of a layer that divides the land, and so is no class."""
_MOST_CLASSES_UNASKED = 10
"""The number of values above which a column of mostly different ones is not taken for classes."""


@dataclass(frozen=True)
class GeoFiles:
    """The orthomosaic and the vector layers that make up a `geo` dataset."""

    orthomosaic: Path
    labels: Sequence[VectorLayer]
    outline: VectorLayer | None
    """The layer that bounds the labelled area, if there is one."""
    unused: Sequence[VectorLayer]
    """The other layers in the root."""


def find_files(root: Path, config: DataConfig) -> GeoFiles:
    """Find the orthomosaic, the label layers and any outline, by the config or by their names."""
    layers = layers_in(list_files(root, VECTOR_SUFFIXES))
    outlines = [_named_layer(root, "outline", config.outline, layers)] if config.outline else []
    points = [find_point_layer(root, config)] if config.points else []
    rest = [layer for layer in layers if layer not in (*outlines, *points)]
    orthomosaic = find_orthomosaic(root, config)
    if config.label_places:
        named = (_named_layer(root, "labels", name, layers) for name in config.label_places)
        labels = list(dict.fromkeys(named))
    elif config.has_only_points:
        labels = []
    else:
        labels = [layer for layer in rest if not _is_outline(layer)]
        if not points:
            labels = labels or rest
        elif not config.strokes:
            labels = [
                each for each in labels if not name_words(each) & _LAND and _has_polygons(each)
            ]
        if len(labels) > 1 and not _is_one_for_each_class(labels, orthomosaic):
            _require_at_most_one(root, "labels", labels)
    if not (labels or points):
        raise layout_error(root, LAYOUT, "there is no layer of labels")
    rest = [layer for layer in rest if layer not in labels]
    outlines = outlines or [layer for layer in rest if _is_outline(layer)]
    _require_at_most_one(root, "outline", outlines)
    return GeoFiles(
        orthomosaic=orthomosaic,
        labels=labels,
        outline=outlines[0] if outlines else None,
        unused=[layer for layer in rest if layer not in outlines],
    )


def find_orthomosaic(root: Path, config: DataConfig) -> Path:
    """Return the raster that `data.images` names, or else the only one in the root."""
    rasters = [named_path(root, config.images, "images")] if config.images else list_images(root)
    if not rasters:
        raise layout_error(root, LAYOUT, "there is no orthomosaic")
    if len(rasters) > 1:
        raise UserError(
            f"{root} holds several rasters: {abbreviate(path.name for path in rasters)}. "
            "Set data.images to the orthomosaic that was labelled."
        )
    return rasters[0]


def find_label_layers(root: Path, config: DataConfig) -> Sequence[VectorLayer]:
    """Return the layers of strokes. Where the config names their files, no other file is opened.

    A labelling project's files may hold more, such as a layer of notes, beside their own layers.
    """
    if not config.label_places:
        return find_files(root, config).labels
    if is_project(config.model_dump()):
        return [_own_layer(root, name) for name in config.label_places]
    return list(dict.fromkeys(_named_layer(root, "labels", n) for n in config.label_places))


def _own_layer(root: Path, name: str) -> VectorLayer:
    """Return the layer that is named after a file, or else its only one."""
    file = named_path(root, name, "labels")
    named = (layer for layer in list_layers(file) if layer.name == file.stem)
    return next(named, None) or _named_layer(root, "labels", name)


def find_outline(root: Path, config: DataConfig) -> VectorLayer | None:
    """Return the layer that `data.outline` names, if that is set."""
    return _named_layer(root, "outline", config.outline) if config.outline else None


def find_point_layer(root: Path, config: DataConfig) -> VectorLayer:
    """Return the layer that `data.points` names."""
    assert config.points
    if Path(config.points).suffix.lower() == ".csv" or (root / config.points).is_dir():
        is_layer = config.points in (
            each.name for each in layers_in(list_files(root, VECTOR_SUFFIXES))
        )
        if not is_layer:
            raise UserError(
                f"data.points: {root / config.points} is no layer, which an orthomosaic needs. "
                "Save the points from a GIS as a GeoPackage, and name that."
            )
    return _named_layer(root, "points", config.points)


def layers_in(files: Iterable[Path]) -> list[VectorLayer]:
    """List the layers of vector files, without check windows, their labels and counted areas."""
    layers = (layer for file in files for layer in list_layers(file))
    return [layer for layer in layers if layer.name not in (*WINDOW_LAYERS, COUNTED_AREAS)]


def _named_layer(
    root: Path, key: str, name: str, layers: Sequence[VectorLayer] | None = None
) -> VectorLayer:
    """Return the layer that a name in `data.<key>` means: one of the root's `layers`, or a file."""
    if layers is None:
        is_file = Path(name).suffix.lower() in VECTOR_SUFFIXES
        layers = [] if is_file else layers_in(list_files(root, VECTOR_SUFFIXES))
    matches = [each for each in layers if name.lower() in (each.name.lower(), str(each).lower())]
    if not matches:
        in_file = list_layers(named_path(root, name, key))
        in_file = [each for each in in_file if each.name != COUNTED_AREAS] or in_file
        if key == "points":
            in_file = [each for each in in_file if not _has_polygons(each)] or in_file
        matches = [each for each in in_file if _is_outline(each) == (key == "outline")] or in_file
    if not matches:
        raise layout_error(root, LAYOUT, f"there is no layer of {key}")
    _require_at_most_one(root, key, matches)
    return matches[0]


def _require_at_most_one(root: Path, key: str, candidates: Sequence[VectorLayer]) -> None:
    if len(candidates) > 1:
        several = ", or to a list of all that hold classes" if key == "labels" else ""
        raise UserError(
            f"{root} has several layers that could be the {key}: {abbreviate(candidates, 8)}. "
            f"Set data.{key} to the name of the right file or layer{several}."
        )


def name_words(layer: VectorLayer) -> set[str]:
    """Return the words of a layer's name, in lower case."""
    return set(re.findall("[a-z]+", layer.name.lower()))


def _has_polygons(layer: VectorLayer) -> bool:
    return bool((shapely.get_dimensions(read_layer(layer).shapes) == 2).any())


def _is_outline(layer: VectorLayer) -> bool:
    """Tell whether a layer's name has a word such as `outline` or `aoi`."""
    return bool(_OUTLINES & name_words(layer))


def _as_one_class(layer: VectorLayer, raster: Any) -> PolygonFeatures | None:
    """Return a layer's polygons if they could all be of one class, which the layer is named for."""
    if name_words(layer) & (_OUTLINES | _LAND):
        return None
    with suppress(UserError):
        features = read_polygons(layer, raster)
        return None if usual_column(features.columns) else features
    return None


def _is_one_for_each_class(layers: Sequence[VectorLayer], orthomosaic: Path) -> bool:
    """Tell whether each layer could be a class, and none lies on another as a copy or plots do."""
    with open_raster(orthomosaic) as raster:
        read = [_as_one_class(layer, raster.dataset) for layer in layers]
    polygons = [features.polygons for features in read if features]
    if len(polygons) < len(layers):
        return False
    for one, other in permutations(polygons, 2):
        covered = shapely.STRtree(other).query(shapely.centroid(one), predicate="intersects")[0]
        if len(set(covered)) > len(one) / 2:
            return False
    return True


def unused_layer_notes(files: GeoFiles, names: Sequence[str], raster: Any) -> list[str]:
    """Return a note on layers that look like further classes, where layers name the classes."""
    if not set(names) <= {layer.name for layer in files.labels}:
        return []
    unused = [layer for layer in files.unused if _as_one_class(layer, raster)]
    if not unused:
        return []
    both = ", ".join(layer.name for layer in (*files.labels, *unused))
    return [
        f"{abbreviate(unused, 3)} is not read, so any plants drawn there count as background. "
        f"To make each layer a class, set data.labels to [{both}]."
    ]


def class_names(
    features: PolygonFeatures, layer: VectorLayer, config: DataConfig, is_one_of_several: bool
) -> tuple[list[str], list[str]]:
    """Return each polygon's class name, which is the layer's if no column gives one, and notes."""
    column = class_column(features, layer, config, is_one_of_several)
    names = (
        column_texts(features.columns[column]) if column else [layer.name] * len(features.polygons)
    )
    if empty := names.count(""):
        raise UserError(
            f"{layer}: {empty} polygons have nothing in the column {column}. "
            "Give them a class, or set data.column to another."
        )
    if config.column:
        return names, []
    distinct = len(set(names))
    if not config.classes and distinct > max(_MOST_CLASSES_UNASKED, 0.75 * len(names)):
        raise UserError(
            f"{layer}: the column {column} has {distinct} values for {len(names)} polygons, so it "
            f"may not be their class. Set data.column to the one with the class, of "
            f"{abbreviate(features.columns, 10)}. If there is none, add one called class."
        )
    if column or is_one_of_several:
        return names, []
    return names, _repeated_id_notes(features, layer, config)


def class_column(
    features: PolygonFeatures, layer: VectorLayer, config: DataConfig, is_one_of_several: bool
) -> str | None:
    """Return the column with a layer's classes, if it has one.

    In one of several layers, only `data.column` or a column with a usual name counts.
    """
    if config.column:
        return _asked_column(features, layer, config.column)
    usual = usual_column(features.columns)
    return usual if usual or is_one_of_several else _only_column(features, layer)


def read_points(layer: VectorLayer, column: str | None, raster: Any) -> list[tuple[Points, str]]:
    """Return a layer's features that are points, in a raster's pixels and with their class name."""
    table = read_layer(layer)
    kept = shapely.get_dimensions(table.shapes) == 0
    placed = apply_affine(~raster.transform, reproject(table.shapes[kept], table.crs, raster.crs))
    names = column_texts(table.columns[column][kept]) if column else [layer.name] * len(placed)
    return list(zip(map(shapely.get_coordinates, placed), names, strict=True))


def _repeated_id_notes(
    features: PolygonFeatures, layer: VectorLayer, config: DataConfig
) -> list[str]:
    """Ask whether ids that repeat are classes, or only note it if the config lists the classes."""
    for column in features.columns:
        ids = [text for text in column_texts(features.columns[column]) if text]
        if 2 <= len(set(ids)) < 0.75 * len(ids):
            doubt = (
                f"{layer}: the column {column} repeats the values {abbreviate(sorted(set(ids)))}. "
                f"If those are classes, set data.column to {column}."
            )
            if config.classes:
                return [f"{doubt} All polygons now count as the one class {layer.name}."]
            raise UserError(
                f"{doubt} If all are of one class, set data.classes to [background, {layer.name}]."
            )
    return []


def _asked_column(features: PolygonFeatures, layer: VectorLayer, asked: str) -> str:
    columns = {normalise_name(name): name for name in features.columns}
    if normalise_name(asked) not in columns:
        raise UserError(f"data.column: {layer} has no column {asked}. {suggest(asked, columns)}")
    return columns[normalise_name(asked)]


def has_class_column(layer: VectorLayer) -> bool:
    """Tell whether a layer has a column that can only be meant for a class, such as `class`."""
    columns = map(normalise_name, read_layer(layer, max_features=1).columns)
    return bool(set(columns) & (set(_COLUMNS) - {"type", "name"}))


def usual_column(columns: Iterable[str]) -> str | None:
    """Return the column with a usual name for the class, such as `class`, if there is one."""
    spelt = {normalise_name(name): name for name in columns}
    return next((spelt[name] for name in _COLUMNS if name in spelt), None)


def _only_column(features: PolygonFeatures, layer: VectorLayer) -> str | None:
    """Return the only text column, or else the only column, or None if there are only ids."""
    rest = [name for name in features.columns if normalise_name(name) not in ("id", "fid")]
    candidates = [name for name in rest if features.columns[name].dtype == object] or rest
    if len(candidates) > 1:
        raise UserError(
            f"{layer} has the columns {abbreviate(rest, 10)}. "
            "Set data.column to the one with the class."
        )
    return candidates[0] if candidates else None


def column_texts(column: NDArray[Any]) -> list[str]:
    """Return a column's values as text, which is "" for an empty cell."""
    texts = map(_cell_text, column.tolist())
    return ["" if text.strip() in ("", "nan") else text for text in texts]


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        # Seven digits are all that a float32 column holds of a fraction.
        return str(int(value)) if value.is_integer() else f"{value:.7g}"
    return "" if value is None else str(value)
