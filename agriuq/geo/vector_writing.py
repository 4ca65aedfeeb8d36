"""Tables and vector files, which take their names together when all are whole."""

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
    """Text has the type `object`."""
    return np.ma.MaskedArray(np.asarray(values, dtype), empty)


def write_layer(
    path: Path, shapes: Shapes, crs: CRS | None, columns: Columns, kind: str = "Polygon"
) -> None:
    """Or add to it."""
    options = {"COORDINATE_PRECISION": "8", "RFC7946": "YES"} if path.suffix == ".geojson" else {}
    if path.suffix == ".gpkg":
        for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom")):
            while name in map(str.lower, columns):
                name += "_"
            options[option] = name
    try:
        with warnings.catch_warnings(action="ignore"):  # Of a missing CRS, the notes have told.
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
    """Empty cells are None."""
    lists = [column.tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def with_all_digits(column: Column) -> Column:
    """So that `write_csv` does not round a user's numbers."""
    if column.dtype.kind != "f":
        return column
    exact = [Decimal(str(value)) for value in np.ma.getdata(column)]
    return as_column(exact, object, np.ma.getmaskarray(column))


def write_gpx(path: Path, points: Shapes, reasons: Sequence[str]) -> None:
    """In WGS 84: as numbered waypoints, and again as a route through them."""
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
