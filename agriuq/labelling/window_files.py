"""The edits of check windows: two layers of a GeoPackage, or cut-outs with labelme files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from PIL import Image

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.class_names import map_classes
from agriuq.datasets.formats.geo_layers import WINDOW_LAYERS
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.labelme import DRAFT_MARK, WITHOUT_AREA, read_shape
from agriuq.datasets.formats.shapes import number_nested, paint
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.clicks import SOURCE, Dot
from agriuq.datasets.weak.strokes import WINDOW_SOURCE
from agriuq.datasets.weak.windows import (
    CHECKED,
    DRAFT_DIGEST,
    DRAFTED,
    IS_COUNT,
    MOSAIC,
    NUMBER,
    CheckWindow,
    WindowPolygons,
    counts_path,
    find_layers,
    read_window_polygons,
)
from agriuq.errors import UserError
from agriuq.field.scout.drafts import (
    SMALLEST_AREA,
    TOLERANCE,
    labelme_content,
    labelme_shape,
    labelme_shapes,
)
from agriuq.files import path_from, publishing_path
from agriuq.geo.grid import window_box, window_transform
from agriuq.geo.images import holds_colour, list_files, open_image, open_raster
from agriuq.geo.windows import Window
from agriuq.labelling.click_files import change_features, changed_shapes
from agriuq.labelling.edits import Change, Edit, TextChange
from agriuq.labelling.repainting import DrawnShapes, PixelMask, repaint
from agriuq.labelling.shape_edits import (
    CLASS,
    Entry,
    LayerChanges,
    Relabelling,
    changing_layer,
    create_layers,
    relabelled,
    relabelling_files,
    with_pixels,
)

_OUTLINE_KEYS = "label", "points", "shape_type", "mask"
_MARKS = CHECKED, DRAFT_MARK


@dataclass(frozen=True)
class WindowLayers:
    """The GeoPackage `path` with an orthomosaic's cover windows, and that of its count windows."""

    path: Path
    config: DataConfig
    mosaic: FieldImage

    def create(self, counts: bool = False) -> None:
        """Write the file with empty layers, and with `counts` both files, unless they exist."""
        if self.path.suffix.lower() != ".gpkg":
            raise UserError(
                f"data.windows: {self.path} is no GeoPackage. Give a name that ends in .gpkg."
            )
        state = {NUMBER: np.int64, CHECKED: bool, DRAFTED: bool}
        frames = "MultiPolygon", state | {MOSAIC: object, DRAFT_DIGEST: object}
        for file, kind in zip(self.files(), ("MultiPolygon", "Point"), strict=True):
            labels = kind, {CLASS: object, SOURCE: object}
            if counts or file == self.path:
                layers = dict(zip(WINDOW_LAYERS, (frames, labels), strict=True))
                create_layers(file, self.mosaic, layers)

    def files(self) -> list[Path]:
        """List the files that hold the windows. That of the count windows need not exist."""
        return [self.path, counts_path(self.path)]

    def undrawn_label(self, window: CheckWindow) -> int:
        """Return the label of the ground between a window's polygons."""
        drawn = read_window_polygons(self.path, self.mosaic.path, self.config, [window])
        return drawn.rasteriser.undrawn

    def saving(self, windows: Mapping[CheckWindow, Labels | None], simplify: bool = False) -> Edit:
        """Return the edit that gives windows their state and, unless they are None, those labels.

        A window that the file lacks is added. With `simplify`, the outlines in a window that was
        empty get fewer vertices to drag.
        """
        window_layer, label_layer = find_layers(self.path)
        drawn = read_window_polygons(self.path, self.mosaic.path, self.config, list(windows))
        with changing_layer(window_layer, self.mosaic) as frames:
            for window in windows:
                self._save_frame(window, frames)
        with changing_layer(label_layer, self.mosaic) as features:
            for window, labels in windows.items():
                polygons = _WindowEditor(window, drawn, features, _label_names(self.config))
                if labels is not None and not polygons.ids:
                    polygons.draw(labels, simplify)
                else:
                    polygons.repaint(labels)
        return [*frames.changes, *features.changes]

    def dotting(
        self, windows: Mapping[CheckWindow, Sequence[Dot]], deleted: Sequence[Dot] = ()
    ) -> Edit:
        """Return the edit that gives count windows their state and more dots, and deletes others.

        A window that the file lacks is added.
        """
        window_layer, dot_layer = find_layers(counts_path(self.path))
        with changing_layer(window_layer, self.mosaic) as frames:
            for window in windows:
                self._save_frame(window, frames)
        with changing_layer(dot_layer, self.mosaic) as features:
            change_features(features, [dot for dots in windows.values() for dot in dots], deleted)
        return [*frames.changes, *features.changes]

    def relabelling(self, change: Relabelling, states: Sequence[CheckWindow] = ()) -> Edit:
        """Return the edit that relabels a class's outlines and dots, and gives windows a state."""
        changes: list[Change] = []
        for file, name in zip(self.files(), (change.shapes, change.dots), strict=True):
            if file.exists():
                with changing_layer(find_layers(file)[1], self.mosaic) as features:
                    features.relabel(change.is_chosen, name)
                changes += features.changes
        if cover := [window for window in states if not window.is_count]:
            changes += self.saving(dict.fromkeys(cover))
        if counts := [window for window in states if window.is_count]:
            changes += self.dotting(dict.fromkeys(counts, ()))
        return changes

    def unticking(self) -> Edit:
        """Return the edit that unticks all windows, for which they need not be on the mosaic."""
        changes: list[Change] = []
        for file in filter(Path.exists, self.files()):
            with changing_layer(find_layers(file)[0], self.mosaic) as frames:
                for fid in frames.values(CHECKED):
                    frames.update(fid, {CHECKED: False})
            changes += frames.changes
        return changes

    def _save_frame(self, window: CheckWindow, frames: LayerChanges) -> None:
        state: dict[str, object] = {NUMBER: window.number, CHECKED: window.checked}
        state |= {DRAFTED: window.drafted, DRAFT_DIGEST: window.draft_digest}
        if window.feature is None:
            state[MOSAIC] = path_from(self.path.parent, self.mosaic.path)
            frames.insert(window_box(window.window), state)
        else:
            frames.update(window.feature, state)


