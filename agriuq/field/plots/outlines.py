"""The plots of a trial: from the user's file, or as a regular grid."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from agriuq.errors import UserError, abbreviate, match_name, suggest
from agriuq.field.cells import CellGrid
from agriuq.geo.grid import GeoGrid, Shapes, apply_affine, reproject
from agriuq.geo.vector_reading import VectorLayer, VectorTable, list_layers, on_grid, read_layer
from agriuq.geo.vector_writing import Column, Columns, as_column

MAX_PLOTS = 100_000
LAYOUT_COLUMNS = "plot", "row", "range"
"""The columns that `agriuq layout` gives each plot."""
_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".zip")
_ID_COLUMNS = "plot", "plotid", "plotids", "plotno", "plotnumber", "plotname", "id", "name"
_LEAST_REPAIR = 1e-3
"""The share by which a repair must change an outline's area, for the plot to be flagged."""
_HALF_PIXEL = 0.499
"""The radius of a circle that must fit into a plot, less what rounding may take."""
_AS_WRITTEN = {"datetime_as_string": True, "DATE_AS_STRING": "YES"}


@dataclass(frozen=True, eq=False)
class Plots:
    """The plots of a trial: their geometries, their attributes and the areas that are measured."""

    shapes: Shapes
    """The geometries as the user drew them, in `crs`."""
    crs: CRS | None
    columns: Columns
    """The plots' own attributes, which are copied to the output."""
    ids: Column
    """The one of those columns that names the plots. No two have the same value."""
    outlines: Shapes
    """The polygons that are measured, in the orthomosaic's pixel coordinates. Some may be empty."""
    areas: NDArray[np.float64]
    """The outlines' areas in square metres, or NaN if the orthomosaic has no CRS."""
    repaired: Sequence[int] = ()
    """The indices of the plots whose outlines crossed themselves."""
    notes: Sequence[str] = ()
    layer: VectorLayer | None = None
    """What they were read from, unless they are a grid."""

    def moved(self, source: GeoGrid | None, target: GeoGrid | None) -> "Plots":
        """Return the plots with their outlines on another flight's grid."""
        if source == target or not (source and target):
            return self
        outlines = apply_affine(~target.transform, source.to_crs(self.outlines, target.crs))
        return replace(self, outlines=outlines)

    def shrunk(self, metres: float, grid: GeoGrid) -> "Plots":
        """Return the plots with their outlines buffered inwards by `metres`."""
        inner = shapely.buffer(grid.to_crs(self.outlines, grid.metric_crs), -metres)
        if shapely.is_empty(inner).all():
            raise UserError(f"--buffer {metres:g} leaves nothing of any plot. Give fewer metres.")
        outlines = apply_affine(~grid.transform, reproject(inner, grid.metric_crs, grid.crs))
        return replace(self, outlines=outlines, areas=shapely.area(inner))

    def require_pixel_wide(self, mosaic: Path) -> None:
        """Raise `UserError` if a plot is narrower than a pixel of the orthomosaic it lies on."""
        # Any other outline has over a pixel of area for each of its perimeter, or is empty, and
        # needs no buffer.
        narrow = shapely.area(self.outlines) < shapely.length(self.outlines)
        narrow[narrow] = shapely.is_empty(shapely.buffer(self.outlines[narrow], -_HALF_PIXEL))
        if narrow.any():
            raise UserError(
                f"These plots are narrower than a pixel of {mosaic}: "
                f"{abbreviate(self.ids[narrow].tolist())}. A plot must be at least one pixel wide, "
                "inside any --buffer. Widen or delete them, or give a smaller buffer."
            )


def read_plots(file: Path, name: str | None, raster: Any, grid: GeoGrid | None) -> Plots:
    """Read the plots from a vector file, and project them onto the rasterio dataset `raster`.

    `name` chooses the layer if the file has several. Invalid polygons are repaired. Points, lines
    or an empty layer raise a `UserError`.
    """
    layer = _choose_layer(file, name)
    table = read_layer(layer, max_features=MAX_PLOTS + 1, **_AS_WRITTEN)
    if len(table.shapes) > MAX_PLOTS:
        raise UserError(f"{layer} has over {MAX_PLOTS:,} plots. Divide it.")
    absent = shapely.is_missing(table.shapes) | shapely.is_empty(table.shapes)
    not_polygons = ~absent & (shapely.get_dimensions(table.shapes) < 2)
    if not_polygons.any():
        raise UserError(
            f"{layer} has points or lines, which have no cover: feature "
            f"{abbreviate(np.flatnonzero(not_polygons) + 1)}. Give each plot as a polygon, "
            "such as by a buffer in QGIS."
        )
    if absent.all():
        raise UserError(f"{layer} holds no plots. Draw some, and save the layer's edits.")
    in_pixels = on_grid(layer, np.where(absent, shapely.Polygon(), table.shapes), table.crs, raster)
    outlines = np.array([_repaired(shape) for shape in in_pixels], object)
    is_changed = ~np.isclose(shapely.area(outlines), shapely.area(in_pixels), _LEAST_REPAIR, 0)
    columns, key = _named_columns(table)
    notes = []
    if is_changed.any():
        notes.append(
            f"In {layer}, the outline of {key} {abbreviate(columns[key][is_changed].tolist())} "
            "crosses itself, so only what it encloses is measured. Put its corners in order."
        )
    if bool(table.crs) != bool(raster.crs):
        notes.append(
            f"Of {layer} and the orthomosaic, only one has a CRS. Both are taken to be in it."
        )
    if not grid:
        notes.append("The orthomosaic has no CRS, so the plots' areas are unknown.")
    return Plots(
        shapes=table.shapes,
        crs=table.crs or raster.crs,
        columns=columns,
        ids=columns[key],
        layer=layer,
        outlines=outlines,
        areas=_areas(outlines, grid),
        repaired=np.flatnonzero(is_changed).tolist(),
        notes=notes,
    )


