"""The lattice of a season: squares of ground that are the same ones in every flight.

A square is either drafted for training or reserved for check windows, on all dates alike. So no
flight's windows show plants that another flight's draft has taught.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio import Affine

from agriuq.geo.windows import Window

Square = tuple[int, int]
"""The column and the row of one square of a lattice."""
_ROUNDING = 1e-4
"""What keeps an edge that lies on a whole pixel from being rounded down to the one before."""


@dataclass(frozen=True)
class Lattice:
    """Where a season's squares lie in one flight, whatever its extent, pixel size and CRS."""

    transform: Affine
    """From the column and row of a square to the flight's pixel coordinates."""

    @classmethod
    def over(cls, whole: Window, side: int) -> "Lattice":
        """Return the lattice whose squares are an image's own blocks of about `side` pixels."""
        height, width = (length / max(1, round(length / side)) for length in whole.shape)
        return cls(Affine.scale(width, height))

    @property
    def side(self) -> float:
        """The side of a square in the flight's pixels."""
        return math.sqrt(abs(self.transform.determinant))

    def window(self, square: Square) -> Window:
        """Return the pixels of a square or, if it is turned, an upright box inside it."""
        linear = np.array(self.transform.column_vectors[:2]).T
        around = np.abs(linear).sum(1)
        half = around / (np.abs(np.linalg.inv(linear)) @ around).max() / 2
        centre = np.array(self.transform @ (square[0] + 0.5, square[1] + 0.5))
        edges = np.floor(np.add([centre - half, centre + half], _ROUNDING)).astype(int)
        (left, top), (right, bottom) = edges.tolist()
        return Window(top, left, bottom, right)

    def square_at(self, window: Window) -> Square:
        """Return the square in which a window's centre lies."""
        centre = (window.left + window.right) / 2, (window.top + window.bottom) / 2
        column, row = ~self.transform @ centre
        return math.floor(column), math.floor(row)

    def squares(self, whole: Window) -> Iterator[tuple[Square, Window]]:
        """Yield the squares that lie mostly on an image, each with its part of that."""
        bounds = _moved(whole, ~self.transform)
        for square in product(range(bounds.left, bounds.right), range(bounds.top, bounds.bottom)):
            window = self.window(square)
            if window.intersects(whole) and 2 * window.intersection(whole).area > window.area:
                yield square, window.intersection(whole)

    def from_flight(self, other: "Lattice", window: Window) -> Window:
        """Return the box around the ground that a window of another flight shows."""
        return _moved(window, self.transform @ ~other.transform)


def _moved(window: Window, transform: Affine) -> Window:
    """Return the box around a window's corners after a transform."""
    corners = product((window.left, window.right), (window.top, window.bottom))
    moved = np.array([transform @ corner for corner in corners])
    left, top = np.floor(moved.min(0) + _ROUNDING).astype(int).tolist()
    right, bottom = np.ceil(moved.max(0) - _ROUNDING).astype(int).tolist()
    return Window(top, left, bottom, right)