class _WindowEditor:
    """The polygons in one window, with the collector of their changes."""

    def __init__(
        self,
        window: CheckWindow,
        drawn: WindowPolygons,
        features: LayerChanges,
        names: Mapping[int, str],
    ) -> None:
        self.window, self.features, self.names = window.window, features, names
        self.source = CHECKED if window.checked else DRAFT_MARK
        self.rasteriser = drawn.rasteriser
        inner = window_box(self.window).buffer(-0.5)
        self.places = np.sort(self.rasteriser.polygons.query(inner, predicate="intersects"))
        self.ids = [drawn.ids[place] for place in self.places]
        self.shapes = self.rasteriser.polygons.geometries[self.places]

    def draw(self, labels: Labels, simplify: bool) -> None:
        """Add a polygon for each patch of plants."""
        corner = window_transform(self.window)
        is_drawn = labels != self.rasteriser.undrawn
        for traced, label in rasterio.features.shapes(labels, is_drawn, transform=corner):
            shape = shapely.geometry.shape(traced)
            if not simplify:
                self.features.insert(shape, self._attributes(int(label)))
            elif shape.area >= SMALLEST_AREA:
                self.features.insert(shape.simplify(TOLERANCE), self._attributes(int(label)))

    def repaint(self, labels: Labels | None) -> None:
        """Change the polygons that differ from any `labels`, and mark all as the window is."""
        features, unchanged = self.features, set(self.ids)
        for change in [] if labels is None else repaint(self._drawn(), labels):
            attributes = self._attributes(change.label)
            if change.is_new:
                assert change.pixels is not None
                copied = {} if change.index is None else features.attributes(self.ids[change.index])
                features.insert(_traced(change.pixels, self.window), {**copied, **attributes})
                continue
            assert change.index is not None
            fid = self.ids[change.index]
            unchanged.remove(fid)
            shape = None if change.pixels is None else self._reshaped(change.index, change.pixels)
            if shape is not None and shape.is_empty:
                features.delete(fid)
            else:
                named = {features.class_column: self.names[change.label]}
                features.update(fid, named | self._marked(fid), shape)
        for fid in sorted(unchanged):
            features.update(fid, self._marked(fid))

    def _attributes(self, label: int) -> dict[str, object]:
        source = {SOURCE: self.source} if SOURCE in self.features.table.types else {}
        return {self.features.class_column: self.names[label], **source}

    def _marked(self, fid: int) -> dict[str, str]:
        """Return a polygon's new `source`, unless a user has written something else there."""
        is_ours = self.features.attributes(fid).get(SOURCE) in (CHECKED, DRAFT_MARK)
        return {SOURCE: self.source} if is_ours else {}

    def _reshaped(self, index: int, pixels: PixelMask) -> shapely.Geometry:
        """Return some pixels of the window, with what a polygon covers beyond the window."""
        whole = shapely.make_valid(self.shapes[index], method="structure")
        beyond = shapely.difference(whole, window_box(self.window), grid_size=1e-3)
        parts = [part for part in shapely.get_parts(beyond) if part.area]
        return shapely.union_all([_traced(pixels, self.window), *parts])

    def _drawn(self) -> DrawnShapes:
        numbers = np.zeros(1 + len(self.rasteriser.labels), int)
        numbers[1 + self.places] = np.arange(1, 1 + len(self.places))

        def covers(index: int, pixels: PixelMask) -> bool:
            corner = window_transform(self.window)
            inside = rasterio.features.rasterize(
                [self.shapes[index]], pixels.shape, transform=corner
            )
            return bool(inside[pixels].any())

        def may_merge(index: int) -> bool:
            attributes = self.features.attributes(self.ids[index])
            own = self.features.class_column, SOURCE
            return all(v is None for column, v in attributes.items() if column not in own)

        topmost = numbers[self.rasteriser.instances(self.window)]
        labels = self.rasteriser.labels[self.places].tolist()
        return DrawnShapes(topmost, labels, self.rasteriser.undrawn, covers, may_merge)


