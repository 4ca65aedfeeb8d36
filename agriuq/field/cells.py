"""A regular grid from a raster's corner. A pixel belongs to the cell that holds its centre."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from agriuq.geo.grid import Shapes
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

_ROUNDING = 1e-6


@dataclass(frozen=True)
class CellGrid:
    raster: tuple[int, int]
    size: tuple[float, float]
    """Height and width, of one pixel or more."""

    @classmethod
    def of(cls, raster: tuple[int, int], size: NDArray[np.float64]) -> "CellGrid":
        height, width = np.round(size, 9).tolist()
        return cls(raster, (height, width))

    @property
    def shape(self) -> tuple[int, int]:
        cells = np.divide(self.raster, self.size)
        rows, columns = (max(math.ceil(count - _ROUNDING), 1) for count in cells)
        return rows, columns

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def zeros(self, *layers: int) -> Floats:
        return np.zeros((*layers, *self.shape), np.float32)

    def add(self, sums: Floats, window: Window, values: NDArray[Any]) -> None:
        """The window's values, to each cell's sum."""
        spans = (window.top, window.bottom), (window.left, window.right)
        rows, columns = (self._of(np.arange(*span), axis) for axis, span in enumerate(spans))
        for axis, cells in ((1, columns), (0, rows)):
            starts = np.flatnonzero(np.diff(cells, prepend=-1))
            values = np.add.reduceat(values, starts, axis, np.float64)
        sums[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] += values

    def with_slivers(self, values: NDArray[Any]) -> NDArray[Any]:
        """A last row or column that is too thin to hold a pixel's centre follows its neighbour."""
        last = (self._of(np.array(length - 1), axis) for axis, length in enumerate(self.raster))
        return values[np.ix_(*map(np.minimum, map(np.arange, self.shape), last))]

    def boxes(self, rows: NDArray[Any], columns: NDArray[Any], lengths: Any = 1) -> Shapes:
        """In the raster's columns and rows. Each spans `lengths` cells of its row."""
        height, width = self.size
        right, bottom = (columns + lengths) * width, (rows + 1) * height
        return np.asarray(shapely.box(columns * width, rows * height, right, bottom))

    def _of(self, pixels: NDArray[Any], axis: int) -> NDArray[np.int64]:
        return np.asarray((pixels + 0.5) / self.size[axis]).astype(np.int64)
