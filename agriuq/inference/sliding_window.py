"""Sliding-window inference: running a back end over overlapping tiles, and blending them."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise, zip_longest

import numpy as np

from agriuq.geo.source import ImageSource, Pixels, Valid
from agriuq.geo.windows import STRIP_HEIGHT, Window
from agriuq.inference.backend import Output, Outputs
from agriuq.inference.tiling import Tiling
from agriuq.uncertainty import Floats

Span = tuple[int, int]

PANEL = 20 * STRIP_HEIGHT
"""The greatest width, in pixels, of the part of an image that is blended in one pass."""


@dataclass(frozen=True, eq=False)
class SlidingWindow:
    """A sliding-window job: what to run on the tiles of an image, and how to lay them out."""

    run: Callable[[Floats], Outputs]
    """The function from tiles to named outputs.

    It takes `(batch, height, width, bands)` in 0–1, and gives `(batch, *shape, height, width)`.
    """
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
        """Add a tile's weighted outputs and its weights to the sums."""
        rows, columns = tile.window.within(self.window)
        self.weights[rows, columns] += tile.weights
        for name, sums in self.sums.items():
            sums[..., rows, columns] += tile.outputs[name] * tile.weights

    def mean(self, strip: Window) -> Outputs:
        """Return the weighted mean of each output over a strip, with NaN where no weight fell."""
        rows, columns = strip.within(self.window)
        weights = self.weights[rows, columns]
        weights = np.where(weights > 0, weights, np.float32(np.nan))
        return {name: sums[..., rows, columns] / weights for name, sums in self.sums.items()}

    def move_down(self, rows: int) -> None:
        """Drop the top `rows` rows of the sums, and open as many empty rows at the bottom."""
        for sums in (self.weights, *self.sums.values()):
            # Shift one plane at a time, since NumPy makes a temporary copy of overlapping slices.
            for plane in sums.reshape(-1, *self.window.shape):
                plane[:-rows] = plane[rows:]
                plane[-rows:] = 0
        window = self.window
        self.window = replace(window, top=window.top + rows, bottom=window.bottom + rows)


def panels(source: ImageSource) -> list[Window]:
    """Split an image into full-height panels no wider than `PANEL`.

    Blending one panel at a time keeps memory from growing with the image's width.
    """
    width = math.ceil(source.width / math.ceil(source.width / PANEL) / STRIP_HEIGHT) * STRIP_HEIGHT
    lefts = range(0, source.width, width)
    return [Window(0, left, source.height, min(left + width, source.width)) for left in lefts]


def strips(block: Window) -> list[Window]:
    """Split a block into the strips that `blend` yields, at multiples of `STRIP_HEIGHT`."""
    cuts = [
        block.top,
        *range(block.top // STRIP_HEIGHT * STRIP_HEIGHT + STRIP_HEIGHT, block.bottom, STRIP_HEIGHT),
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
    top = rows[0][0]
    left, right = columns[0][0], columns[-1][1]
    bottom = min(top + job.tiling.tile + STRIP_HEIGHT, rows[-1][1])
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
    """Yield the predicted tiles row by row, reading the next row while the model runs.

    Each row is read in one call, since a striped TIFF would decode its whole width again for each
    tile.
    """
    windows = [Window(top, columns[0][0], bottom, columns[-1][1]) for top, bottom in rows]
    with ThreadPoolExecutor(1) as reader:
        pixels, valid = source.read(windows[0])
        for row, next_row in zip_longest(windows, windows[1:]):
            prefetch = reader.submit(source.read, next_row) if next_row else None
            yield _run_row(job, source, row, columns, pixels, valid)
            if prefetch:
                pixels, valid = prefetch.result()


def _run_row(
    job: SlidingWindow,
    source: ImageSource,
    row: Window,
    columns: list[Span],
    pixels: Pixels,
    valid: Valid,
) -> Iterator[Tile]:
    """Yield the predicted tiles of one row in batches, skipping those that are all nodata."""
    tiles = [replace(row, left=left, right=right) for left, right in columns]
    fade = job.tiling.weights(*tiles[0].shape)
    tiles = [tile for tile in tiles if valid[tile.within(row)].any()]
    for first in range(0, len(tiles), job.batch_size):
        batch = tiles[first : first + job.batch_size]
        cuts = [tile.within(row) for tile in batch]
        # Convolutions are fastest with the bands innermost, and a raster is read band by band.
        images = np.empty((len(cuts), *fade.shape, pixels.shape[2]), np.float32)
        for image, cut in zip(images, cuts, strict=True):
            image[:] = _fill_nodata(source.scaled(pixels[cut]), valid[cut])
        outputs = job.run(images)
        for index, (tile, cut) in enumerate(zip(batch, cuts, strict=True)):
            tile_outputs = {name: values[index] for name, values in outputs.items()}
            yield Tile(tile, tile_outputs, fade * valid[cut])


def _fill_nodata(image: Floats, valid: Valid) -> Floats:
    """Fill a tile's nodata pixels with its mean colour, in place, and return the tile.

    A single NaN in the input would spread over the whole tile's output.
    """
    if not valid.all():
        image[~valid] = image[valid].mean(0, dtype=np.float64)
    return image
