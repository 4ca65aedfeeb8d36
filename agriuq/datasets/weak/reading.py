"""Reading a dataset whose labels are strokes, a draft or both, perhaps with points on plants."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np
import shapely

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Dataset, Labels, Sample, WeakLabels
from agriuq.datasets.formats.class_names import (
    ClassMapping,
    is_background,
    map_classes,
    normalise_name,
)
from agriuq.datasets.formats.geo import touched
from agriuq.datasets.points.files import ImagePoints
from agriuq.datasets.points.labels import PointClasses, with_points
from agriuq.datasets.points.markers import median_spacing, with_markers
from agriuq.datasets.splits import group_of, hashed_split
from agriuq.datasets.weak.blocks import (
    FieldImage,
    choose_side,
    find_images,
    parts_outside,
    shuffled,
    with_data,
)
from agriuq.datasets.weak.clicks import CountedArea, Dot, read_points
from agriuq.datasets.weak.draft import Draft
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.lattice import Lattice
from agriuq.datasets.weak.strokes import Stroke, StrokePainter, read_strokes
from agriuq.datasets.weak.windows import CheckWindow, list_windows, outside_windows, windows_path
from agriuq.errors import UserError
from agriuq.geo.grid import window_box
from agriuq.geo.vegetation import PLANT
from agriuq.geo.windows import Window

_SAMPLED_BLOCKS = 96
"""How many unpainted blocks are learnt from. More of the same draft teaches little."""
_FLIGHTS_FOR_FULL_SAMPLE = 3
"""Each flight of a season gives that number over this one, so that twenty still fit in memory."""
MAX_PAINTED_BLOCKS = 2000
_NARROWEST_PART = 8
"""The side in pixels below which what a count window leaves of a block is not learnt from."""


@dataclass(frozen=True, eq=False)
class WeakField:
    """The images of a weakly labelled dataset, with all that stays as strokes are added."""

    config: DataConfig
    images: Sequence[FieldImage]
    blocks: Sequence[Sample]
    """All blocks within the outline, without labels and in their random order."""
    lattice: Lattice | None = None
    """For a flight of a season, the squares that are its `blocks`. Strokes keep its own grid."""

    @classmethod
    def open(cls, root: Path, config: DataConfig, lattice: Lattice | None = None) -> "WeakField":
        """List a dataset's images and blocks."""
        images = find_images(root, config)
        side = config.block or choose_side(images)
        if lattice:
            blocks = [
                replace(images[0].block(window, config), group=f"square {column} {row}")
                for (column, row), window in lattice.squares(images[0].whole)
                if images[0].is_in_outline(window)
            ]
        else:
            blocks = [
                image.block(window, config)
                for image in images
                for window in image.grid(side)
                if image.is_in_outline(window)
            ]
        config = config.model_copy(update={"block": side})
        return cls(config, images, shuffled(blocks, config.split_seed or 0), lattice)

    @property
    def side(self) -> int:
        """The side of a block, in pixels."""
        assert self.config.block
        return self.config.block

    def is_reserved(self, block: Sample) -> bool:
        """Tell whether a block is kept for check windows, so that no draft is learnt there."""
        return hashed_split(group_of(block), self.config.split_seed or 0) != "train"

    @cached_property
    def sampled(self) -> list[Sample]:
        """The random blocks that stand for the unpainted ground, where a draft is learnt."""
        count = _SAMPLED_BLOCKS // (_FLIGHTS_FOR_FULL_SAMPLE if self.lattice else 1)
        unreserved = (block for block in self.blocks if not self.is_reserved(block))
        sampled = list(islice(with_data(unreserved), count))
        sampled = sampled or list(islice(with_data(self.blocks), count))
        if not sampled:
            raise UserError(
                f"{self.images[0].path} holds hardly anything but nodata. Check the file, and any "
                "data.nodata or data.outline."
            )
        return sampled

    @cached_property
    def draft(self) -> Draft | None:
        """The draft, if the config has one."""
        return Draft.of(self.config, self.sampled) if self.config.draft else None

    @cached_property
    def image_names(self) -> dict[Path, str]:
        """The name of each image, by its path."""
        return {image.path: image.name for image in self.images}

    def painted_blocks(self, strokes: Sequence[Stroke]) -> list[Sample]:
        """Return the blocks that any of the strokes reaches, without labels."""
        return list(self._painters(strokes, {stroke.name: 0 for stroke in strokes}))

    def taught_blocks(
        self, strokes: Sequence[Stroke], dots: Sequence[Dot], areas: Sequence[CountedArea]
    ) -> list[Sample]:
        """Return the blocks that a stroke, a dot or a counted area reaches, without labels."""
        clicked = [Stroke(dot.image, shapely.Point(dot.x, dot.y), 0, "") for dot in dots]
        counted = [Stroke(area.image, area.outline, 0, "") for area in areas]
        return self.painted_blocks([*strokes, *clicked, *counted])

    def counted_blocks(self, points: Mapping[str, ImagePoints]) -> list[Sample]:
        """Return the blocks in a part of which the points, by their images' names, are complete."""
        areas = [CountedArea(name, own.counted_area) for name, own in points.items()]
        return self.taught_blocks([], [], [area for area in areas if area.outline.area])

    def place_of(self, block: Sample) -> tuple[str, Window]:
        """Return the name of a block's image, and its window there."""
        assert block.window
        return self.image_names[block.image], block.window

    def label(
        self,
        strokes: Sequence[Stroke],
        windows: Sequence[CheckWindow],
        source: Path,
        config: DataConfig,
        counted: Sequence[Sample] = (),
    ) -> Dataset:
        """Return the painted and the drafted blocks outside the check windows, all for training.

        `source` is the file or folder of the strokes, for messages, and `config` has the classes.
        The `counted` blocks, which have points, are among them too.
        """
        mapping = _map_classes({stroke.name for stroke in strokes}, config, source)
        painted = self._painters(strokes, mapping.labels)
        if len(painted) > MAX_PAINTED_BLOCKS:
            raise UserError(
                f"The strokes in {source} touch {len(painted)} blocks, and the limit is "
                f"{MAX_PAINTED_BLOCKS}. Delete the longest strokes and the largest polygons."
            )
        names = {block.name for block in painted}
        taught = [*painted, *(block for block in counted if block.name not in names)]
        places = [CheckWindow(0, *self.place_of(block)) for block in taught]
        drafted = outside_windows(self.sampled, places) if self.draft else []
        parts = self.learnable_parts(taught, windows)
        notes = []
        if hidden := sum(not parts[block] for block in painted):
            notes.append(f"Strokes lie in {hidden} check windows, and are left out there.")
        plant = _class_of_drafted_plants(set(mapping.labels.values()))
        painters = {part: painted.get(block) for block in taught for part in parts[block]}
        blocks = [*painters, *outside_windows(drafted, windows)]
        samples = [_with_labels(block, painters.get(block), self.draft, plant) for block in blocks]
        return Dataset(
            classes=mapping.classes,
            splits={"train": samples},
            problems=mapping.problems,
            notes=notes,
            block=self.config.block,
            strokes=len(strokes),
        )

    def learnable_parts(
        self, blocks: Sequence[Sample], windows: Sequence[CheckWindow]
    ) -> dict[Sample, list[Sample]]:
        """Return what may be learnt of each block: all, nothing, or its parts beside count windows.

        Count windows do not follow the grid, so labels that lie beside one may share its block.
        Nor do the cover windows of a season.
        """
        cover = [window for window in windows if not (window.is_count or self.lattice)]
        images = {image.name: image for image in self.images}
        parts: dict[Sample, list[Sample]] = {block: [] for block in blocks}
        for block in outside_windows(blocks, cover):
            name, whole = self.place_of(block)
            holes = [w.window for w in windows if w.image == name and w.window.intersects(whole)]
            wide = (p for p in parts_outside(whole, holes) if min(p.shape) >= _NARROWEST_PART)
            parts[block] = [images[name].block(p, self.config) for p in wide] if holes else [block]
        return parts

    def _painters(
        self, strokes: Sequence[Stroke], labels: Mapping[str, int]
    ) -> dict[Sample, StrokePainter]:
        """Return each painted block with the painter of its image."""
        image_name = attrgetter("image")
        by_image = groupby(sorted(strokes, key=image_name), image_name)
        painters = {name: StrokePainter(list(own), labels) for name, own in by_image}
        return {
            image.block(window, self.config): painters[image.name]
            for image in self.images
            if image.name in painters
            for window in touched(image.grid(self.side), painters[image.name].areas)
        }