def grid_plots(width: float, height: float, grid: GeoGrid) -> Plots:
    """Return a regular grid of plots of `width` × `height` metres, from the raster's corner."""
    size = np.array([height, width]) / grid.pixel_size
    if size.min() < 2 * _HALF_PIXEL:
        raise UserError(
            f"--grid {width:g}x{height:g} gives plots that are narrower than a pixel, which is "
            f"{grid.pixel_size[size.argmin()]:.3g} m. Give larger ones: each must be at least one "
            f"pixel wide, and the limit is {MAX_PLOTS:,} plots."
        )
    cells = CellGrid.of((grid.height, grid.width), size)
    if cells.count > MAX_PLOTS:
        raise UserError(
            f"--grid {width:g}x{height:g} gives {cells.count:,} plots, and the limit is "
            f"{MAX_PLOTS:,}. Give larger ones."
        )
    rows, columns = np.indices(cells.shape).reshape(2, -1)
    boxes = cells.boxes(rows, columns)
    numbers = {"plot": np.arange(cells.count), "row": rows, "column": columns}
    own = {name: as_column(values + 1) for name, values in numbers.items()}
    return Plots(
        shapes=grid.to_crs(boxes, grid.crs),
        crs=grid.crs,
        columns=own,
        ids=own["plot"],
        outlines=boxes,
        areas=_areas(boxes, grid),
    )


def _choose_layer(file: Path, name: str | None) -> VectorLayer:
    """Return the layer called `name` or, without a name, the file's only layer or its layout."""
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    if file.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{file} is no GeoPackage, GeoJSON or Shapefile (.shp). Export it as one.")
    layers = {layer.name: layer for layer in list_layers(file)}
    if name is not None:
        matched = match_name(name, layers)
        if not matched:
            raise UserError(f"{file} has no layer {name}. {suggest(name, layers)}")
        return layers[matched]
    if not layers:
        raise UserError(f"{file} holds no plots. Draw some, and save the layer's edits.")
    own = layers.get(file.stem)
    if own and set(LAYOUT_COLUMNS) <= read_layer(own, max_features=1).columns.keys():
        return own
    if len(layers) > 1:
        raise UserError(
            f"{file} has the layers {abbreviate(layers)}. Choose the plots with --layer."
        )
    return next(iter(layers.values()))


def _named_columns(table: VectorTable) -> tuple[Columns, str]:
    """Return a layer's columns, and the name of one that has another value for each plot.

    That is one with a usual name, or else the first. The feature ids are added as `fid` if none of
    those will do, or if they are more than row numbers.
    """
    columns = {key: _column(values, table.dtypes[key]) for key, values in table.columns.items()}
    usual = [
        key
        for name in _ID_COLUMNS
        for key in columns
        if re.sub(r"[\W_]", "", key.casefold()) == name
    ]
    unique = [
        key
        for key in (*usual, *list(columns)[:1])
        if len(set(columns[key].compressed().tolist())) == len(table.ids)
    ]
    are_row_numbers = np.ptp(table.ids - np.arange(len(table.ids))) == 0 and table.ids[0] in (0, 1)
    names = {key.casefold() for key in columns}
    if unique and (are_row_numbers or names & {"id", "fid"}):
        return columns, unique[0]
    fid = "fid"
    while fid in names:
        fid += "_"
    return {fid: as_column(table.ids)} | columns, unique[0] if unique else fid


def _repaired(shape: Any) -> Any:
    """Return the polygonal part of a geometry, made valid. Parts that overlap count once."""
    if shape.geom_type != "GeometryCollection" and shape.is_valid:
        return shape
    parts = shapely.get_parts(shapely.make_valid(shape, method="structure", keep_collapsed=False))
    return shapely.union_all([shapely.Polygon(), *parts[shapely.get_dimensions(parts) == 2]])


def _areas(outlines: Shapes, grid: GeoGrid | None) -> NDArray[np.float64]:
    """Return the outlines' areas in square metres, or NaN without a georeferenced grid."""
    if not grid:
        return np.full(len(outlines), np.nan)
    return np.asarray(shapely.area(grid.to_crs(outlines, grid.metric_crs)))


def _column(values: NDArray[Any], dtype: str) -> Column:
    """Return an attribute as a column of its original type, with missing values masked.

    The type must be restored because integers with missing values are read as floats.
    """
    if values.dtype.kind == "f":
        return as_column(np.nan_to_num(values), dtype, np.isnan(values))
    if values.dtype.kind == "M":
        return as_column(values, empty=np.isnat(values))
    if values.dtype.kind == "O":
        return as_column([*map(_text, values)], object, [value is None for value in values])
    return as_column(values)


def _text(value: object) -> str:
    """Return an attribute's value as text, with lists as JSON and bytes as hexadecimal."""
    if isinstance(value, np.ndarray):
        return json.dumps(value.tolist(), ensure_ascii=False)
    return value.hex() if isinstance(value, bytes) else str(value)
