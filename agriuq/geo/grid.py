"""Georeferencing: a raster's grid on the ground, and its coordinate reference system (CRS)."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.warp
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from agriuq.errors import UserError
from agriuq.geo.windows import Window

WGS84 = CRS.from_epsg(4326)
Shapes = NDArray[Any]
"""An array of shapely geometries."""
_GRID_TOLERANCE = 0.005
LOCAL_METRES = CRS.from_wkt('LOCAL_CS["Local coordinates",UNIT["metre",1]]')
_MAX_PRJ_BYTES = 2**16


def reproject(shapes: Shapes, source: CRS | None, target: CRS | None) -> Shapes:
    """Reproject geometries from the `source` CRS to the `target` CRS.

    If either CRS is missing, the two are taken to be the same. So are two local CRSs, but for their
    units, since files do not keep what tells them apart. A geometry that cannot be expressed in the
    target becomes an empty polygon.
    """
    if not (source and target) or source == target:
        return shapes
    if is_local(source) and is_local(target):
        old, new = metres_per_unit(source), metres_per_unit(target)
        return apply_affine(Affine.scale(old / new), shapes) if old and new else shapes
    if is_local(source) or is_local(target):
        return np.full(len(shapes), shapely.Polygon())

    def move(points: NDArray[np.float64]) -> NDArray[np.float64]:
        moved = rasterio.warp.transform(source, target, *points.T)
        return np.asarray_chkfinite(moved, np.float64).T

    try:
        return np.asarray(shapely.transform(shapes, move))
    except (CPLE_BaseError, ValueError):
        if len(shapes) == 1:
            return np.array([shapely.Polygon()])
        # Retry one by one, so that only the geometries that fail become empty.
        return np.concatenate([reproject(part, source, target) for part in shapes[:, None]])


def apply_affine(transform: rasterio.Affine, shapes: Shapes) -> Shapes:
    """Return the geometries with an affine transform applied to their coordinates."""
    return np.asarray(shapely.transform(shapes, lambda at: np.column_stack(transform @ at.T)))


def window_transform(window: Window) -> Affine:
    """Return the transform from a window's own pixel coordinates to the whole image's."""
    return Affine.translation(window.left, window.top)


def window_box(window: Window) -> shapely.Polygon:
    """Return a window's rectangle in pixel coordinates (column, row)."""
    return shapely.box(window.left, window.top, window.right, window.bottom)


@dataclass(frozen=True)
class GeoGrid:
    """The pixel grid of a georeferenced raster with a known ground sampling distance (GSD)."""

    crs: CRS
    transform: rasterio.Affine
    height: int
    width: int

    def to_crs(self, shapes: Shapes, crs: CRS) -> Shapes:
        """Convert geometries from pixel coordinates (column, row) to coordinates in `crs`."""
        return reproject(apply_affine(self.transform, shapes), self.crs, crs)

    @cached_property
    def metric_crs(self) -> CRS:
        """An equal-area CRS in metres, centred on the raster.

        Areas are true in it everywhere, and lengths are true near the raster. A local CRS stays
        local.
        """
        if is_local(self.crs):
            return LOCAL_METRES
        (centre,) = self.to_crs(shapely.points([[self.width / 2, self.height / 2]]), WGS84)
        return CRS.from_dict(proj="laea", lon_0=centre.x, lat_0=centre.y, datum="WGS84", units="m")

    @cached_property
    def pixel_size(self) -> NDArray[np.float64]:
        """A pixel's height and width on the ground, in metres.

        A CRS such as UTM is true to a few parts in 10,000. Its nominal metres are then kept, so
        that a cell of 1 m is a whole number of pixels where a GIS says so.
        """
        true_size = np.asarray(np.linalg.norm(self._pixel_sides, axis=1))
        if self.crs.is_geographic:
            return true_size
        nominal_size = self._size_in_crs_units * self.crs.units_factor[1]
        return np.asarray(
            nominal_size if np.allclose(nominal_size, true_size, _GRID_TOLERANCE, 0) else true_size
        )

    @property
    def is_in_metres(self) -> bool:
        """Whether the CRS's own unit is a metre on the ground here, as in UTM."""
        return bool(np.allclose(self._size_in_crs_units, self.pixel_size, 1e-9, 0))

    @property
    def _size_in_crs_units(self) -> NDArray[np.float64]:
        linear = self.transform
        return np.asarray(np.hypot([linear.b, linear.a], [linear.e, linear.d]))

    @cached_property
    def squareness(self) -> float:
        """The sine of the angle at which rows and columns meet on the ground.

        It is below 1 for a sheared grid, and for a rotated one in degrees.
        """
        directions = self._pixel_sides / np.linalg.norm(self._pixel_sides, axis=1, keepdims=True)
        return round(abs(float(np.linalg.det(directions))), 6)

    @property
    def pixel_area(self) -> float:
        """A pixel's area on the ground, in square metres."""
        return float(self.pixel_size.prod()) * self.squareness

    @cached_property
    def _pixel_sides(self) -> NDArray[np.float64]:
        """The central pixel's sides down and across, as vectors `(2, 2)` in metres."""
        x, y = self.width / 2, self.height / 2
        corners = shapely.points([(x, y), (x, y + 1), (x + 1, y)])
        on_ground = shapely.get_coordinates(self.to_crs(corners, self.metric_crs))
        return np.asarray(on_ground[1:] - on_ground[0])


def is_local(crs: CRS | None) -> bool:
    """Tell whether a CRS is local: a plane with no place on the globe, as without GNSS."""
    return crs is not None and crs.to_wkt().startswith(("LOCAL_CS", "ENGCRS"))


def metres_per_unit(crs: CRS) -> float | None:
    """Return the length of a local CRS's unit, or None if the CRS names no unit of length."""
    unit, metres = crs.units_factor
    return None if unit.lower() in ("unknown", "degree") else float(metres)


def crs_name(crs: CRS | None) -> str:
    """Return what a message calls a CRS."""
    if not crs:
        return "no CRS"
    return "a local CRS" if is_local(crs) else str(crs)


def adopt_prj(path: Path, dataset: Any) -> list[Path]:
    """Give a rasterio dataset without a CRS that of the `.prj` beside it, and list the file used.

    GDAL reads the world file of a TIFF, JPEG or PNG, but not the `.prj` that comes with it.
    """
    if dataset.crs or dataset.transform.is_identity:
        return []
    names = (stem + suffix for stem in (path.name, path.stem) for suffix in (".prj", ".PRJ"))
    file = next(filter(Path.is_file, map(path.absolute().with_name, names)), None)
    if file is None:
        return []
    with file.open(encoding="utf-8-sig", errors="replace") as content:
        crs = _parse_prj(content.read(_MAX_PRJ_BYTES).strip())
    if crs and not (crs.is_geographic and np.abs(dataset.bounds).max() > 360):
        dataset._crs = crs  # rasterio's setter would write to the file.
        return [file]
    if file.with_suffix(".shp").exists():  # The file is that Shapefile's.
        return []
    fault = "is in degrees, which its coordinates are not" if crs else "holds no CRS as WKT"
    raise UserError(
        f"{file}, the CRS of {path.name}, {fault}. Replace or delete it, or assign the raster's "
        "CRS in QGIS."
    )


@lru_cache(16)
def _parse_prj(text: str) -> CRS | None:
    """Return the CRS of a WKT text, under its EPSG code if it has one, or None if it is no WKT."""
    try:
        crs = CRS.from_wkt(text)
    except CRSError:
        return None
    code = crs.to_epsg(confidence_threshold=100)
    return CRS.from_epsg(code) if code else crs
