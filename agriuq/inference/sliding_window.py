"""Sliding-window inference: running a back end over overlapping tiles, and blending them.

Tiles lie on the input's own grid. At another working scale, each is resampled for the network, and
its outputs are resampled back before they are blended.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.resampling import GridShape, resize_image, resize_maps, scaled_shape
from agriuq.geo.source import ImageSource, Pixels, Valid
from agriuq.geo.white_balance import NO_GAINS, Gains, with_gains
from agriuq.geo.windows import CHUNK_SIDE, Window
from agriuq.inference.backend import Outputs, OutputShapes
from agriuq.inference.tiling import Span, Tiling
from agriuq.threads import map_ahead
from agriuq.uncertainty import Floats

PANEL_WIDTHS = CHUNK_SIDE, 40 * CHUNK_SIDE
"""The least and the greatest width, in pixels, of the part of an image that one pass blends."""
_BLENDING_BYTES, _TILE_BYTES = 2**28, 2**28
"""The memory to aim for in the sums of a panel, and in the tiles under way."""


@dataclass(frozen=True, eq=False)
class SlidingWindow:
    """A sliding-window job: what to run on the tiles of an image, and how to lay them out."""

    run: Callable[[Floats], Outputs]
    """The function from tiles to named outputs.

    It takes `(batch, height, width, bands)` in 0–1, and gives `(batch, *shape, height, width)`.
    """
    shapes: OutputShapes
    tiling: Tiling
    """The layout of the tiles as the network sees them."""
    batch_size: int = 1
    workers: int = 1
    """How many threads may call `run` at once. With 1, it runs in the caller's thread."""
    members: int = 1
    """How many members `run` combines, which decides the memory that a tile takes."""
    scale: float = 1
    """The factor by which the input is resampled for the network."""
    gains: Callable[[ImageSource], Gains] = lambda _: NO_GAINS
    """The function from an input to the factors on its bands, which are the same in all tiles."""

    @property
    def input_tiling(self) -> Tiling:
        """The layout of the tiles on the input's own grid."""
        return self.tiling.before_scaling(self.scale)

    def network_shape(self, shape: GridShape) -> GridShape:
        """Return the height and width to which a tile of the input is resampled."""
        return scaled_shape(shape, self.tiling.tile / self.input_tiling.tile)

    @property
    def bytes_per_pixel(self) -> int:
        """The size of all outputs for one pixel."""
        return 4 * sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def tiles_at_once(self) -> int:
        """How many tiles may be under way, which is few where there are many classes."""
        # Each member's probabilities are held twice while they are combined.
        inside = 2 * 4 * self.members * math.prod(self.shapes["probabilities"])
        return max(1, _TILE_BYTES // ((self.bytes_per_pixel + inside) * self.tiling.tile**2))

    def workers_for(self, source: ImageSource) -> int:
        """Return how many threads predict an image's tiles, or 0 if the caller's thread does.

        An image with too few tiles for them takes its tiles in turn, each on all cores.
        """
        workers = min(self.workers, self.tiles_at_once)
        tiles = math.prod(len(self.input_tiling.spans(n, 0, n)) for n in source.whole.shape)
        return workers if 1 < workers <= tiles else 0

    def panels(self, source: ImageSource) -> list[Window]:
        """Split an image into full-height panels, which are narrower where outputs are larger.

        Blending one panel at a time keeps memory from growing with the image's width.
        """
        rows = self.input_tiling.tile + CHUNK_SIDE
        chunks = _BLENDING_BYTES // (self.bytes_per_pixel * rows * CHUNK_SIDE)
        count = math.ceil(source.width / np.clip(chunks * CHUNK_SIDE, *PANEL_WIDTHS))
        width = math.ceil(source.width / count / CHUNK_SIDE) * CHUNK_SIDE
        return source.whole.split(source.height, width)


@dataclass(frozen=True, eq=False)
class Tile:
    """The outputs for the part of one tile that lies in a block, before any blending."""

    window: Window
    outputs: Outputs
    weights: Floats
    """Each pixel's share in the blend, `(height, width)`. Its shares in all tiles sum to 1."""
    valid: Valid


@dataclass(frozen=True, eq=False)
class _TileInput:
    """One tile's pixels `(height, width, bands)` and valid-data mask, as they were read."""

    window: Window
    pixels: Pixels
    valid: Valid


class _ChunkSums:
    """The weighted sum of each output over one chunk, which is the blend once all tiles are in."""

    def __init__(self, shapes: OutputShapes, window: Window) -> None:
        self.window = window
        self.valid = np.zeros(window.shape, bool)
        self.sums = {
            name: np.zeros((*shape, *window.shape), np.float32) for name, shape in shapes.items()
        }

    def add(self, tile: Tile) -> None:
        """Add the part of a tile that lies in this chunk."""
        shared = tile.window.intersection(self.window)
        here, there = shared.within(self.window), shared.within(tile.window)
        self.valid[here] = tile.valid[there]
        for name, sums in self.sums.items():
            sums[..., *here] += tile.outputs[name][..., *there] * tile.weights[there]

    def blended(self) -> Outputs | None:
        """Return the outputs with NaN on nodata, or None if the chunk is all nodata."""
        if not self.valid.any():
            return None
        if not self.valid.all():
            for sums in self.sums.values():
                np.copyto(sums, np.nan, where=~self.valid)
        return self.sums


def blend(
    tiles: Iterable[Tile], shapes: OutputShapes, block: Window
) -> Iterator[tuple[Window, Outputs | None]]:
    """Blend the tiles of `predict_tiles`, and yield each chunk of the block in reading order.

    A chunk without a valid pixel has None for its outputs, and takes neither time nor memory.
    """
    waiting = deque(block.chunks())
    begun: dict[Window, _ChunkSums] = {}

    def finished(above: int) -> Iterator[tuple[Window, Outputs | None]]:
        while waiting and waiting[0].bottom <= above:
            chunk = waiting.popleft()
            yield chunk, begun.pop(chunk).blended() if chunk in begun else None

    for tile in tiles:
        yield from finished(tile.window.top)
        for chunk in block.chunks(touching=tile.window):
            if chunk not in begun:
                begun[chunk] = _ChunkSums(shapes, chunk)
            begun[chunk].add(tile)
        del tile  # Or its outputs would stay in memory while the next are computed.
    yield from finished(block.bottom)


def predict_tiles(job: SlidingWindow, source: ImageSource, block: Window) -> Iterator[Tile]:
    """Yield the outputs of each tile that touches a block and holds data, row by row.

    Tiles lie on the whole image's grid, so a pixel's result does not depend on the block that it
    was asked for in. Blocks can therefore be done alone, in any order, and again.
    """
    rows = job.input_tiling.shares(source.height, block.top, block.bottom)
    columns = job.input_tiling.shares(source.width, block.left, block.right)
    batches = _batches(source, list(rows), list(columns), min(job.batch_size, job.tiles_at_once))
    workers = job.workers_for(source)
    run = partial(_run_batch, job, source, job.gains(source))
    for batch, outputs in map_ahead(run, batches, workers):
        for index, tile in enumerate(batch):
            window = tile.window
            kept = window.intersection(block)
            down, across = kept.within(window)
            yield Tile(
                window=kept,
                outputs={
                    name: _on_input_grid(values[index], window, kept)
                    for name, values in outputs.items()
                },
                weights=np.outer(
                    rows[window.top, window.bottom][down],
                    columns[window.left, window.right][across],
                ),
                valid=tile.valid[down, across],
            )
        del outputs


def _on_input_grid(values: Floats, tile: Window, part: Window) -> Floats:
    """Return a part of one of a tile's outputs, resampled if the network saw another size."""
    if values.shape[-2:] == tile.shape:
        return values[..., *part.within(tile)]
    return resize_maps(values, tile.shape, part.within(tile))


def _batches(
    source: ImageSource, rows: list[Span], columns: list[Span], size: int
) -> Iterator[list[_TileInput]]:
    """Yield the tiles that hold data in batches, while a thread reads the next row of them.

    Each row is read in one call, since a striped TIFF would decode its whole width again for each
    tile.
    """
    windows = [Window(top, columns[0][0], bottom, columns[-1][1]) for top, bottom in rows]
    for row, (pixels, valid) in zip(windows, map_ahead(source.read, windows, 1), strict=True):
        tiles = [replace(row, left=left, right=right) for left, right in columns]
        inputs = [_TileInput(t, pixels[t.within(row)], valid[t.within(row)]) for t in tiles]
        inputs = [tile for tile in inputs if tile.valid.any()]
        for first in range(0, len(inputs), size):
            yield inputs[first : first + size]


def _run_batch(
    job: SlidingWindow, source: ImageSource, gains: Gains, batch: list[_TileInput]
) -> tuple[list[_TileInput], Outputs]:
    shape = job.network_shape(batch[0].window.shape)
    # A raster is read band by band, and a graph takes its tiles so.
    images = np.moveaxis(np.empty((len(batch), batch[0].pixels.shape[2], *shape), "f4"), 1, -1)
    for image, tile in zip(images, batch, strict=True):
        pixels = fill_nodata(tile.pixels, tile.valid)
        if shape == tile.window.shape:
            image[:] = source.scaled(pixels)
        else:
            image[:] = resize_image(source.as_uint8(pixels), shape) / np.float32(255)
    return batch, job.run(with_gains(images, gains))
