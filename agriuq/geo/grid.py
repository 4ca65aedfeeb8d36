"""Where a raster's pixels lie on the globe, and how large they truly are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import rasterio.warp
import shapely
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

WGS84 = CRS.from_epsg(4326)
Shapes = NDArray[Any]
_GRID_TOLERANCE = 0.005


def reproject(shapes: Shapes, source: CRS | None, target: CRS | None) -> Shapes:
    """Where either has no CRS, they are taken to be the same. What the target lacks is empty."""
    if not (source and target) or source == target:
        return shapes

    def move(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray_chkfinite(
            rasterio.warp.transform(source, target, *points.T), np.float64
        ).T

    try:
        return np.asarray(shapely.transform(shapes, move))
    except (CPLE_BaseError, ValueError):
        if len(shapes) == 1:
            return np.array([shapely.Polygon()])
        return np.concatenate([reproject(part, source, target) for part in shapes[:, None]])


def apply_affine(transform: rasterio.Affine, shapes: Shapes) -> Shapes:
    return np.asarray(shapely.transform(shapes, lambda at: np.column_stack(transform @ at.T)))


@dataclass(frozen=True)
class GeoGrid:
    """Of a raster that has a ground resolution. Its shapes are in columns and rows."""

    crs: CRS
    transform: rasterio.Affine
    height: int
    width: int

    def place(self, shapes: Shapes, crs: CRS) -> Shapes:
        return reproject(apply_affine(self.transform, shapes), self.crs, crs)

    @cached_property
    def metres(self) -> CRS:
        """Areas are true in it everywhere, and lengths near the raster."""
        (centre,) = self.place(shapely.points([[self.width / 2, self.height / 2]]), WGS84)
        return CRS.from_dict(proj="laea", lon_0=centre.x, lat_0=centre.y, datum="WGS84", units="m")

    @cached_property
    def pixel(self) -> NDArray[np.float64]:
        """A pixel's height and width in metres.

        A CRS such as UTM is true to a few parts in 10,000. Its own metres are kept, so that a cell
        of 1 m is a whole number of pixels where a GIS says so.
        """
        x, y = self.width / 2, self.height / 2
        steps = shapely.linestrings([[(x, y), (x, y + 1)], [(x, y), (x + 1, y)]])
        true = np.asarray(shapely.length(self.place(steps, self.metres)))
        if not self.crs.is_projected:
            return true
        linear = self.transform
        own = np.hypot([linear.b, linear.a], [linear.e, linear.d]) * self.crs.linear_units_factor[1]
        return np.asarray(own if np.allclose(own, true, _GRID_TOLERANCE, 0) else true)
