"""Reading a dataset whose labels are strokes, a draft, or strokes over a draft."""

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
from agriuq.datasets.splits import group_of, hashed_split
from agriuq.datasets.weak.blocks import FieldImage, choose_side, find_images, shuffled, with_data
from agriuq.datasets.weak.clicks import CountedArea, Dot
from agriuq.datasets.weak.draft import Draft
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.strokes import Stroke, StrokePainter, read_strokes
from agriuq.datasets.weak.windows import CheckWindow, list_windows, outside_windows, windows_path
from agriuq.errors import UserError
from agriuq.geo.vegetation import PLANT
from agriuq.geo.windows import Window

_SAMPLED_BLOCKS = 96
"""How many unpainted blocks are learnt from. More of the same draft teaches little."""
MAX_PAINTED_BLOCKS = 2000


@dataclass(frozen=True, eq=False)
class WeakField:
    """The images of a weakly labelled dataset, with all that stays as strokes are added."""

    config: DataConfig
    images: Sequence[FieldImage]
    blocks: Sequence[Sample]
    """All blocks within the outline, without labels and in their random order."""

    @classmethod
    def open(cls, root: Path, config: DataConfig) -> "WeakField":
        """List a dataset's images and blocks."""
        images = find_images(root, config)
        side = config.block or choose_side(images)
        blocks = [
            image.block(window, config)
            for image in images
            for window in image.grid(side)
            if image.is_in_outline(window)
        ]
        config = config.model_copy(update={"block": side})
        return cls(config, images, shuffled(blocks, config.split_seed or 0))

    @property
    def side(self) -> int:
        """The side of a block, in pixels."""
        assert self.config.block
        return self.config.block

    @cached_property
    def sampled(self) -> list[Sample]:
        """The random blocks that stand for the unpainted ground, where a draft is learnt."""
        seed = self.config.split_seed or 0
        unreserved = (b for b in self.blocks if hashed_split(group_of(b), seed) == "train")
        sampled = list(islice(with_data(unreserved), _SAMPLED_BLOCKS))
        sampled = sampled or list(islice(with_data(self.blocks), _SAMPLED_BLOCKS))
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
    ) -> Dataset:
        """Return the painted and the drafted blocks outside the check windows, all for training.

        `source` is the file or folder of the strokes, for messages, and `config` has the classes.
        """
        mapping = _map_classes({stroke.name for stroke in strokes}, config, source)
        painted = self._painters(strokes, mapping.labels)
        if len(painted) > MAX_PAINTED_BLOCKS:
            raise UserError(
                f"The strokes in {source} touch {len(painted)} blocks, and the limit is "
                f"{MAX_PAINTED_BLOCKS}. Delete the longest strokes and the largest polygons."
            )
        names = {block.name for block in painted}
        drafted = [block for block in self.sampled if block.name not in names] if self.draft else []
        blocks = [*painted, *drafted]
        outside = outside_windows(blocks, windows)
        notes = []
        if hidden := len(painted.keys() - set(outside)):
            notes.append(f"Strokes lie in {hidden} check windows, and are left out there.")
        plant = _class_of_drafted_plants(set(mapping.labels.values()))
        samples = [_with_labels(block, painted.get(block), self.draft, plant) for block in outside]
        return Dataset(
            classes=mapping.classes,
            splits={"train": samples},
            problems=mapping.problems,
            notes=notes,
            block=self.config.block,
            strokes=len(strokes),
        )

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
    field = WeakField.open(root, config)
    strokes, notes = read_strokes(root, config, field.images)
    if windows := windows_path(root, config):
        painted = {stroke.image for stroke in strokes}
        FlightRecord(windows).require_same(i for i in field.images if i.name in painted)
    source = root / (config.label_place or "")
    if not (strokes or field.draft):
        raise UserError(f"{source} holds no strokes. Paint some on each class, and save them.")
    dataset = field.label(strokes, list_windows(root, config), source, config)
    return replace(dataset, notes=[*notes, *dataset.notes])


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