def _traced(pixels: PixelMask, window: Window) -> shapely.Geometry:
    """Return the outline of some of a window's pixels, in the orthomosaic's pixel coordinates."""
    corner = window_transform(window)
    traced = rasterio.features.shapes(pixels.astype(np.uint8), pixels, transform=corner)
    return shapely.union_all([shapely.geometry.shape(shape) for shape, _ in traced])


@dataclass(frozen=True)
class WindowCutOuts:
    """The folder `path`, with the check windows on some photos and their labels."""

    path: Path
    config: DataConfig
    photos: Sequence[FieldImage]

    def create(self, counts: bool = False) -> None:
        """Make the folder, which serves both kinds of window, unless it exists."""
        self.path.mkdir(parents=True, exist_ok=True)

    def files(self) -> list[Path]:
        """List the files that hold the windows."""
        return list_files(self.path, [".json"])

    def undrawn_label(self, window: CheckWindow) -> int:
        """Return the label of the ground between a window's shapes."""
        return 0

    def saving(self, windows: Mapping[CheckWindow, Labels | None], simplify: bool = False) -> Edit:
        """Return the edit that gives windows their state and, unless they are None, those labels.

        A window that the folder lacks is added, and its picture is written at once. With
        `simplify`, the outlines in a window that was empty get fewer vertices to drag.
        """
        changes = []
        for window, labels in windows.items():
            file, content = self._open(window)
            source, shapes = CHECKED if window.checked else DRAFT_MARK, content["shapes"]
            if labels is not None and any(map(_has_area, shapes)):
                shapes = self._repainted(file, shapes, labels)
            elif labels is not None:
                shapes = [*shapes, *_drawn(labels, _label_names(self.config), simplify)]
            shapes = [_marked(entry, source) for entry in shapes]
            changes.append(TextChange.of_json(file, _with_state(content, window, shapes)))
        return changes

    def dotting(
        self, windows: Mapping[CheckWindow, Sequence[Dot]], deleted: Sequence[Dot] = ()
    ) -> Edit:
        """Return the edit that gives count windows their state and more dots, and deletes others.

        A window that the folder lacks is added, and its picture is written at once.
        """
        changes = []
        for window, added in windows.items():
            file, content = self._open(window)
            gone = [dot for dot in deleted if dot.file == file]
            shapes = changed_shapes(content["shapes"], window.window, added, gone)
            changes.append(TextChange.of_json(file, _with_state(content, window, shapes)))
        return changes

    def relabelling(self, change: Relabelling, states: Sequence[CheckWindow] = ()) -> Edit:
        """Return the edit that relabels a class's outlines and dots, and gives windows a state."""

        def relabel(entries: list[Entry]) -> list[Entry]:
            names = (change.shapes if _has_area(entry) else change.dots for entry in entries)
            pairs = zip(entries, names, strict=True)
            return [new for e, name in pairs for new in relabelled([e], change.is_chosen, name)]

        others = set(self.files()) - {window.file for window in states}
        changes = list(relabelling_files(sorted(others), relabel))
        for window in states:
            file, content = self._open(window)
            shapes = relabel(content["shapes"])
            if not window.is_count:
                shapes = [_marked(e, CHECKED if window.checked else DRAFT_MARK) for e in shapes]
            changes.append(TextChange.of_json(file, _with_state(content, window, shapes)))
        return changes

    def _open(self, window: CheckWindow) -> tuple[Path, Any]:
        """Return a window's labelme file and its content. A new window is cut out first."""
        if window.file:
            return window.file, read_json(window.file)
        file = self.path / f"{'count' if window.is_count else 'window'}_{window.number:03}.json"
        return file, self._cut_out(window, file)

    def _cut_out(self, window: CheckWindow, file: Path) -> Any:
        """Write a new window's picture, and return the content of its labelme file."""
        photo = next(photo for photo in self.photos if photo.name == window.image)
        with open_raster(photo.path) as raster:
            if not holds_colour(raster):
                raise UserError(
                    f"{photo.path} is not 8-bit RGB, so labelme could not show its check windows. "
                    "Give an orthomosaic, or RGB photos."
                )
        picture = file.with_suffix(".png")
        with open_image(photo.path) as source, publishing_path(picture) as staged:
            Image.fromarray(source.picture(window.window)).save(staged, compress_level=1)
        origin = {"number": window.number, "image": window.image} | asdict(window.window)
        origin |= {IS_COUNT: True} if window.is_count else {}
        return labelme_content(picture.name, window.window.shape, [], {}) | {WINDOW_SOURCE: origin}

    def _repainted(self, file: Path, entries: Sequence[Entry], wanted: Labels) -> list[Entry]:
        """Return a window's shapes, of which only those that differ from `wanted` are changed."""
        places = [place for place, entry in enumerate(entries) if _has_area(entry)]
        shapes = [read_shape(entries[place], file) for place in places]
        spelt = [str(entries[place]["label"]) for place in places]
        label_of = map_classes(spelt, self.config, file).labels
        labels, (height, width) = [label_of[name] for name in spelt], wanted.shape

        def covers(index: int, pixels: PixelMask) -> bool:
            return bool(paint([(shapes[index], 1)], height, width, undrawn=0)[pixels].any())

        topmost = number_nested(list(zip(shapes, labels, strict=True)), height, width)
        drawn = DrawnShapes(
            topmost, labels, 0, covers, lambda i: _has_no_user_data(entries[places[i]])
        )
        result, names = dict(enumerate(entries)), _label_names(self.config)
        for number, change in enumerate(repaint(drawn, wanted), len(entries)):
            new = labelme_shape("", "polygon", []) | {"description": DRAFT_MARK}
            entry = new if change.index is None else entries[places[change.index]]
            entry = entry | {"label": names[change.label]}
            place = number if change.is_new or change.index is None else places[change.index]
            if change.pixels is None:
                result[place] = entry
            elif change.pixels.any():
                result[place] = with_pixels(entry, change.pixels)
            else:
                del result[place]
        return list(result.values())


