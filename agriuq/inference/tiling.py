"""Where the tiles of a sliding window lie, and how much each of their pixels counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tiling:
    """The layout of a sliding window: the side of its tiles and their overlap, in pixels."""

    tile: int
    overlap: int

    def spans(self, length: int, start: int, stop: int) -> list[tuple[int, int]]:
        """Return the start and stop of each tile that touches `start:stop` along one axis.

        `length` is the whole image's size along that axis. The last tile is moved back inside the
        image, so none needs padding.
        """
        size = min(self.tile, length)
        starts = [*range(0, length - size, self.tile - self.overlap), length - size]
        spans = [(first, first + size) for first in starts]
        return [(first, end) for first, end in spans if first < stop and end > start]

    def weights(self, height: int, width: int) -> NDArray[np.float32]:
        """Return the blending weight of each pixel of a tile, `(height, width)`.

        It is 1 inside, and fades over the overlap to almost 0 at the edge, where a model has the
        least context.
        """
        return np.outer(self._fade(height), self._fade(width)).astype(np.float32)

    def _fade(self, size: int) -> NDArray[np.float64]:
        to_edge = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
        return np.sin(np.pi / 2 * np.minimum(to_edge / max(self.overlap, 0.5), 1)) ** 2
