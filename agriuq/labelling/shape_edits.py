"""Planning edits of shapes: those in a GeoPackage's layer, and those in a labelme file.

The other columns and keys of a shape are left as they are.
"""

import base64
import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from PIL import Image

from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.formats.geo_layers import usual_column
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.labelme import is_labelme
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.field.scout.drafts import labelme_content
from agriuq.files import path_from, publishing_path
from agriuq.geo.geopackage import GeoPackage, Row, open_geopackage
from agriuq.geo.grid import apply_affine, reproject
from agriuq.geo.images import open_raster
from agriuq.geo.vector_reading import VectorLayer, read_layer
from agriuq.geo.vector_writing import Features, as_column, write_layers
from agriuq.labelling.edits import Edit, FeatureChange, TextChange, changed_meanwhile

CLASS = "class"
Entry = dict[str, Any]
"""One of a labelme file's shapes."""


@dataclass(frozen=True)
class Relabelling:
    """What becomes of the labels of one class. None stands for deleting them."""

    is_chosen: Callable[[str], bool]
    """Whether a name in a file means that class."""
    shapes: str | None
    """The new class of its strokes and outlines."""
    dots: str | None

    @classmethod
    def to(cls, is_chosen: Callable[[str], bool], name: str) -> "Relabelling":
        """Return the relabelling that gives all of them one name."""
        return cls(is_chosen, name, name)


class LayerChanges:
    """A collector of changes to one layer's features, whose geometries are given in pixels."""

    def __init__(
        self,
        package: GeoPackage,
        layer: str,
        place: Callable[[shapely.Geometry], Any],
        class_column: str | None,
    ) -> None:
        self.table = package.table(layer)
        self.class_column = class_column or usual_column(self.table.types) or CLASS
        self.changes: list[FeatureChange] = []
        self._package, self._place = package, place
        self._next_id = package.next_id(self.table)

    def attributes(self, fid: int) -> Row:
        """Return a feature's values in all attribute columns."""
        row = self._row(fid)
        return {column: row[column] for column in self.table.types}

    def insert(self, shape: shapely.Geometry, attributes: Row) -> None:
        """Add a feature."""
        for part in self.table.split(shape):
            self._add(self._next_id, None, self._with_shape(attributes, part))
            self._next_id += 1

    def update(self, fid: int, attributes: Row, shape: shapely.Geometry | None = None) -> None:
        """Give a feature those values and, unless it is None, that geometry."""
        old, new = self._row(fid), self._with_shape(attributes, None)
        if shape is not None:
            first, *others = self.table.split(shape)
            for part in others:
                self.insert(part, {**self.attributes(fid), **new})
            new = self._with_shape(attributes, first)
        new = {column: value for column, value in new.items() if old.get(column) != value}
        if new:
            self._add(fid, {column: old.get(column) for column in new}, new)

    def delete(self, fid: int) -> None:
        """Remove a feature."""
        self._add(fid, self._row(fid), None)

    def values(self, column: str) -> dict[int, Any]:
        """Return each feature's value in a column by its id, or nothing if there is no such one."""
        column = self._spelt(column)
        return self._package.values(self.table, column) if column in self.table.types else {}

    def relabel(self, is_chosen: Callable[[str], bool], name: str | None) -> None:
        """Give `name` to each feature whose class `is_chosen` accepts, or with None delete it."""
        for fid, value in self.values(self.class_column).items():
            if not is_chosen(str(value)):
                continue
            if name is None:
                self.delete(fid)
            else:
                self.update(fid, {self.class_column: name})

    def _spelt(self, column: str) -> str:
        """Return a column's name as the layer spells it."""
        own = (c for c in self.table.types if normalise_name(c) == normalise_name(column))
        return column if column in self.table.types else next(own, column)

    def _row(self, fid: int) -> Row:
        row = self._package.row(self.table, fid)
        if row is None:
            raise changed_meanwhile(self._package.path)
        return row

    def _with_shape(self, attributes: Row, shape: shapely.Geometry | None) -> Row:
        """Return the values under the layer's own spelling of their columns, with a geometry."""
        row = {self._spelt(column): value for column, value in attributes.items()}
        if shape is not None:
            row[self.table.geometry_column] = self.table.encode(self._place(shape))
        return row

    def _add(self, fid: int, before: Row | None, after: Row | None) -> None:
        self.changes.append(FeatureChange(self._package.path, self.table.name, fid, before, after))


