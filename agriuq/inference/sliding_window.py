"""Sliding-window inference: running a back end over overlapping tiles, and blending them."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise, zip_longest

import numpy as np

from agriuq.geo.source import ImageSource, Pixels, Valid
from agriuq.geo.windows import BLOCK, Window
from agriuq.inference.backend import Output, Outputs
from agriuq.inference.tiling import Tiling
from agriuq.uncertainty import Floats

Span = tuple[int, int]

PANEL = 20 * BLOCK


@dataclass(frozen=True, eq=False)
class SlidingWindow:
    """What to run on the tiles of an image, and how to lay them out."""

    run: Callable[[Floats], Outputs]
    """Turns `(batch, height, width, bands)` in 0–1 into arrays `(batch, *shape, height, width)`."""
    shapes: Mapping[Output, tuple[int, ...]]
    """The shape of each output for one pixel."""
    tiling: Tiling
    batch_size: int = 1


@dataclass(frozen=True, eq=False)
class Tile:
    """The outputs for one tile, before any blending."""

    window: Window
    outputs: Outputs
    weights: Floats
    """How much each pixel counts in the blend, `(height, width)`. It is 0 on nodata."""


class _RunningSums:
    """The weighted sums of each output, over the rows of tiles that are still open."""

    def __init__(self, shapes: Mapping[Output, tuple[int, ...]], window: Window) -> None:
        self.window = window
        self.weights = np.zeros(window.shape, np.float32)
        self.sums = {
            name: np.zeros((*shape, *window.shape), np.float32) for name, shape in shapes.items()
        }

    def add(self, tile: Tile) -> None:
        rows, columns = tile.window.within(self.window)
        self.weights[rows, columns] += tile.weights
        for name, sums in self.sums.items():
            sums[..., rows, columns] += tile.outputs[name] * tile.weights

    def mean(self, strip: Window) -> Outputs:
        rows, columns = strip.within(self.window)
        weights = self.weights[rows, columns]
        weights = np.where(weights > 0, weights, np.float32(np.nan))
        return {name: sums[..., rows, columns] / weights for name, sums in self.sums.items()}

    def move_down(self, rows: int) -> None:
        for sums in (self.weights, *self.sums.values()):
            # One plane at a time, since NumPy copies what overlaps.
            for plane in sums.reshape(-1, *self.window.shape):
                plane[:-rows] = plane[rows:]
                plane[-rows:] = 0
        window = self.window
        self.window = replace(window, top=window.top + rows, bottom=window.bottom + rows)


def panels(source: ImageSource) -> list[Window]:
    """Columns of a bounded width, so that memory does not grow with the image."""
    width = math.ceil(source.width / math.ceil(source.width / PANEL) / BLOCK) * BLOCK
    lefts = range(0, source.width, width)
    return [Window(0, left, source.height, min(left + width, source.width)) for left in lefts]


def strips(block: Window) -> list[Window]:
    """As `blend` yields them."""
    cuts = [
        block.top,
        *range(block.top // BLOCK * BLOCK + BLOCK, block.bottom, BLOCK),
        block.bottom,
    ]
    return [replace(block, top=top, bottom=bottom) for top, bottom in pairwise(cuts)]


def blend(
    job: SlidingWindow, source: ImageSource, block: Window
) -> Iterator[tuple[Window, Outputs]]:
    """Yield the blended outputs of one block in strips from the top, with NaN on nodata.

    Tiles lie on the whole image's grid, so a pixel's result does not depend on the block that it
    was asked for in. Blocks can therefore be done alone, in any order, and again.
    """
    rows = job.tiling.spans(source.height, block.top, block.bottom)
    columns = job.tiling.spans(source.width, block.left, block.right)
    top, left, right = rows[0][0], columns[0][0], columns[-1][1]
    bottom = min(top + job.tiling.tile + BLOCK, rows[-1][1])
    sums = _RunningSums(job.shapes, Window(top, left, bottom, right))
    waiting = deque(strips(block))
    next_tops = [*(start for start, _ in rows[1:]), source.height]
    for tiles, next_top in zip(_run_rows(job, source, rows, columns), next_tops, strict=True):
        for tile in tiles:
            sums.add(tile)
        while waiting and waiting[0].bottom <= next_top:
            strip = waiting.popleft()
            yield strip, sums.mean(strip)
        finished_rows = min(waiting[0].top, next_top) - sums.window.top if waiting else 0
        if finished_rows:
            sums.move_down(finished_rows)


def unblended(job: SlidingWindow, source: ImageSource) -> Iterator[Tile]:
    """Yield every tile of the image that holds data, with the weights that `blend` gives it."""
    rows, columns = (job.tiling.spans(side, 0, side) for side in source.whole.shape)
    return chain.from_iterable(_run_rows(job, source, rows, columns))


def _run_rows(
    job: SlidingWindow, source: ImageSource, rows: list[Span], columns: list[Span]
) -> Iterator[Iterator[Tile]]:
    """A row is read while the model has the one before.

    It is one read: a striped TIFF would decode its whole width again for each tile.
    """
    windows = [Window(top, columns[0][0], bottom, columns[-1][1]) for top, bottom in rows]
    with ThreadPoolExecutor(1) as reader:
        read = source.read(windows[0])
        for row, following in zip_longest(windows, windows[1:]):
            ahead = reader.submit(source.read, following) if following else None
            yield _run_row(job, source, row, columns, *read)
            read = ahead.result() if ahead else read


def _run_row(
    job: SlidingWindow,
    source: ImageSource,
    row: Window,
    columns: list[Span],
    pixels: Pixels,
    valid: Valid,
) -> Iterator[Tile]:
    tiles = [replace(row, left=left, right=right) for left, right in columns]
    fade = job.tiling.weights(*tiles[0].shape)
    tiles = [tile for tile in tiles if valid[tile.within(row)].any()]
    for first in range(0, len(tiles), job.batch_size):
        batch = tiles[first : first + job.batch_size]
        cuts = [tile.within(row) for tile in batch]
        # Convolutions are fastest with the bands innermost, which a mosaic's rows are not.
        images = np.empty((len(cuts), *fade.shape, pixels.shape[2]), np.float32)
        for image, cut in zip(images, cuts, strict=True):
            image[:] = _filled(source.scaled(pixels[cut]), valid[cut])
        outputs = job.run(images)
        for index, (tile, cut) in enumerate(zip(batch, cuts, strict=True)):
            own = {name: values[index] for name, values in outputs.items()}
            yield Tile(tile, own, fade * valid[cut])


def _filled(image: Floats, valid: Valid) -> Floats:
    """With nodata in the tile's mean colour: one NaN would poison the whole tile."""
    if not valid.all():
        image[~valid] = image[valid].mean(0, dtype=np.float64)
    return image
