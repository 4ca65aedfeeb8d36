"""The edits that add, erase and rename a project's strokes, in files that QGIS or labelme open."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from agriuq.config.projects import LINES, PLANTS
from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.geo_layers import find_label_layers
from agriuq.datasets.formats.label_files import label_files, read_json
from agriuq.datasets.formats.labelme import WITHOUT_AREA, read_shape
from agriuq.datasets.formats.shapes import paint
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import (
    WIDTH,
    Stroke,
    StrokePainter,
    labelme_line,
    metres_per_pixel,
)
from agriuq.field.scout.drafts import labelme_shape
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window
from agriuq.labelling.edits import Change, Edit, TextChange
from agriuq.labelling.shape_edits import (
    CLASS,
    Entry,
    LayerChanges,
    Relabelling,
    changing_layer,
    create_layers,
    photo_content,
    relabelled,
    relabelling_files,
    with_pixels,
)

_ON_PIXEL_EDGE = 0.01
"""How many pixels a corner may move on its way to a CRS and back."""


def as_line(points: Any) -> shapely.LineString:
    """Return the line through some points. A dot becomes a very short line."""
    line = np.array(points, float).reshape(-1, 2)
    return shapely.LineString(line if np.ptp(line, axis=0).any() else [line[0], line[0] + 0.01])


@dataclass(frozen=True)
class StrokeLayers:
    """An orthomosaic's strokes: a GeoPackage of polygons, and one of lines that lie over them."""

    folder: Path
    config: DataConfig
    mosaic: FieldImage

    def create(self) -> None:
        """Write the files that do not exist yet."""
        plants, lines = self.files()
        columns: dict[str, type] = {CLASS: object}
        create_layers(plants, self.mosaic, {plants.stem: ("MultiPolygon", columns)})
        create_layers(
            lines, self.mosaic, {lines.stem: ("MultiLineString", columns | {WIDTH: float})}
        )

    def files(self) -> list[Path]:
        """List the files in painting order."""
        return [self.folder / PLANTS, self.folder / LINES]

    def painting(
        self, strokes: Sequence[Stroke], new: Stroke | None, eraser: Stroke | None
    ) -> Edit:
        """Return the edit that cuts the `strokes` under an eraser, and adds a new one."""
        changes: list[Change] = []
        for layer in find_label_layers(self.folder, self.config):
            own = [stroke for stroke in strokes if stroke.file == layer.file]
            cut = _cut_features(own, eraser, takes_plants=not new) if eraser else {}
            gains = new is not None and layer.file.name == (PLANTS if new.is_polygon else LINES)
            if not (cut or gains):
                continue
            with changing_layer(layer, self.mosaic, self.config.column) as features:
                for fid, shapes in cut.items():
                    rest = [shape for shape in shapes if not shape.is_empty]
                    if rest:
                        whole = rest[0] if len(rest) == 1 else shapely.GeometryCollection(rest)
                        features.update(fid, {}, whole)
                    else:
                        features.delete(fid)
                if new and gains:
                    features.insert(new.shape, self._attributes(new, features))
            changes += features.changes
        return changes

    def relabelling(self, change: Relabelling) -> Edit:
        """Return the edit that gives a class's strokes another class, or deletes them."""
        changes: list[Change] = []
        for layer in find_label_layers(self.folder, self.config):
            with changing_layer(layer, self.mosaic, self.config.column) as features:
                features.relabel(change.is_chosen, change.shapes)
            changes += features.changes
        return changes

    def _attributes(self, stroke: Stroke, features: LayerChanges) -> dict[str, object]:
        attributes: dict[str, object] = {features.class_column: stroke.name}
        if not stroke.is_polygon:
            with open_raster(self.mosaic.path) as raster:
                attributes[WIDTH] = round(stroke.width * metres_per_pixel(raster, self.config), 9)
        return attributes


