"""Reading of vector layers from a GeoPackage, a Shapefile or GeoJSON."""

import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyogrio
import pyogrio.errors
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from agriuq.errors import UserError, abbreviate, first_line
from agriuq.geo.grid import Shapes, apply_affine, crs_name, is_local, reproject
from agriuq.geo.plain_names import STAND_IN, is_plain, linked_as_plain

MAX_MEGABYTES = 200
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson")
_POLYGONS = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON


@dataclass(frozen=True)
class VectorLayer:
    """A named layer in a vector file."""

    file: Path
    name: str

    def name_from(self, root: Path) -> str:
        """Return what a config calls the layer: its file, unless it has a name of its own."""
        return os.path.relpath(self.file, root) if self.name == self.file.stem else self.name

    def __str__(self) -> str:
        return str(self.file) if self.name == self.file.stem else f"{self.file} ({self.name})"


@dataclass(frozen=True, eq=False)
class VectorTable:
    """A layer's features: their geometries, CRS, feature ids and attribute columns."""

    shapes: Shapes
    crs: CRS | None
    ids: NDArray[np.int64]
    columns: dict[str, NDArray[Any]]
    dtypes: dict[str, str]
    """Each column's data type as the file declares it."""


@dataclass(frozen=True, eq=False)
class PolygonFeatures:
    """A layer's polygons on a raster's grid, with their attribute columns."""

    polygons: NDArray[Any]
    """The polygons in the raster's pixel coordinates (column, row)."""
    columns: dict[str, NDArray[Any]]
    others: int
    """The number of other geometries, such as points and lines, that were left out."""


def list_layers(file: Path) -> list[VectorLayer]:
    """List a file's layers that have geometries, which leaves out QGIS's table of styles."""
    if file.stat().st_size > MAX_MEGABYTES * 1e6:
        raise UserError(f"{file} is over {MAX_MEGABYTES} MB. Export the polygons alone.")
    with _reading(file) as path:
        return [
            # A Shapefile's layer is named after the file.
            VectorLayer(file, file.stem if name == STAND_IN else name)
            for name, geometry_type in pyogrio.list_layers(path)
            if geometry_type
        ]


def read_layer(layer: VectorLayer, **options: Any) -> VectorTable:
    """Read a layer's features in two dimensions, passing `options` to `pyogrio.raw.read`."""
    with _reading(layer.file) as path:
        renamed = Path(path).stem == STAND_IN and STAND_IN in pyogrio.list_layers(path)[:, 0]
        meta, ids, wkb, values = pyogrio.raw.read(
            path, STAND_IN if renamed else layer.name, force_2d=True, return_fids=True, **options
        )
        shapes = shapely.from_wkb(wkb, on_invalid="fix")
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    if crs and crs.is_geographic and np.abs(shapely.get_coordinates(shapes)).max(initial=0) > 360:
        crs = None  # A GeoJSON file without a CRS passes for degrees, whatever it holds.
    return VectorTable(
        shapes=shapes,
        crs=crs,
        ids=ids,
        columns=dict(zip(meta["fields"], values, strict=True)),
        dtypes=dict(zip(meta["fields"], meta["dtypes"], strict=True)),
    )


def read_polygons(layer: VectorLayer, raster: Any) -> PolygonFeatures:
    """Read a layer's polygons into the pixel coordinates of a rasterio dataset."""
    table = read_layer(layer)
    shapes = table.shapes
    kept = np.isin(shapely.get_type_id(shapes), _POLYGONS) & ~shapely.is_empty(shapes)
    if not kept.any():
        raise UserError(f"{layer} holds no polygons. Draw some, and save the layer's edits.")
    columns = {name: column[kept] for name, column in table.columns.items()}
    others = ~kept & ~shapely.is_missing(shapes)
    polygons = on_grid(layer, shapes[kept], table.crs, raster)
    if shapely.is_empty(polygons).any():
        raise UserError(
            f"A polygon of {layer} lies beyond the CRS of {raster.name}. Move or delete it."
        )
    return PolygonFeatures(polygons, columns, int(others.sum()))


def on_grid(layer: VectorLayer, shapes: Shapes, crs: CRS | None, raster: Any) -> Shapes:
    """Convert geometries from `crs` to the pixel coordinates of a rasterio dataset.

    The bounding box of at least one of them must touch the raster.
    """
    if crs and raster.crs and is_local(crs) != is_local(raster.crs):
        raise UserError(
            f"{layer} ({crs_name(crs)}) cannot be placed on {raster.name} "
            f"({crs_name(raster.crs)}), since a local CRS has no place on the globe. Save the "
            "layer in the raster's CRS, as a GeoPackage."
        )
    placed = apply_affine(~raster.transform, reproject(shapes, crs, raster.crs))
    extent = shapely.box(0, 0, *raster.shape[::-1])
    if not shapely.intersects(shapely.envelope(placed), extent).any():
        raise UserError(
            f"No polygon of {layer} ({crs_name(crs)}) lies on {raster.name} "
            f"({crs_name(raster.crs)}). Check the layer's CRS, and that it is of this field."
        )
    return placed


@contextmanager
def _reading(file: Path) -> Iterator[str]:
    """Yield the path to read `file` at, silence warnings, and turn a failure into a `UserError`."""
    errors = (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        UnicodeDecodeError,
        zipfile.BadZipFile,
    )
    plain = nullcontext(file.absolute()) if is_plain(file) else linked_as_plain(file)
    try:
        with warnings.catch_warnings(action="ignore"), plain as path:
            is_zip = file.suffix.lower() == ".zip"
            yield f"/vsizip/{{{path}}}/{_zipped_source(file)}" if is_zip else str(path)
    except errors as error:
        raise UserError(
            f"{file} cannot be read as polygons ({first_line(error)[:200]}). Export it again; a "
            "Shapefile needs its .shx, .dbf and .prj beside it."
        ) from error


def _zipped_source(file: Path) -> str:
    """Return the place in a zip of its one vector file, or of its one folder of Shapefiles."""
    with zipfile.ZipFile(file) as archive:
        sizes = {PurePosixPath(entry.filename): entry.file_size for entry in archive.infolist()}
    found = [
        member
        for member in sizes
        if member.suffix.lower() in (*VECTOR_SUFFIXES, ".json") and not member.name.startswith(".")
    ]
    found = [member for member in found if member.suffix.lower() != ".json"] or found
    found = [member for member in found if len(member.parts) == 1] or found
    sources = {member.parent if member.suffix.lower() == ".shp" else member for member in found}
    if len(sources) != 1:
        raise UserError(
            f"{file} holds {abbreviate(found) or 'no Shapefile, GeoPackage or GeoJSON'}. Unpack "
            "it, and give the one file with the polygons."
        )
    if max(sizes[member] for member in found) > MAX_MEGABYTES * 1e6:
        raise UserError(f"{file} unpacks to over {MAX_MEGABYTES} MB. Export the polygons alone.")
    return "/".join(sources.pop().parts)