WindowFiles = WindowLayers | WindowCutOuts


def window_files(path: Path, config: DataConfig, images: Sequence[FieldImage]) -> WindowFiles:
    """Return the GeoPackage or the folder `path`, for the check windows on those images."""
    if images[0].is_mosaic:
        return WindowLayers(path, config, images[0])
    return WindowCutOuts(path, config, images)


def _with_state(content: Any, window: CheckWindow, shapes: Sequence[Entry]) -> Any:
    """Return the content of a window's labelme file with the window's state and those shapes."""
    flags = {CHECKED: window.checked, DRAFT_MARK: not window.checked}
    state = {"drafted": window.drafted, DRAFT_DIGEST: window.draft_digest}
    return content | {
        "flags": (content.get("flags") or {}) | flags,
        "shapes": shapes,
        WINDOW_SOURCE: content[WINDOW_SOURCE] | state,
    }


def _label_names(config: DataConfig) -> dict[int, str]:
    """Return the name under which each label is saved, with one for ignored pixels."""
    return dict(enumerate(config.classes or ())) | {IGNORE: "ignore"}


def _drawn(labels: Labels, names: Mapping[int, str], simplify: bool) -> list[Entry]:
    """Return labels as shapes. Ignored pixels are shapes too, since the rest is background."""
    numbered = labels.copy()
    for number, label in enumerate(names):
        numbered[labels == label] = number
    return labelme_shapes(numbered, list(names.values()), DRAFT_MARK, simplify)


def _has_area(entry: Entry) -> bool:
    return entry.get("shape_type") not in WITHOUT_AREA


def _marked(entry: Entry, source: str) -> Entry:
    """Return a shape described as `source`, unless a user has written something else there."""
    return entry | {"description": source} if entry.get("description") in _MARKS else entry


def _has_no_user_data(entry: Entry) -> bool:
    """Tell whether a shape has no group, flag, description or other key from a user."""
    added = (value for key, value in entry.items() if key not in _OUTLINE_KEYS)
    return all(value in (None, {}, "", *_MARKS) for value in added)
