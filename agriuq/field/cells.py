"""A regular grid of cells over a raster, for summing pixel values by cell."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from agriuq.geo.grid import Shapes
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

_ROUNDING = 1e-6
_ZONES_AT_ONCE = 50_000


@dataclass(frozen=True)
class CellGrid:
    """A regular grid of cells that starts at a raster's top left corner.

    A pixel belongs to the cell that holds its centre.
    """

    raster: tuple[int, int]
    """The raster's height and width in pixels."""
    size: tuple[float, float]
    """A cell's height and width in pixels. Each is at least 1, and may be fractional."""

    @classmethod
    def of(cls, raster: tuple[int, int], size: NDArray[np.float64]) -> "CellGrid":
        """Return the grid whose cells measure `size` pixels, with floating-point noise removed."""
        height, width = np.round(size, 9).tolist()
        return cls(raster, (height, width))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns of cells, counting partial ones at the border."""
        cells = np.divide(self.raster, self.size)
        rows, columns = (max(math.ceil(count - _ROUNDING), 1) for count in cells)
        return rows, columns

    @property
    def count(self) -> int:
        """The total number of cells."""
        return math.prod(self.shape)

    def zeros(self, *layers: int) -> Floats:
        """Return float32 zeros `(*layers, rows, columns)`, with one value for each cell."""
        return np.zeros((*layers, *self.shape), np.float32)

    def add(self, sums: Floats, window: Window, values: NDArray[Any]) -> None:
        """Add a window's `values` `(height, width)` to the cells' `sums` `(rows, columns)`."""
        rows = self._cell_index(np.arange(window.top, window.bottom), 0)
        columns = self._cell_index(np.arange(window.left, window.right), 1)
        for axis, cells in ((1, columns), (0, rows)):
            starts = np.flatnonzero(np.diff(cells, prepend=-1))
            values = np.add.reduceat(values, starts, axis, np.float64)
        sums[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] += values

    def with_slivers(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values` `(rows, columns)` with the slivers at the border filled in.

        A sliver is a last row or column of cells that is too thin to hold a pixel's centre. It
        takes the values of its neighbour.
        """
        height, width = self.raster
        rows = np.minimum(np.arange(self.shape[0]), self._cell_index(np.array(height - 1), 0))
        columns = np.minimum(np.arange(self.shape[1]), self._cell_index(np.array(width - 1), 1))
        filled: NDArray[Any] = values[np.ix_(rows, columns)]
        return filled

    def boxes(self, rows: NDArray[Any], columns: NDArray[Any]) -> Shapes:
        """Return the rectangles of the given cells, in the raster's pixel coordinates."""
        height, width = self.size
        right, bottom = (columns + 1) * width, (rows + 1) * height
        return np.asarray(shapely.box(columns * width, rows * height, right, bottom))

    def zones(
        self, values: NDArray[Any], among: NDArray[np.bool_]
    ) -> Iterator[tuple[Shapes, NDArray[np.integer]]]:
        """Yield batches of polygons and their values, one for each patch of equal cells.

        Only the cells `among` count. The polygons are in the raster's pixel coordinates.
        """
        traced = rasterio.features.shapes(values, among, transform=Affine.scale(*self.size[::-1]))
        while batch := list(islice(traced, _ZONES_AT_ONCE)):
            outlines = [shapely.geometry.shape(outline) for outline, _ in batch]
            yield np.array(outlines, object), np.array([value for _, value in batch], int)

    def _cell_index(self, pixels: NDArray[Any], axis: int) -> NDArray[np.int64]:
        """Return the index of the cell that holds each pixel's centre, along one axis."""
        return np.asarray((pixels + 0.5) / self.size[axis]).astype(np.int64)
