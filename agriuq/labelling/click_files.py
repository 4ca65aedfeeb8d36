"""The edits of a project's dots and counted areas, in files that QGIS or labelme open."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from agriuq.config.schema import DataConfig
from agriuq.datasets.formats.geo_layers import COUNTED_AREAS
from agriuq.datasets.formats.labelme import COUNTED, is_counted_area
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.clicks import (
    MARKS_LAYER,
    POINTS_LAYER,
    SOURCE,
    CountedArea,
    Dot,
    click_files,
    clicks_name,
    read_clicks,
)
from agriuq.field.scout.drafts import labelme_shape
from agriuq.geo.vector_reading import VectorLayer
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
)

Click = Dot | CountedArea
"""Anything that a project's files of clicks hold."""
_MARK_RADIUS = 3
"""The radius in pixels of the circle that shows a mark in labelme."""


@dataclass(frozen=True)
class ClickLayers:
    """An orthomosaic's clicks: a GeoPackage with the plants, the marks and the counted areas."""

    folder: Path
    config: DataConfig
    mosaic: FieldImage

    @property
    def path(self) -> Path:
        """The GeoPackage, which need not exist yet."""
        return self.folder / clicks_name(self.config)

    def create(self) -> None:
        """Write the file with empty layers, unless it exists."""
        layers: dict[str, tuple[str, dict[str, type]]] = {
            POINTS_LAYER: ("Point", {CLASS: object, SOURCE: object}),
            MARKS_LAYER: ("Point", {CLASS: object}),
            COUNTED_AREAS: ("MultiPolygon", {}),
        }
        create_layers(self.path, self.mosaic, layers)

    def files(self) -> list[Path]:
        """List the files that hold the clicks."""
        return click_files(self.folder, self.config)

    def changing(self, added: Sequence[Click], deleted: Sequence[Click]) -> Edit:
        """Return the edit that adds some dots and areas, and deletes others."""
        changes: list[Change] = []
        for name in sorted({_layer_of(click) for click in (*added, *deleted)}):
            own = ([c for c in clicks if _layer_of(c) == name] for clicks in (added, deleted))
            with changing_layer(VectorLayer(self.path, name), self.mosaic) as features:
                change_features(features, *own)
            changes += features.changes
        return changes

    def relabelling(self, change: Relabelling, keeps_areas: bool = True) -> Edit:
        """Return the edit that relabels a class's dots, and perhaps deletes all counted areas."""
        changes: list[Change] = []
        for layer in (POINTS_LAYER, MARKS_LAYER) if self.path.exists() else ():
            with changing_layer(VectorLayer(self.path, layer), self.mosaic) as features:
                features.relabel(change.is_chosen, change.dots)
            changes += features.changes
        if not keeps_areas:
            _, areas = read_clicks(self.folder, self.config, [self.mosaic], self.files())
            changes += self.changing([], areas)
        return changes


@dataclass(frozen=True)
class ClickLabelmeFiles:
    """The clicks on photos: a folder with a labelme file for each photo that has any."""

    folder: Path
    config: DataConfig
    photos: Sequence[FieldImage]

    @property
    def path(self) -> Path:
        """The folder, which need not exist yet."""
        return self.folder / clicks_name(self.config)

    def create(self) -> None:
        """Make the folder, unless it exists."""
        self.path.mkdir(exist_ok=True)

    def files(self) -> list[Path]:
        """List the files that hold the clicks."""
        return click_files(self.folder, self.config)

    def changing(self, added: Sequence[Click], deleted: Sequence[Click]) -> Edit:
        """Return the edit that adds some dots and areas on one photo, and deletes others."""
        clicks = [*added, *deleted]
        photo = next(photo for photo in self.photos if photo.name == clicks[0].image)
        own, changes = self.path / f"{photo.name}.json", []
        for file in sorted({click.file or own for click in clicks}):
            content = photo_content(file, photo)
            gone = [click for click in deleted if click.file == file]
            new = added if file == own else []
            shapes = changed_shapes(content["shapes"], photo.whole, new, gone)
            changes.append(TextChange.of_json(file, content | {"shapes": shapes}))
        return changes

    def relabelling(self, change: Relabelling, keeps_areas: bool = True) -> Edit:
        """Return the edit that relabels a class's dots, and perhaps deletes all counted areas."""

        def relabel(entries: list[Entry]) -> list[Entry]:
            kept = (entry for entry in entries if keeps_areas or not is_counted_area(entry))
            return relabelled(kept, change.is_chosen, change.dots)

        return relabelling_files(self.files(), relabel)


def change_features(
    features: LayerChanges, added: Sequence[Click], deleted: Sequence[Click]
) -> None:
    """Add some dots or areas to a layer, and delete others from it."""
    for feature in sorted({click.feature for click in deleted if click.feature is not None}):
        features.delete(feature)
    for click in added:
        if isinstance(click, CountedArea):
            features.insert(click.outline, {})
        else:
            source = {SOURCE: click.source} if click.is_plant else {}
            attributes = {features.class_column: click.name, **source}
            features.insert(shapely.Point(click.x, click.y), attributes)


def changed_shapes(
    entries: Sequence[Entry], shown: Window, added: Sequence[Click], deleted: Sequence[Click]
) -> list[Entry]:
    """Return the shapes of a labelme file with some dots and areas added, and others deleted.

    The file's picture is the part `shown` of their image.
    """
    kept, corner = dict(enumerate(entries)), np.array([shown.left, shown.top])
    for click in deleted:
        assert click.feature is not None
        entry = kept[click.feature]
        if isinstance(click, Dot) and click.is_plant and len(entry["points"]) > 1:
            distances = np.hypot(*(entry["points"] + corner - (click.x, click.y)).T)
            rest = np.delete(entry["points"], distances.argmin(), 0)
            kept[click.feature] = entry | {"points": rest.tolist()}
        else:
            del kept[click.feature]
    return [*kept.values(), *(_entry(click, shown) for click in added)]


def _entry(click: Click, shown: Window) -> Entry:
    if isinstance(click, CountedArea):
        left, top, right, bottom = click.outline.bounds
        return labelme_shape(COUNTED, "rectangle", [[left, top], [right, bottom]])
    x, y = click.x - shown.left, click.y - shown.top
    points = [[x, y]] if click.is_plant else [[x, y], [x + _MARK_RADIUS, y]]
    kind = "point" if click.is_plant else "circle"
    return labelme_shape(click.name, kind, points) | {"description": click.source}


def _layer_of(click: Click) -> str:
    if isinstance(click, CountedArea):
        return COUNTED_AREAS
    return POINTS_LAYER if click.is_plant else MARKS_LAYER
