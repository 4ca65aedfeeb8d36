"""The edits of an orthomosaic's check windows, which are two layers of a GeoPackage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
import shapely.geometry

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.geo_layers import WINDOW_LAYERS
from agriuq.datasets.formats.labelme import DRAFT_MARK
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.windows import (
    CHECKED,
    DRAFT_DIGEST,
    DRAFTED,
    MOSAIC,
    NUMBER,
    CheckWindow,
    WindowPolygons,
    find_layers,
    read_window_polygons,
)
from agriuq.errors import UserError
from agriuq.field.scout.drafts import SMALLEST_AREA, TOLERANCE
from agriuq.files import path_from, publishing_path
from agriuq.geo.grid import window_box, window_transform
from agriuq.geo.images import open_raster
from agriuq.geo.vector_writing import Features, as_column, write_layers
from agriuq.geo.windows import Window
from agriuq.labelling.edits import Edit
from agriuq.labelling.layer_changes import CLASS, LayerChanges, changing_layer
from agriuq.labelling.repainting import DrawnShapes, PixelMask, repaint

_SOURCE = "source"
"""The column that says whether a polygon is still a model's."""
_WINDOW_COLUMNS = {NUMBER: np.int64, CHECKED: bool, DRAFTED: bool, MOSAIC: object}


@dataclass(frozen=True)
class WindowLayers:
    """The GeoPackage `path`, with the check windows on an orthomosaic and their labels."""

    path: Path
    config: DataConfig
    mosaic: FieldImage

    def create(self) -> None:
        """Write the file with empty layers, unless it exists."""
        if self.path.suffix.lower() != ".gpkg":
            raise UserError(
                f"data.windows: {self.path} is no GeoPackage. Give a name that ends in .gpkg."
            )
        if self.path.exists():
            return
        with open_raster(self.mosaic.path) as raster:
            crs = raster.dataset.crs
        tables = _WINDOW_COLUMNS | {DRAFT_DIGEST: object}, {CLASS: object, _SOURCE: object}
        layers = {
            name: Features(np.array([], object), {c: as_column([], t) for c, t in types.items()})
            for name, types in zip(WINDOW_LAYERS, tables, strict=True)
        }
        with publishing_path(self.path) as staged:
            write_layers(staged, layers, crs)

    def files(self) -> list[Path]:
        """List the files that hold the windows."""
        return [self.path]

    def undrawn_label(self, window: CheckWindow) -> int:
        """Return the label of the ground between a window's polygons."""
        drawn = read_window_polygons(self.path, self.mosaic.path, self.config, [window])
        return drawn.rasteriser.undrawn

    def saving(
        self,
        windows: Mapping[CheckWindow, Labels | None],
        names: Mapping[int, str],
        simplify: bool = False,
    ) -> Edit:
        """Return the edit that gives windows their state and, unless they are None, those labels.

        A window that the file lacks is added. `names` has the class of each label. With `simplify`,
        the outlines in a window that was empty get fewer vertices to drag.
        """
        window_layer, label_layer = find_layers(self.path)
        drawn = read_window_polygons(self.path, self.mosaic.path, self.config, list(windows))
        with changing_layer(window_layer, self.mosaic) as frames:
            for window in windows:
                self._save_frame(window, frames)
        with changing_layer(label_layer, self.mosaic) as features:
            for window, labels in windows.items():
                polygons = _WindowEditor(window, drawn, features, names)
                if labels is not None and not polygons.ids:
                    polygons.draw(labels, simplify)
                else:
                    polygons.repaint(labels)
        return [*frames.changes, *features.changes]

    def renaming(self, is_renamed: Callable[[str], bool], name: str) -> Edit:
        """Return the edit that gives `name` to each polygon whose class `is_renamed` accepts."""
        with changing_layer(find_layers(self.path)[1], self.mosaic) as features:
            features.rename(is_renamed, name)
        return features.changes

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
        source = {_SOURCE: self.source} if _SOURCE in self.features.table.types else {}
        return {self.features.class_column: self.names[label], **source}

    def _marked(self, fid: int) -> dict[str, str]:
        """Return a polygon's new `source`, unless a user has written something else there."""
        is_ours = self.features.attributes(fid).get(_SOURCE) in (CHECKED, DRAFT_MARK)
        return {_SOURCE: self.source} if is_ours else {}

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
            own = self.features.class_column, _SOURCE
            return all(v is None for column, v in attributes.items() if column not in own)

        topmost = numbers[self.rasteriser.instances(self.window)]
        labels = self.rasteriser.labels[self.places].tolist()
        return DrawnShapes(topmost, labels, self.rasteriser.undrawn, covers, may_merge)


def _traced(pixels: PixelMask, window: Window) -> shapely.Geometry:
    """Return the outline of some of a window's pixels, in the orthomosaic's pixel coordinates."""
    corner = window_transform(window)
    traced = rasterio.features.shapes(pixels.astype(np.uint8), pixels, transform=corner)
    return shapely.union_all([shapely.geometry.shape(shape) for shape, _ in traced])
