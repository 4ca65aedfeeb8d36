"""Where the tiles of a sliding window lie, and how much each of their pixels counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]
"""The start and the stop of a tile along one axis."""


@dataclass(frozen=True)
class Tiling:
    """The layout of a sliding window: the side of its tiles and their overlap, in pixels."""

    tile: int
    overlap: int

    def before_scaling(self, scale: float) -> "Tiling":
        """Return the layout on an input's own grid that becomes this one at that working scale."""
        return Tiling(round(self.tile / scale), round(self.overlap / scale))

    def spans(self, length: int, start: int, stop: int) -> list[Span]:
        """Return the start and stop of each tile that touches `start:stop` along one axis.

        `length` is the whole image's size along that axis. The last tile is moved back inside the
        image, so none needs padding.
        """
        size = min(self.tile, length)
        starts = [*range(0, length - size, self.tile - self.overlap), length - size]
        spans = [(first, first + size) for first in starts]
        return [(first, end) for first, end in spans if first < stop and end > start]

    def shares(self, length: int, start: int, stop: int) -> dict[Span, NDArray[np.float32]]:
        """Return each of the `spans` with its pixels' shares in the blend along that axis.

        A share is 1 where a tile is alone, and fades over an overlap to almost 0 at the tile's
        edge, where a model has the least context. A pixel's weight is its two shares' product.
        """
        fade = self._fade(min(self.tile, length))
        total = np.zeros(length)
        for first, end in self.spans(length, 0, length):
            total[first:end] += fade
        spans = self.spans(length, start, stop)
        return {span: (fade / total[slice(*span)]).astype(np.float32) for span in spans}

    def _fade(self, size: int) -> NDArray[np.float64]:
        to_edge = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
        return np.sin(np.pi / 2 * np.minimum(to_edge / max(self.overlap, 0.5), 1)) ** 2