def _map_classes(names: Collection[str], config: DataConfig, source: Path) -> ClassMapping:
    """Map the strokes' names. A draft keeps its class `plant` until two others divide it."""
    order = sorted(sorted(names), key=normalise_name)
    config = config.model_copy(update={"undrawn": "ignore"})
    if config.classes or not config.draft:
        return map_classes(order, config, source)
    soil = [] if any(map(is_background, order)) else ["soil"]
    mapping = map_classes([*soil, "plant", *order], config, source)
    if len(mapping.classes) > 3 and "plant" not in map(normalise_name, order):
        mapping = map_classes([*soil, *order], config, source)
    return replace(mapping, labels={name: mapping.labels[name] for name in order})


def read(root: Path, config: DataConfig) -> Dataset:
    """List the blocks that a dataset with `data.strokes` or `data.draft` trains on."""
    if config.label_places and not config.strokes:
        raise UserError("data.labels lies over data.draft only as strokes. Set data.strokes: true.")
    return read_field(root, WeakField.open(root, config), list_windows(root, config))


def read_field(
    root: Path, field: WeakField, windows: Sequence[CheckWindow], has_cover: bool = False
) -> Dataset:
    """List the blocks of a field that teach, outside those windows.

    `has_cover` says that other flights teach cover, so that points alone need no markers.
    """
    config = field.config
    strokes, notes = read_strokes(root, config, field.images)
    points, problems = read_points(root, config, field.images) if config.points else ({}, ())
    if path := windows_path(root, config):
        labelled = {stroke.image for stroke in strokes} | points.keys()
        FlightRecord(path).require_same(i for i in field.images if i.name in labelled)
    counted = field.counted_blocks(points)
    if strokes and len(counted) > MAX_PAINTED_BLOCKS:
        raise UserError(
            f"{config.points} is complete in {len(counted)} blocks, and beside strokes the limit "
            f"is {MAX_PAINTED_BLOCKS}. Draw a smaller data.outline, or keep fewer photos' points."
        )
    source = root / (config.label_place or "")
    has_cover = has_cover or bool(strokes or field.draft)
    if has_cover:
        dataset = field.label(strokes, windows, source, config, counted)
    elif counted or problems:
        blocks = [part for own in field.learnable_parts(counted, windows).values() for part in own]
        dataset = Dataset([], {"train": blocks}, block=field.side, strokes=0)
    else:
        raise UserError(f"{source} holds no strokes. Paint some on each class, and save them.")
    dataset = replace(
        dataset, problems=[*problems, *dataset.problems], notes=[*notes, *dataset.notes]
    )
    if config.points:
        dataset = _with_points(dataset, field, points, root / config.points, has_cover)
    return dataset


