"""Where the tiles of a sliding window lie, and how much each of their pixels counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tiling:
    tile: int
    overlap: int

    def spans(self, length: int, start: int, stop: int) -> list[tuple[int, int]]:
        """Along an axis of the whole image, the tiles that touch `start:stop`.

        The last tile is moved back inside the image, so none needs padding.
        """
        size = min(self.tile, length)
        starts = [*range(0, length - size, self.tile - self.overlap), length - size]
        return [(at, at + size) for at in starts if at < stop and at + size > start]

    def weights(self, height: int, width: int) -> NDArray[np.float32]:
        """1 inside, fading over the overlap to almost 0 at the edge, where a model sees least."""
        return np.outer(self._fade(height), self._fade(width)).astype(np.float32)

    def _fade(self, size: int) -> NDArray[np.float64]:
        to_edge = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
        return np.sin(np.pi / 2 * np.minimum(to_edge / max(self.overlap, 0.5), 1)) ** 2
