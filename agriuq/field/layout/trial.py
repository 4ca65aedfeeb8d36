"""The plots of a rotated or skewed trial, from its four corners, and saving them."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray
from rasterio.crs import CRS

from agriuq.datasets.formats.geo import require_transform
from agriuq.errors import UserError, abbreviate
from agriuq.field.layout.fieldbook import FieldBook
from agriuq.field.layout.positions import Placement
from agriuq.field.plots.outlines import LAYOUT_COLUMNS, MAX_PLOTS
from agriuq.files import publishing_path, release_geopackage
from agriuq.geo.geopackage import FeatureTable, column_type, open_geopackage
from agriuq.geo.grid import GeoGrid, Shapes, apply_affine, crs_name, reproject, window_box
from agriuq.geo.images import open_raster
from agriuq.geo.vector_reading import VectorLayer, VectorTable, list_layers, read_layer
from agriuq.geo.vector_writing import (
    Columns,
    as_column,
    as_rows,
    field_names,
    layer_name,
    write_layer,
)

Corners = NDArray[np.float64]
"""Four points `(4, 2)`: the first range's start and end, then the last range's end and start."""
PlotPlace = tuple[int, int]
"""A plot's row and range, counted from 1."""
_LEAST_OVERLAP = 1e-3
"""The share of a plot that another must cover, for the two to do more than touch."""


@dataclass(frozen=True, eq=False)
class TrialPlots:
    """The plots of a trial in the order of their numbers, with their columns."""

    shapes: Shapes
    crs: CRS | None
    columns: Columns
    size: tuple[float, float] | None
    """A middle plot's sides along and across its range, in metres, if the CRS is known."""
    warnings: list[str]
    """What to check: plots that lie off the orthomosaic, and a field book's lines that misfit."""
    placement: Placement | None = None
    """Which of a field book's columns say where its lines belong."""

    @property
    def rows(self) -> list[dict[str, object]]:
        """Each plot's `plot`, `row` and `range`, with the columns of any field book."""
        return as_rows(self.columns)

    def nudged(self, shifts: Mapping[PlotPlace, tuple[float, float]]) -> "TrialPlots":
        """Return the plots with some of them moved, each by an x and a y in the CRS."""
        places = zip(self.columns["row"].tolist(), self.columns["range"].tolist(), strict=True)
        shapes = self.shapes.copy()
        for index, place in enumerate(places):
            if place in shifts:
                shapes[index] = shapely.affinity.translate(shapes[index], *shifts[place])
        warnings = [*self.warnings, *self._overlap_warning(shapes)] if shifts else self.warnings
        return replace(self, shapes=shapes, warnings=warnings)

    def _overlap_warning(self, shapes: Shapes) -> list[str]:
        """Return a warning that names the plots which would share ground, if any would."""
        pairs = shapely.STRtree(shapes).query(shapes, "intersects")
        first, second = pairs[:, pairs[0] < pairs[1]]
        shared = shapely.area(shapely.intersection(shapes[first], shapes[second]))
        overlaps = shared > _LEAST_OVERLAP * shapely.area(shapes[first])
        numbers = self.columns["plot"][np.column_stack([first, second])[overlaps]]
        named = [f"{one} and {other}" for one, other in sorted(numbers.tolist())]
        if not named:
            return []
        return [
            f"These plots overlap: {abbreviate(named)}. Plants on the ground that they share count "
            "in both. Move them apart, or give the plots a border."
        ]

    def joined_with(self, fieldbook: Path) -> "TrialPlots":
        """Return the plots with a field book's columns beside their own."""
        book = FieldBook.read(fieldbook).join(self.columns)
        warnings = [*self.warnings, *book.notes]
        return replace(self, columns=book.columns, warnings=warnings, placement=book.placement)


