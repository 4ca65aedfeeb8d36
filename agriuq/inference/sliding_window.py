"""Running a function over overlapping tiles, and blending what it returns."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise, zip_longest

import numpy as np
from numpy.typing import NDArray

from agriuq.geo.source import ImageSource, Pixels, Valid
from agriuq.geo.windows import BLOCK, Window
from agriuq.inference.tiling import Tiling

Floats = NDArray[np.float32]
Span = tuple[int, int]
Tile = tuple[Window, Floats, Floats]
PANEL = 20 * BLOCK


@dataclass(frozen=True, eq=False)
class TileJob:
    run: Callable[[Floats], Floats]
    """`(batch, height, width, bands)` in 0–1 to `(batch, layers, height, width)`."""
    layers: int
    tiling: Tiling
    batch_size: int = 1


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


def blend(job: TileJob, source: ImageSource, block: Window) -> Iterator[tuple[Window, Floats]]:
    """The block's layers `(layers, height, width)`, NaN on nodata, in strips from the top.

    Tiles lie on the whole image's grid, so a pixel's result does not depend on the block that it
    was asked for in: blocks can be done alone, in any order, and again.
    """
    rows = job.tiling.spans(source.height, block.top, block.bottom)
    columns = job.tiling.spans(source.width, block.left, block.right)
    waiting = deque(strips(block))
    # Weighted sums, and the weights as the last layer, for the rows that are still open.
    height = min(job.tiling.tile + BLOCK, rows[-1][1] - rows[0][0])
    held = Window(rows[0][0], columns[0][0], rows[0][0] + height, columns[-1][1])
    sums = np.zeros((job.layers + 1, *held.shape), np.float32)
    next_tops = [*(top for top, _ in rows[1:]), source.height]
    for tiles, next_top in zip(_run_rows(job, source, rows, columns), next_tops, strict=True):
        for tile, layers, weight in tiles:
            sums[:-1, *tile.within(held)] += layers * weight
            sums[-1, *tile.within(held)] += weight
        while waiting and waiting[0].bottom <= next_top:
            finished = sums[:, *(strip := waiting.popleft()).within(held)]
            weights: Floats = np.where(finished[-1] > 0, finished[-1], np.nan)
            yield strip, (finished[:-1] / weights).astype(np.float32, copy=False)
        if waiting and (passed := min(waiting[0].top, next_top) - held.top):
            for layer in sums:
                layer[:-passed], layer[-passed:] = layer[passed:], 0
            held = replace(held, top=held.top + passed, bottom=held.bottom + passed)


def unblended(job: TileJob, source: ImageSource) -> Iterator[Tile]:
    """Each tile with its layers, and the weights `(height, width)` that `blend` would give them."""
    rows, columns = (job.tiling.spans(side, 0, side) for side in source.whole.shape)
    return chain.from_iterable(_run_rows(job, source, rows, columns))


def _run_rows(
    job: TileJob, source: ImageSource, rows: list[Span], columns: list[Span]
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
    job: TileJob,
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
        for tile, cut, layers in zip(batch, cuts, job.run(images), strict=True):
            yield tile, layers, fade * valid[cut]


def _filled(image: Floats, valid: Valid) -> Floats:
    """With nodata in the tile's mean colour: one NaN would poison the whole tile."""
    if not valid.all():
        image[~valid] = image[valid].mean(0, dtype=np.float64)
    return image
