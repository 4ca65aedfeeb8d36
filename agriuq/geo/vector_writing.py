"""Writing of vector layers and GPX files, and the attribute columns that go into them."""

import errno
import re
import shutil
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio.errors
import pyogrio.raw
import shapely
from gpxpy.gpx import GPX, GPXRoute, GPXRoutePoint, GPXWaypoint
from rasterio.crs import CRS

from agriuq.errors import first_line
from agriuq.geo.grid import Shapes
from agriuq.geo.plain_names import written_as_plain

Column = np.ma.MaskedArray[Any, Any]
Columns = Mapping[str, Column]
_DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".geojson": "GeoJSON"}
_REFUSED_LAYER = re.compile(r"\W|gpkg|sqlite_", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Features:
    """The geometries of a layer, with their attribute columns and their geometry type."""

    shapes: Shapes
    columns: Columns
    kind: str = "MultiPolygon"


def as_column(values: Any, dtype: Any = None, empty: Any = False) -> Column:
    """Return the values as an attribute column, masked where `empty` is true.

    A column of text needs the dtype `object`.
    """
    return np.ma.MaskedArray(np.asarray(values, dtype), empty)


def write_layer(
    path: Path,
    shapes: Shapes,
    crs: CRS | None,
    columns: Columns,
    kind: str = "Polygon",
    layer: str | None = None,
) -> None:
    """Write geometries and their attributes as `writing_layer` does, or under the name `layer`."""
    write_layers(path, {layer or layer_name(path): Features(shapes, columns, kind)}, crs)


@contextmanager
def writing_layer(
    path: Path, crs: CRS | None, kind: str = "Polygon"
) -> Iterator[Callable[[Shapes, Columns], None]]:
    """Yield a function that appends geometries and their attributes to a new vector file.

    The suffix chooses the format: `.gpkg`, `.shp` or `.geojson`. `kind` is the geometry type. The
    layer is named after the file, and the columns as `field_names` says.
    """
    with _writing(path) as plain:

        def append(shapes: Shapes, columns: Columns) -> None:
            features = Features(shapes, columns, kind)
            _write(plain, layer_name(path), features, crs, append=plain.exists())

        yield append


def write_layers(path: Path, layers: Mapping[str, Features], crs: CRS | None) -> None:
    """Write layers by their names. A GeoPackage that exists keeps its other layers."""
    with _writing(path) as plain:
        if path.suffix.lower() == ".gpkg" and path.exists():
            shutil.copyfile(path, plain)
        for name, features in layers.items():
            _write(plain, name, features, crs, append=False)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Yield the path to write a file at, and turn a failure into an `OSError`."""
    try:
        with written_as_plain(path) as plain:
            yield plain
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = f"It could not be written whole ({first_line(error)[:200]})"
        raise OSError(errno.EIO, cause, str(path)) from error


def _write(path: Path, layer: str, features: Features, crs: CRS | None, append: bool) -> None:
    columns = features.columns
    # pyogrio warns of a missing CRS, which the command's notes have already reported.
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(features.shapes),
            [np.ma.getdata(column) for column in columns.values()],
            field_names(columns),
            [np.ma.getmaskarray(column) for column in columns.values()],
            layer=None if path.suffix == ".shp" else layer,
            driver=_DRIVERS[path.suffix.lower()],
            geometry_type=features.kind,
            crs=crs.to_wkt() if crs else None,
            promote_to_multi=features.kind.startswith("Multi"),
            append=append,
            layer_options=_layer_options(path, columns),
        )


def field_names(columns: Collection[str]) -> list[str]:
    """Return the columns' names in a vector file, which does not tell letter cases apart.

    Of `Weed_cover` and `weed_cover`, the second becomes `weed_cover_2`.
    """
    wanted = {column.casefold() for column in columns}
    names: dict[str, str] = {}
    for column in columns:
        name, number = column, 1
        while name.casefold() in names or (number > 1 and name.casefold() in wanted):
            number += 1
            name = f"{column}_{number}"
        names[name.casefold()] = name
    return list(names.values())


def layer_name(path: Path) -> str:
    """Return the name of a file's layer: its stem, with a prefix if GeoPackage would refuse it."""
    return f"layer_{path.stem}" if _REFUSED_LAYER.match(path.stem) else path.stem


def _layer_options(path: Path, columns: Columns) -> dict[str, str]:
    options = {"COORDINATE_PRECISION": "8", "RFC7946": "YES"} if path.suffix == ".geojson" else {}
    if path.suffix == ".gpkg":
        # GeoPackage's own two columns must not take the name of an attribute.
        for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom")):
            while name in map(str.lower, columns):
                name += "_"
            options[option] = name
    return options


def stack_columns(tables: Sequence[Columns]) -> Columns:
    """Return the tables' rows one below the other. A column that a table lacks is empty there."""
    dtypes = {name: column.dtype for table in tables for name, column in table.items()}
    lengths = [len(next(iter(table.values()), ())) for table in tables]
    stacked = {}
    for name, dtype in dtypes.items():
        parts = [
            table.get(name, as_column(np.zeros(length), dtype, empty=True))
            for table, length in zip(tables, lengths, strict=True)
        ]
        empty = np.concatenate([np.ma.getmaskarray(part) for part in parts])
        stacked[name] = as_column(np.concatenate([part.data for part in parts]), empty=empty)
    return stacked


def as_rows(columns: Columns) -> list[dict[str, object]]:
    """Return the columns as a dictionary for each row, with None in the empty cells."""
    lists = [column.tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def with_all_digits(column: Column) -> Column:
    """Convert a column of floats to decimals, so that `write_csv` does not round them."""
    if column.dtype.kind != "f":
        return column
    exact = [Decimal(str(value)) for value in np.ma.getdata(column)]
    return as_column(exact, object, np.ma.getmaskarray(column))


def write_gpx(path: Path, points: Shapes, reasons: Sequence[str]) -> None:
    """Write WGS 84 points to a GPX file, as numbered waypoints and as a route through them."""
    gpx, route = GPX(), GPXRoute(path.stem)
    gpx.creator, gpx.routes = "agriuq", [route]
    for number, (point, reason) in enumerate(zip(points, reasons, strict=True), 1):
        place = round(point.y, 8), round(point.x, 8)
        gpx.waypoints.append(GPXWaypoint(*place, name=str(number), description=reason))
        route.points.append(GPXRoutePoint(*place, name=str(number), description=reason))
    path.write_text(gpx.to_xml("1.1"), "utf-8")