@dataclass(frozen=True, eq=False)
class TrialLayout:
    """How a trial is divided into plots."""

    corners: Corners
    """In the orthomosaic's CRS."""
    rows: int
    """The number of plots in a range."""
    ranges: int
    alleys: tuple[float, float] = (0, 0)
    """The width in metres between two rows, and between two ranges."""
    border: float = 0
    """The width in metres that is left out on each side of every plot."""
    serpentine: bool = False
    """Whether every other range is numbered backwards."""

    @classmethod
    def recover(cls, plots: TrialPlots, metric: CRS | None) -> "TrialLayout | None":
        """Return the layout that the plots at the trial's corners imply, if all four are there.

        A border cannot be told from the alleys, and is counted with them. `metric` is a CRS in
        metres.
        """
        places = zip(plots.columns["row"].tolist(), plots.columns["range"].tolist(), strict=True)
        indices = {place: index for index, place in enumerate(places)}
        rows, ranges = map(max, zip(*indices, strict=True))
        ends = (1, 1), (rows, 1), (rows, ranges), (1, ranges)
        if not indices.keys() >= set(ends):
            return None
        outer = plots.shapes[[indices[end] for end in ends]]
        if (shapely.get_num_coordinates(outer) != 5).any():
            return None
        rings, in_metres = (
            shapely.get_coordinates(shapes).reshape(4, 5, 2)
            for shapes in (outer, reproject(outer, plots.crs, metric))
        )
        corners, first = in_metres[range(4), range(4)], in_metres[0]
        own, whole = (np.linalg.norm(each[[1, 3]] - each[0], axis=1) for each in (first, corners))
        counts = np.array([rows, ranges])
        with np.errstate(all="ignore"):
            alleys = _extents(corners) * (1 - counts * own / whole) / (counts - 1).clip(1)
        row_alley, range_alley = np.nan_to_num(alleys).clip(0).round(4).tolist()
        numbers = {place: plots.columns["plot"][index] for place, index in indices.items()}
        serpentine = bool(numbers.get((1, 2), 0) > numbers.get((rows, 2), np.inf))
        return cls(rings[range(4), range(4)], rows, ranges, (row_alley, range_alley), 0, serpentine)

    def lay_on(self, mosaic: Path) -> TrialPlots:
        """Return the plots, or raise `UserError` if the layout is impossible or off the mosaic."""
        if self.rows * self.ranges > MAX_PLOTS:
            raise UserError(
                f"{self.rows:,} rows in {self.ranges:,} ranges are over {MAX_PLOTS:,} plots. "
                "Divide the trial."
            )
        with open_raster(mosaic) as raster:
            require_transform(raster)
            crs, transform = raster.dataset.crs, raster.dataset.transform
            grid = (
                GeoGrid(crs, transform, *raster.whole.shape) if raster.ground_resolution else None
            )
            (flown,) = apply_affine(transform, np.array([window_box(raster.whole)]))
        outline = shapely.Polygon(self.corners)
        self._require_placed(outline, flown, mosaic, crs)
        if not grid and (any(self.alleys) or self.border):
            raise UserError(
                f"{mosaic} has no CRS, which alleys and a border in metres need. "
                "Assign its CRS in QGIS."
            )
        metric = grid.metric_crs if grid and not grid.is_in_metres else crs
        corners = shapely.get_coordinates(reproject(np.array([outline]), crs, metric))[:4]
        ranges, rows = np.divmod(np.arange(self.rows * self.ranges), self.rows)
        if self.serpentine:
            rows = np.where(ranges % 2, self.rows - 1 - rows, rows)
        in_metres = self._cut(corners, rows, ranges)
        shapes = reproject(in_metres, metric, crs)
        numbers = {"plot": np.arange(len(rows)), "row": rows, "range": ranges}
        first, second, third = shapely.get_coordinates(in_metres[len(rows) // 2])[:3]
        size = float(np.linalg.norm(second - first)), float(np.linalg.norm(third - second))
        off = (~shapely.intersects(shapely.centroid(shapes), flown)).sum()
        return TrialPlots(
            shapes=shapes,
            crs=crs,
            columns={name: as_column(values + 1) for name, values in numbers.items()},
            size=size if grid else None,
            warnings=[f"{off} plots are not on {mosaic}. Check the corners."] if off else [],
        )

    def _require_placed(
        self, outline: shapely.Polygon, flown: shapely.Polygon, mosaic: Path, crs: CRS | None
    ) -> None:
        sides = np.roll(self.corners, -1, 0) - self.corners
        turns = _cross(sides, np.roll(sides, -1, 0))
        if not ((turns > 0).all() or (turns < 0).all()):
            raise UserError(
                "The corners do not go round a trial: its sides cross, or bend inwards. Give the "
                "first plot's outer corner, the end of the first range, the opposite corner, and "
                "the start of the last range."
            )
        left, bottom, right, top = flown.bounds
        reach = 10 * max(right - left, top - bottom)
        if not (
            outline.intersects(flown) and flown.dwithin(shapely.points(self.corners), reach).all()
        ):
            raise UserError(
                f"The corners do not lie on {mosaic}, which spans x from {left:.9g} to "
                f"{right:.9g} and y from {bottom:.9g} to {top:.9g} ({crs_name(crs)}). Give them "
                "in that CRS, each with x before y."
            )

    def _cut(self, corners: Corners, rows: NDArray[np.int64], ranges: NDArray[np.int64]) -> Shapes:
        """Return the plots at those places, counted from 0, by bilinear interpolation.

        Alleys and the border are measured at right angles to their own run, in the trial's middle.
        """
        start, end, opposite, last = corners
        extents = _extents(corners)
        u0, u1 = self._spans(rows, self.rows, self.alleys[0], extents[0], "rows")
        v0, v1 = self._spans(ranges, self.ranges, self.alleys[1], extents[1], "ranges")
        u, v = np.stack([u0, u1, u1, u0], 1)[..., None], np.stack([v0, v0, v1, v1], 1)[..., None]
        twist = start - end + opposite - last
        return np.asarray(
            shapely.polygons(start + u * (end - start) + v * (last - start) + u * v * twist)
        )

    def _spans(
        self, places: NDArray[np.int64], count: int, alley: float, extent: float, noun: str
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return where plots begin and end in one direction, as shares of the trial's `extent`."""
        pitch = (extent + alley) / count
        if pitch - alley - 2 * self.border <= 1e-6 * pitch:
            raise UserError(
                f"The trial is {extent:.4g} m across its {count} {noun}, so alleys of {alley:g} m "
                f"and a border of {self.border:g} m leave nothing of a plot. Give less, or swap "
                "the rows and the ranges."
            )
        begins = places * pitch
        return (begins + self.border) / extent, (begins + pitch - alley - self.border) / extent


def _extents(corners: Corners) -> NDArray[np.float64]:
    """Return a trial's width across its rows and across its ranges, in its middle."""
    start, end, opposite, last = corners
    along, across = (end - start + opposite - last) / 2, (last - start + opposite - end) / 2
    return np.asarray(abs(_cross(along, across)) / np.linalg.norm([across, along], axis=1))


def _cross(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])


def save_plots(
    plots: TrialPlots,
    path: Path,
    force: bool = False,
    dropped: Collection[str] = (),
    renamed: Mapping[str, str] | None = None,
) -> None:
    """Write the plots as a GeoPackage or as GeoJSON.

    Of a GeoPackage that exists, only the plots' layer changes. If that has the same plots, they
    keep their feature ids and other columns. Otherwise those columns are lost, which needs `force`.
    Before that, the columns `dropped` are removed, and those in `renamed` get their new names.
    """
    layers = _layers(path, force)
    named = [layer for layer in layers if layer.name == layer_name(path)]
    layer = layers[0] if len(layers) == 1 else next(iter(named), None)
    if layer:
        saved = read_layer(layer)
        if ids := _same_plots(saved, plots):
            _update(layer, ids, plots, saved.crs, dropped, renamed or {})
            return
        added = [name for name in saved.columns if name not in (*LAYOUT_COLUMNS, *dropped)]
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


def _update(
    layer: VectorLayer,
    ids: list[int],
    plots: TrialPlots,
    crs: CRS | None,
    dropped: Collection[str],
    renamed: Mapping[str, str],
) -> None:
    """Give the features their new outlines and the columns of any field book, in a transaction."""
    shapes = reproject(plots.shapes, plots.crs, crs)
    book = {name: values for name, values in plots.columns.items() if name not in LAYOUT_COLUMNS}
    with open_geopackage(layer.file) as package:
        package.begin()
        table = package.table(layer.name)
        for name in dropped:
            package.drop_column(table, name)
        for name, new_name in renamed.items():
            package.rename_column(table, name, new_name)
        table = package.table(layer.name)
        book = dict(zip(_free_names(book, table), book.values(), strict=True))
        for name, values in book.items():
            package.replace_column(table, name, column_type(np.ma.getdata(values).tolist()[0]))
        rows = as_rows(book) or [{}] * len(ids)
        for fid, shape, row in zip(ids, shapes, rows, strict=True):
            package.update(table, fid, {**row, table.geometry_column: table.encode(shape)})
        package.commit()


def _free_names(columns: Collection[str], table: FeatureTable) -> list[str]:
    """Return the columns' names in a layer, in which none can be the ids' or the geometries'."""
    reserved = {table.id_column.casefold(), table.geometry_column.casefold()}
    return field_names([f"fieldbook_{c}" if c.casefold() in reserved else c for c in columns])