@contextmanager
def changing_layer(
    layer: VectorLayer, mosaic: FieldImage, class_column: str | None = None
) -> Iterator[LayerChanges]:
    """Yield a collector of changes to a layer. Nothing is written."""
    layer_crs = read_layer(layer, max_features=1).crs
    with open_raster(mosaic.path) as raster:
        crs, transform = raster.dataset.crs, raster.dataset.transform

    def place(shape: shapely.Geometry) -> Any:
        return reproject(apply_affine(transform, np.array([shape])), crs, layer_crs)[0]

    with open_geopackage(layer.file) as package:
        yield LayerChanges(package, layer.name, place, class_column)


def create_layers(
    file: Path, mosaic: FieldImage, layers: Mapping[str, tuple[str, Mapping[str, type]]]
) -> None:
    """Write a GeoPackage of empty layers, given their geometry and columns, unless it exists."""
    if file.exists():
        return
    with open_raster(mosaic.path) as raster:
        crs = raster.dataset.crs
    empty = {
        name: Features(np.array([], object), {c: as_column([], t) for c, t in types.items()}, kind)
        for name, (kind, types) in layers.items()
    }
    with publishing_path(file) as staged:
        write_layers(staged, empty, crs)


def photo_content(file: Path, photo: FieldImage) -> Any:
    """Return the content of a photo's labelme file, which need not exist yet."""
    if file.exists():
        return read_json(file)
    return labelme_content(path_from(file.parent, photo.path), photo.whole.shape, [], flags={})


def with_pixels(entry: Entry, inside: NDArray[np.bool_], as_mask: bool = False) -> Entry:
    """Return a labelme shape that covers exactly some pixels `(height, width)` of the image.

    It is a polygon, or a mask if the pixels have holes or lie apart.
    """
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    top, bottom, left, right = int(rows[0]), int(rows[-1]), int(columns[0]), int(columns[-1])
    part = inside[top : bottom + 1, left : right + 1].astype(np.uint8)
    traced = [shape["coordinates"] for shape, _ in rasterio.features.shapes(part, part > 0)]
    if len(traced) == len(traced[0]) == 1 and not as_mask:
        points = [[x + left, y + top] for x, y in traced[0][0][:-1]]
        no_mask = {"mask": None} if "mask" in entry else {}
        return entry | {"shape_type": "polygon", "points": points} | no_mask
    png = io.BytesIO()
    Image.fromarray(part * np.uint8(255)).save(png, "PNG")
    mask = base64.b64encode(png.getvalue()).decode()
    return entry | {"shape_type": "mask", "points": [[left, top], [right, bottom]], "mask": mask}


def relabelling_files(
    files: Collection[Path], relabel: Callable[[list[Entry]], list[Entry]]
) -> Edit:
    """Return the edit that gives labelme files the shapes that `relabel` makes of theirs."""
    changes = []
    for file in files:
        content = read_json(file)
        if is_labelme(content) and (shapes := relabel(content["shapes"])) != content["shapes"]:
            changes.append(TextChange.of_json(file, content | {"shapes": shapes}))
    return changes


def relabelled(
    entries: Iterable[Entry], is_chosen: Callable[[str], bool], name: str | None
) -> list[Entry]:
    """Return labelme shapes, of which the chosen ones get `name` or, with None, are left out."""
    entries = (e | {"label": name} if is_chosen(str(e["label"])) else e for e in entries)
    return [entry for entry in entries if entry["label"] is not None]