@dataclass(frozen=True)
class StrokeLabelmeFiles:
    """The strokes on photos: a folder with a labelme file for each photo that is painted."""

    folder: Path
    config: DataConfig
    photos: Sequence[FieldImage]

    @property
    def _place(self) -> Path:
        return self.folder / (self.config.label_place or "")

    def create(self) -> None:
        """Make the folder, unless it exists."""
        self._place.mkdir(exist_ok=True)

    def files(self) -> list[Path]:
        """List the files in painting order."""
        return label_files(self.folder, self.config, ".json")

    def painting(
        self, strokes: Sequence[Stroke], new: Stroke | None, eraser: Stroke | None
    ) -> Edit:
        """Return the edit that cuts the `strokes` under an eraser, and adds a new one."""
        tool = new or eraser
        assert tool
        photo = next(photo for photo in self.photos if photo.name == tool.image)
        own = [stroke for stroke in strokes if stroke.image == photo.name and stroke.file]
        contents = {}
        if eraser:
            for file in {s.file for s in own if s.file and s.area.intersects(eraser.area)}:
                content = read_json(file)
                kept = (_erased(e, eraser, photo, file, not new) for e in content["shapes"])
                contents[file] = content | {"shapes": [entry for rest in kept for entry in rest]}
        if new:
            # The last of a photo's files lies on top of the others.
            file = max([self._place / f"{photo.name}.json", *(s.file for s in own if s.file)])
            content = contents.get(file) or photo_content(file, photo)
            contents[file] = content | {"shapes": [*content["shapes"], *_entries(new, photo)]}
        return [TextChange.of_json(file, content) for file, content in contents.items()]

    def relabelling(self, change: Relabelling) -> Edit:
        """Return the edit that gives a class's strokes another class, or deletes them."""
        return relabelling_files(
            self.files(), lambda shapes: relabelled(shapes, change.is_chosen, change.shapes)
        )


def _cut_features(
    strokes: Sequence[Stroke], eraser: Stroke, takes_plants: bool
) -> dict[int, list[shapely.Geometry]]:
    """Return what is left of the strokes of each feature that an eraser touches.

    With `takes_plants`, nothing is left of a clicked plant.
    """
    touched = {stroke.feature for stroke in strokes if stroke.area.intersects(eraser.area)}
    features = defaultdict(list)
    for stroke in strokes:
        if stroke.feature is not None and stroke.feature in touched:
            is_taken = takes_plants and _is_clicked_plant(stroke)
            features[stroke.feature].append(
                shapely.Polygon() if is_taken else _rest(stroke, eraser)
            )
    return features


def _is_clicked_plant(stroke: Stroke) -> bool:
    """Tell whether a polygon follows the pixels' edges, as none does that was drawn in a GIS."""
    corners = shapely.get_coordinates(stroke.shape)
    return stroke.is_polygon and bool(np.abs(corners - corners.round()).max() < _ON_PIXEL_EDGE)


def _rest(stroke: Stroke, eraser: Stroke) -> shapely.Geometry:
    """Return a stroke's shape without what an eraser covers. A line loses its whole width there."""
    cut = eraser.area if stroke.is_polygon else eraser.area.buffer(stroke.width / 2)
    return shapely.make_valid(stroke.shape, method="structure").difference(cut)


def _entries(stroke: Stroke, photo: FieldImage) -> list[Entry]:
    """Return a new stroke as labelme shapes. A polygon becomes a mask, which may have holes."""
    entry = labelme_shape(stroke.name, "linestrip", [])
    if not stroke.is_polygon:
        return _as_lines(entry | {WIDTH: stroke.width}, stroke.shape)
    inside = _covered(stroke, photo.whole)
    return [with_pixels(entry, inside, as_mask=True)] if inside.any() else []


def _as_lines(entry: Entry, shape: shapely.Geometry) -> list[Entry]:
    parts = (shapely.get_coordinates(part) for part in shapely.get_parts(shape))
    return [entry | {"shape_type": "linestrip", "points": p.tolist()} for p in parts if len(p)]


def _covered(stroke: Stroke, whole: Window) -> NDArray[np.bool_]:
    return np.asarray(StrokePainter([stroke], {stroke.name: 0}).paint(whole) == 0)


def _erased(
    entry: Entry, eraser: Stroke, photo: FieldImage, file: Path, takes_plants: bool
) -> list[Entry]:
    """Return what an eraser leaves of a labelme shape, with the shape's other keys.

    With `takes_plants`, nothing is left of a mask, which is how a clicked plant is saved.
    """
    if entry.get("shape_type") in WITHOUT_AREA:
        stroke = labelme_line(entry, photo.name)
        if not stroke.area.intersects(eraser.area):
            return [entry]
        rest = _rest(stroke, eraser)
        if stroke.shape.geom_type == "LineString":
            return _as_lines(entry, rest)
        return [] if rest.is_empty else [entry | {"points": shapely.get_coordinates(rest).tolist()}]
    corners = shapely.MultiPoint(entry["points"])
    if entry.get("shape_type") != "circle" and not corners.envelope.dwithin(eraser.area, 2):
        return [entry]
    inside = paint([(read_shape(entry, file), 1)], *photo.whole.shape, undrawn=0) > 0
    rest = inside & ~_covered(eraser, photo.whole)
    if np.array_equal(rest, inside):
        return [entry]
    is_mask = entry.get("shape_type") == "mask"
    if (takes_plants and is_mask) or not rest.any():
        return []
    return [with_pixels(entry, rest, is_mask)]
