"""Polygons from a GIS: GeoPackage, Shapefile or GeoJSON."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyogrio.errors
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from agriuq.errors import UserError, first_line
from agriuq.geo.grid import Shapes, apply_affine, reproject

MAX_MEGABYTES = 200
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson")
_POLYGONS = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON


@dataclass(frozen=True)
class VectorLayer:
    file: Path
    name: str

    def __str__(self) -> str:
        return str(self.file) if self.name == self.file.stem else f"{self.file} ({self.name})"


@dataclass(frozen=True, eq=False)
class VectorTable:
    shapes: Shapes
    crs: CRS | None
    ids: NDArray[np.int64]
    columns: dict[str, NDArray[Any]]
    dtypes: dict[str, str]
    """Of the columns in the file."""


@dataclass(frozen=True, eq=False)
class PolygonFeatures:
    polygons: NDArray[Any]
    """In the raster's columns and rows."""
    columns: dict[str, NDArray[Any]]
    others: int
    """How many features are no polygons."""


def list_layers(file: Path) -> list[VectorLayer]:
    """Those with geometries: QGIS keeps its styles in a table beside them."""
    if file.stat().st_size > MAX_MEGABYTES * 1e6:
        raise UserError(f"{file} is over {MAX_MEGABYTES} MB. Export the polygons alone.")
    with _reading(file):
        return [
            VectorLayer(file, name) for name, kind in pyogrio.list_layers(file.absolute()) if kind
        ]


def read_layer(layer: VectorLayer, **options: Any) -> VectorTable:
    with _reading(layer.file):
        meta, ids, binary, values = pyogrio.raw.read(
            layer.file.absolute(), layer.name, force_2d=True, return_fids=True, **options
        )
        shapes = shapely.from_wkb(binary, on_invalid="fix")
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    if crs and crs.is_geographic and np.abs(shapely.get_coordinates(shapes)).max(initial=0) > 360:
        crs = None  # A GeoJSON file without a CRS passes for degrees, whatever it holds.
    columns, dtypes = (dict(zip(meta["fields"], x, strict=True)) for x in (values, meta["dtypes"]))
    return VectorTable(shapes, crs, ids, columns, dtypes)


def read_polygons(layer: VectorLayer, raster: Any) -> PolygonFeatures:
    """On the grid of a rasterio dataset."""
    table = read_layer(layer)
    shapes = table.shapes
    kept = np.isin(shapely.get_type_id(shapes), _POLYGONS) & ~shapely.is_empty(shapes)
    if not kept.any():
        raise UserError(f"{layer} holds no polygons. Draw some, and save the layer's edits.")
    columns = {name: column[kept] for name, column in table.columns.items()}
    others = ~kept & ~shapely.is_missing(shapes)
    if shapely.is_empty(polygons := on_grid(layer, shapes[kept], table.crs, raster)).any():
        raise UserError(
            f"A polygon of {layer} lies beyond the CRS of {raster.name}. Move or delete it."
        )
    return PolygonFeatures(polygons, columns, int(others.sum()))


def on_grid(layer: VectorLayer, shapes: Shapes, crs: CRS | None, raster: Any) -> Shapes:
    """In the columns and rows of a rasterio dataset, which one of them at least must touch."""
    placed = apply_affine(~raster.transform, reproject(shapes, crs, raster.crs))
    if not shapely.intersects(
        shapely.envelope(placed), shapely.box(0, 0, *raster.shape[::-1])
    ).any():
        raise UserError(
            f"No polygon of {layer} ({crs or 'no CRS'}) lies on {raster.name} "
            f"({raster.crs or 'no CRS'}). Check the layer's CRS, and that it is of this field."
        )
    return placed


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except errors as error:
        raise UserError(
            f"{file} cannot be read as polygons ({first_line(error)[:200]}). Export it again; a "
            "Shapefile needs its .shx, .dbf and .prj beside it."
        ) from error
