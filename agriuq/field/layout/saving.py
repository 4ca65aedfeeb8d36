"""Saving a trial's plots into a file that may hold a field book, other layers and styles."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from rasterio.crs import CRS

from agriuq.errors import UserError, abbreviate
from agriuq.field.layout.trial import TrialPlots
from agriuq.field.plots.outlines import LAYOUT_COLUMNS
from agriuq.files import publishing_path, release_geopackage
from agriuq.geo.geopackage import column_type, open_geopackage
from agriuq.geo.grid import reproject
from agriuq.geo.vector_reading import VectorLayer, VectorTable, list_layers, read_layer
from agriuq.geo.vector_writing import as_rows, field_names, layer_name, write_layer


def save_plots(plots: TrialPlots, path: Path, force: bool = False) -> None:
    """Write the plots as a GeoPackage or as GeoJSON.

    Of a GeoPackage that exists, only the plots' layer changes. If that has the same plots, they
    keep their feature ids and other columns. Otherwise those columns are lost, which needs `force`.
    """
    layers = _layers(path, force)
    named = [layer for layer in layers if layer.name == layer_name(path)]
    layer = layers[0] if len(layers) == 1 else next(iter(named), None)
    if layer:
        saved = read_layer(layer)
        if ids := _same_plots(saved, plots):
            _update(layer, ids, plots, saved.crs)
            return
        added = [name for name in saved.columns if name not in LAYOUT_COLUMNS]
        if added and not force:
            raise UserError(
                f"{path} has other plots, with the columns {abbreviate(added)}, which would be "
                "lost. Keep its rows, ranges and numbering, or rename that file first."
            )
    name = layer.name if layer else None
    release_geopackage(path)
    with publishing_path(path) as staged:
        if layers:
            shutil.copyfile(path, staged)
        write_layer(staged, plots.shapes, plots.crs, plots.columns, layer=name)


def _layers(path: Path, force: bool) -> list[VectorLayer]:
    """List the layers of a GeoPackage that exists. With `force`, a damaged one has none."""
    if not (path.suffix.lower() == ".gpkg" and path.exists()):
        return []
    try:
        return list_layers(path)
    except UserError:
        if not force:
            raise
        return []


def _same_plots(table: VectorTable, plots: TrialPlots) -> list[int] | None:
    """Return each plot's feature id, if the layer has the same numbers at the same positions."""
    if not set(LAYOUT_COLUMNS) <= table.columns.keys():
        return None
    ids = dict(zip(_positions(table.columns), table.ids.tolist(), strict=True))
    wanted = _positions(plots.columns)
    is_same = len(table.ids) == len(wanted) and ids.keys() == set(wanted)
    return [ids[position] for position in wanted] if is_same else None


def _positions(columns: Mapping[str, np.ndarray]) -> list[tuple[object, ...]]:
    return list(zip(*(columns[name].tolist() for name in LAYOUT_COLUMNS), strict=True))


def _update(layer: VectorLayer, ids: list[int], plots: TrialPlots, crs: CRS | None) -> None:
    """Give the features their new outlines and the columns of any field book, in a transaction."""
    shapes = reproject(plots.shapes, plots.crs, crs)
    book = {name: values for name, values in plots.columns.items() if name not in LAYOUT_COLUMNS}
    book = dict(zip(field_names(book), book.values(), strict=True))
    with open_geopackage(layer.file) as package:
        package.begin()
        table = package.table(layer.name)
        for name, values in book.items():
            package.replace_column(table, name, column_type(np.ma.getdata(values).tolist()[0]))
        rows = as_rows(book) or [{}] * len(ids)
        for fid, shape, row in zip(ids, shapes, rows, strict=True):
            package.update(table, fid, {**row, table.geometry_column: table.encode(shape)})
        package.commit()
