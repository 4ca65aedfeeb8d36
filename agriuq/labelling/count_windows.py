"""Sizing and placing count windows: the check windows that are confirmed by their dots alone."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Sample
from agriuq.datasets.weak.blocks import FieldImage, with_data
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.geo.windows import Window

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


def side_for(plants: float, density: float) -> int:
    """Return the side of a square with that many plants, given their number per square pixel."""
    side = math.sqrt(plants / density) if density else _LARGEST_SIDE
    return round(min(max(side, _SMALLEST_SIDE), _LARGEST_SIDE))


def place_count_windows(
    images: Sequence[FieldImage],
    blocks: Sequence[Sample],
    config: DataConfig,
    old: Sequence[CheckWindow],
    count: int,
    density: float,
    taught: Sequence[Place],
    drafted: Sequence[Place] = (),
) -> list[CheckWindow]:
    """Return the windows that bring the count windows up to `count`, or to a quarter of the field.

    They lie at random on the `blocks`, and nothing that shows there makes a place likelier. They
    are clear of the `old` windows of both kinds and of the `taught` places. While there is other
    room they avoid the `drafted` blocks too, since a run that has learnt those then stays valid.
    The first ones are sized by the plants' `density` per square pixel, and later ones like those.
    """
    own = [window for window in old if window.is_count]
    side = max(own[0].window.shape) if own else side_for(_PLANTS, density)
    side = min(side, max(min(image.whole.shape) for image in images))
    ground = sum(block.window.area for block in blocks if block.window)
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
        block = blocks[random.integers(len(blocks))]
        assert block.window
        image, window = by_path[block.image], block.window
        x, y = random.uniform((window.left, window.top), (window.right, window.bottom))
        square = image.square(x, y, side)
        if square.shape == (side, side) and image.is_in_outline(square):
            yield image, square
