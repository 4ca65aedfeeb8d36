"""Running a function over overlapping tiles, and blending what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from agriuq.rasters.source import Source, Valid
from agriuq.rasters.tiling import Tiling, Window

Floats = NDArray[np.float32]
BLOCK = 256
"""The side of an output file's blocks. Strips end on them, so that each is written once."""
PANEL = 32 * BLOCK


@dataclass(frozen=True, eq=False)
class TileJob:
    run: Callable[[Floats], Floats]
    """`(batch, height, width, bands)` in 0–1 to `(batch, layers, height, width)`."""
    layers: int
    tiling: Tiling
    batch_size: int = 1


def panels(source: Source) -> list[Window]:
    """Columns of a bounded width, so that memory does not grow with the image."""
    lefts = range(0, source.width, PANEL)
    return [Window(0, left, source.height, min(left + PANEL, source.width)) for left in lefts]


def blend(job: TileJob, source: Source, block: Window) -> Iterator[tuple[Window, Floats]]:
    """The block's layers `(layers, height, width)`, NaN on nodata, in strips from the top.

    Tiles lie on the whole image's grid, so a pixel's result does not depend on the block that it
    was asked for in: blocks can be done alone, in any order, and again.
    """
    rows = job.tiling.spans(source.height, block.top, block.bottom)
    columns = job.tiling.spans(source.width, block.left, block.right)
    left, right = columns[0][0], columns[-1][1]
    # Weighted sums, and the weights as the last layer, for the rows that are still open.
    held = Window(rows[0][0], left, rows[0][0], right)
    sums = np.zeros((job.layers + 1, *held.shape), np.float32)
    for index, (top, bottom) in enumerate(rows):
        sums = np.pad(sums, ((0, 0), (0, bottom - held.bottom), (0, 0)))
        held = Window(held.top, left, bottom, right)
        tiles = [Window(top, start, bottom, stop) for start, stop in columns]
        for tile, layers, weight in _run_row(job, source, tiles):
            sums[:-1, *tile.within(held)] += layers * weight
            sums[-1, *tile.within(held)] += weight
        done = rows[index + 1][0] // BLOCK * BLOCK if index + 1 < len(rows) else block.bottom
        strip = Window(max(held.top, block.top), block.left, done, block.right)
        if strip.top < strip.bottom:
            finished = sums[:, *strip.within(held)]
            weights: Floats = np.where(finished[-1] > 0, finished[-1], np.nan)
            yield strip, (finished[:-1] / weights).astype(np.float32, copy=False)
            sums, held = sums[:, done - held.top :], Window(done, left, bottom, right)


def unblended(job: TileJob, source: Source) -> Iterator[tuple[Window, Floats, Floats]]:
    """Each tile with its layers, and the weights `(height, width)` that `blend` would give them."""
    columns = job.tiling.spans(source.width, 0, source.width)
    for top, bottom in job.tiling.spans(source.height, 0, source.height):
        yield from _run_row(job, source, [Window(top, a, bottom, b) for a, b in columns])


def _run_row(
    job: TileJob, source: Source, tiles: list[Window]
) -> Iterator[tuple[Window, Floats, Floats]]:
    row = replace(tiles[0], right=tiles[-1].right)
    # One read for the row: a striped TIFF would decode its whole width again for each tile.
    pixels, valid = source.read(row)
    fade = job.tiling.weights(*tiles[0].shape)
    tiles = [tile for tile in tiles if valid[tile.within(row)].any()]
    for first in range(0, len(tiles), job.batch_size):
        batch = tiles[first : first + job.batch_size]
        cuts = [tile.within(row) for tile in batch]
        results = job.run(np.stack([_filled(source.scaled(pixels[c]), valid[c]) for c in cuts]))
        for tile, cut, layers in zip(batch, cuts, results, strict=True):
            yield tile, layers, fade * valid[cut]


def _filled(image: Floats, valid: Valid) -> Floats:
    """With nodata in the tile's mean colour: one NaN would poison the whole tile."""
    if not valid.all():
        image[~valid] = image[valid].mean(0, dtype=np.float64)
    return image