def _with_points(
    dataset: Dataset,
    field: WeakField,
    points: Mapping[str, ImagePoints],
    source: Path,
    has_cover: bool,
) -> Dataset:
    """Return the dataset with instances in the blocks where points are complete.

    Without cover, only those blocks are kept, and their class labels are markers.
    """
    classes = PointClasses.of(points.values(), field.config, source, dataset.classes)
    samples, learnt = [], []
    for block in dataset.samples:
        name, window = field.place_of(block)
        own = points.get(name)
        if own and own.counted_area.intersects(window_box(window).buffer(-0.5)):
            samples.append(with_points(block, own, classes))
            learnt += own.instances(window, classes.labels).classes.tolist()
        elif has_cover:
            samples.append(block)
    notes, problems = list(dataset.notes), [*dataset.problems, *classes.problems]
    total = sum(len(own.points) for own in points.values())
    cause = "lie in or right beside check windows, or in no counted area"
    if not (learnt or problems):
        since = f", since all {total} {cause}" if total else ""
        problems.append(
            f"{source} has no point to learn from{since}. Give every plant in an area its point "
            "and confirm that area, or remove data.points."
        )
    elif len(learnt) < total:
        notes.append(f"{total - len(learnt)} of the {total} points {cause}, and are left out.")
    clicked = [label for label in classes.clicked if label in learnt]
    dataset = replace(dataset, classes=classes.classes, splits={"train": samples}, clicked=clicked)
    dataset = replace(dataset, notes=notes, problems=problems)
    if has_cover:
        return dataset
    return with_markers(dataset, median_spacing(own.points for own in points.values()))


def _class_of_drafted_plants(painted: Collection[int]) -> int:
    """Return the first class after the soil, or `IGNORE` once it and another have strokes."""
    has_others = any(PLANT < label < IGNORE for label in painted)
    return IGNORE if has_others and PLANT in painted else PLANT


def _with_labels(
    block: Sample, painter: StrokePainter | None, draft: Draft | None, plant: int
) -> Sample:
    """Return a block with the strokes over the draft, whose plants get the label `plant`."""

    def read_weak(draft: Draft | None = draft) -> WeakLabels:
        assert block.window
        strokes = painter.paint(block.window) if painter else np.full(block.window.shape, -1)
        painted = strokes >= 0
        return WeakLabels(
            strokes=np.where(painted, strokes, IGNORE).astype(np.uint8),
            painted=painted,
            draft=draft.read(block) if draft else block.read_labels(),
        )

    def read() -> Labels:
        weak = read_weak()
        drafted = np.where(weak.draft == PLANT, np.uint8(plant), weak.draft)
        return np.where(weak.painted, weak.strokes, drafted)

    def read_strokes() -> Labels:
        return read_weak(draft=None).strokes

    return replace(block, read=read, read_weak=read_weak, read_strokes=read_strokes, kind="sparse")
