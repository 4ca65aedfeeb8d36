"""Writing of vector layers and GPX files, and the attribute columns that go into them."""

import errno
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import pyogrio.errors
import pyogrio.raw
import shapely
from rasterio.crs import CRS

from agriuq.geo.grid import Shapes

Column = np.ma.MaskedArray[Any, Any]
Columns = Mapping[str, Column]
_DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".geojson": "GeoJSON"}


def as_column(values: Any, dtype: Any = None, empty: Any = False) -> Column:
    """Return the values as an attribute column, masked where `empty` is true.

    A column of text needs the dtype `object`.
    """
    return np.ma.MaskedArray(np.asarray(values, dtype), empty)


def write_layer(
    path: Path, shapes: Shapes, crs: CRS | None, columns: Columns, kind: str = "Polygon"
) -> None:
    """Write geometries and their attributes to a vector file, appending if it exists.

    The suffix chooses the format: `.gpkg`, `.shp` or `.geojson`. `kind` is the geometry type.
    """
    options = {"COORDINATE_PRECISION": "8", "RFC7946": "YES"} if path.suffix == ".geojson" else {}
    if path.suffix == ".gpkg":
        # GeoPackage's own two columns must not take the name of an attribute.
        for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom")):
            while name in map(str.lower, columns):
                name += "_"
            options[option] = name
    try:
        # pyogrio warns of a missing CRS, which the command's notes have already reported.
        with warnings.catch_warnings(action="ignore"):
            pyogrio.raw.write(
                str(path.absolute()),
                shapely.to_wkb(shapes),
                [np.ma.getdata(column) for column in columns.values()],
                list(columns),
                [np.ma.getmaskarray(column) for column in columns.values()],
                driver=_DRIVERS[path.suffix],
                geometry_type=kind,
                crs=crs.to_wkt() if crs else None,
                promote_to_multi=kind == "MultiPolygon",
                append=path.exists(),
                layer_options=options,
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(errno.EIO, "It could not be written whole", str(path)) from error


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
    root = Element("gpx", version="1.1", creator="agriuq")
    root.set("xmlns", "http://www.topografix.com/GPX/1/1")
    route = Element("rte")
    SubElement(route, "name").text = path.stem
    for number, (point, reason) in enumerate(zip(points, reasons, strict=True), 1):
        for parent, tag in ((root, "wpt"), (route, "rtept")):
            stop = SubElement(parent, tag, lat=f"{point.y:.8f}", lon=f"{point.x:.8f}")
            SubElement(stop, "name").text = str(number)
            SubElement(stop, "desc").text = reason
    root.append(route)
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
