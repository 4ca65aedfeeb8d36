"""Sizing, placing and drafting count windows, which are confirmed by their dots alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset, Sample
from agriuq.datasets.splits import seeded_subset
from agriuq.datasets.weak.blocks import FieldImage, with_data
from agriuq.datasets.weak.clicks import Dot
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window
from agriuq.inference.loading import LoadOptions
from agriuq.inference.predictor import Predictor
from agriuq.labelling.dots import as_dots
from agriuq.progress import warn

Place = tuple[str, Window]
"""A window with the name of its image."""
_PLANTS = 24
"""The plants that a count window should hold on average."""
_SMALLEST_SIDE, _LARGEST_SIDE = 32, 1024
_FEWEST_WINDOWS = 12
"""Windows shrink until this many fit, since a 90% interval needs nine."""
_SHRINKING = 7 / 8
_MOST_OF_FIELD = 0.25
_TRIES_FOR_EACH = 100
_MEASURED_BLOCKS, _ENOUGH_PLANTS = 200, 100
"""A density is measured until either that many blocks or that many plants have been seen."""
_CONTEXT = 48
"""The pixels around a window that a run sees when it drafts it, at its working scale."""


@dataclass(frozen=True, eq=False)
class RunCounter:
    """A run with centres, which finds the plants in parts of some images."""

    predictor: Predictor
    images: Sequence[FieldImage]
    config: DataConfig

    @classmethod
    def load(
        cls, run: Path, device: str, images: Sequence[FieldImage], config: DataConfig
    ) -> "RunCounter | None":
        """Load a run, or warn and return None if it has not learnt centres."""
        predictor = LoadOptions(device).load(run)
        if predictor.run.manifest.centres:
            return cls(predictor, images, config)
        warn(f"{run} has not learnt plants' centres, so the windows start without dots.")
        return None

    @property
    def names(self) -> list[str]:
        """The names of the run's classes."""
        return self.predictor.class_names

    def dots(self, name: str, window: Window) -> list[Dot]:
        """Return the run's plants in a window of the image with that name."""
        image, predictor = next(i for i in self.images if i.name == name), self.predictor
        with open_raster(image.path) as raster:
            scale = predictor.scale_at(self.config.ground_resolution or raster.ground_resolution)
        margin = math.ceil(_CONTEXT / scale)
        top, left = window.top - margin, window.left - margin
        seen = image.whole.intersection(
            Window(top, left, window.bottom + margin, window.right + margin)
        )
        block = replace(image.block(seen, self.config), input_spec=predictor.input_spec)
        maps = predictor.whole(block.load().source).centres
        assert maps is not None
        points = {
            label: np.add(finder.find(own).plants(finder.threshold).points, (seen.left, seen.top))
            for (label, finder), own in zip(predictor.finders(scale).items(), maps, strict=True)
        }
        return as_dots(name, window, points, self.names, "model-labelled")

    def density(self, blocks: Sequence[Sample]) -> float:
        """Return the run's plants per square pixel in the first of some blocks in random order."""
        names = {image.path: image.name for image in self.images}
        plants = area = 0
        for block in islice(with_data(blocks), _MEASURED_BLOCKS):
            assert block.window
            plants += len(self.dots(names[block.image], block.window))
            area += block.window.area
            if plants >= _ENOUGH_PLANTS:
                break
        return plants / max(area, 1)


def labelled_density(dataset: Dataset) -> float:
    """Return the plants per square pixel that a dataset's labels show, which may be none."""
    plants = area = 0
    for sample in seeded_subset(dataset.samples, _MEASURED_BLOCKS):
        if plants < _ENOUGH_PLANTS and sample.read_all_labels().instances:
            example = sample.load()
            assert example.instances
            plants += len(example.instances.within(example.counted_area).points)
            area += int(example.counted_area.sum())
    return plants / max(area, 1)


def side_for(plants: float, density: float) -> int:
    """Return the side of a square with that many plants, given their number per square pixel."""
    side = math.sqrt(plants / density)
    return round(min(max(side, _SMALLEST_SIDE), _LARGEST_SIDE))


def place_count_windows(
    images: Sequence[FieldImage],
    blocks: Sequence[Sample],
    config: DataConfig,
    old: Sequence[CheckWindow],
    count: int,
    density: float | None,
    taught: Sequence[Place],
    drafted: Sequence[Place] = (),
) -> list[CheckWindow]:
    """Return the windows that bring the count windows up to `count`, or to a quarter of the field.

    They lie at random on the `blocks`, and nothing that shows there makes a place likelier. They
    are clear of the `old` windows of both kinds and of the `taught` places. While there is other
    room they avoid the `drafted` blocks too, since a run that has learnt those then stays valid.
    The first ones are sized by the plants' `density` per square pixel, or else like the blocks.
    Later ones are as large as those. A photo that is narrower cuts its windows short.
    """
    own = [window for window in old if window.is_count]
    ground = sum(block.window.area for block in blocks if block.window)
    side = side_for(_PLANTS, density) if density else math.isqrt(ground // len(blocks))
    side = max((max(window.window.shape) for window in own), default=side)
    taken = [*((window.image, window.window) for window in old), *taught]
    while True:
        wanted = min(count, int(_MOST_OF_FIELD * ground / side**2)) - len(own)
        random = np.random.default_rng([config.split_seed or 0, len(own)])
        places: list[Place] = []
        for avoided in ([*taken, *drafted], taken):
            for image, square in _random_squares(images, blocks, side, wanted, random):
                if len(places) == wanted:
                    break
                others = (window for name, window in (*places, *avoided) if name == image.name)
                is_free = not any(map(square.intersects, others))
                if is_free and any(with_data([image.block(square, config)])):
                    places.append((image.name, square))
        if own or len(places) >= min(count, _FEWEST_WINDOWS) or side <= _SMALLEST_SIDE:
            break
        side = max(int(_SHRINKING * side), _SMALLEST_SIDE)
    first = 1 + max((window.number for window in own), default=0)
    return [
        CheckWindow(number, *place, is_count=True) for number, place in enumerate(places, first)
    ]


def _random_squares(
    images: Sequence[FieldImage],
    blocks: Sequence[Sample],
    side: int,
    wanted: int,
    random: np.random.Generator,
) -> Iterator[tuple[FieldImage, Window]]:
    """Yield squares around random pixels of random blocks, enough to choose the `wanted` from."""
    by_path = {image.path: image for image in images}
    for _ in range(_TRIES_FOR_EACH * wanted):
        block = blocks[int(random.integers(len(blocks)))]
        assert block.window
        image, window = by_path[block.image], block.window
        x, y = random.uniform((window.left, window.top), (window.right, window.bottom))
        square = image.square(x, y, side)
        if image.is_in_outline(square):
            yield image, square
