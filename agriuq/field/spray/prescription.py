"""The prescription map: which cells to spray, so that the target's miss rate stays bounded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from agriuq.calibration.conformal import PROBABILITY_OF_BYTE, Doubles, cover_sums
from agriuq.calibration.guarantee import ConformalGuarantee
from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.errors import UserError
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.field.spray.threshold import MeasuredMiss, MissCurve, measured_miss, spray_threshold
from agriuq.geo.grid import WGS84, GeoGrid, Shapes
from agriuq.geo.qgis_styles import write_class_style
from agriuq.geo.vector_writing import as_column, writing_layer
from agriuq.uncertainty import Floats

MAX_CELLS = 4_000_000
DECISIONS = Class("leave", (171, 214, 196)), Class("spray", (213, 94, 0))
RATES, _NO_RATE = "_rates.tif", -9999
_CELLS_AT_ONCE = 50_000


def lay_cells(grid: GeoGrid, metres: float) -> CellGrid:
    """Return a grid of square cells of `metres` a side, unless they are too small or too many."""
    cells = CellGrid.of((grid.height, grid.width), metres / grid.pixel_size)
    if min(cells.size) < 1:
        raise UserError(
            f"--cell {metres:g} is less than a pixel of {grid.pixel_size.max():.3g} m. Give more."
        )
    if cells.count > MAX_CELLS:
        raise UserError(
            f"--cell {metres:g} gives {cells.count:,} cells, and the limit is {MAX_CELLS:,}. "
            "Give larger ones, or cut the mosaic up."
        )
    return cells


@dataclass(frozen=True)
class SprayRule:
    """The conformal rule that decides which cells of a grid are sprayed."""

    guarantee: ConformalGuarantee
    grid: GeoGrid
    cells: CellGrid
    targets: Mapping[int, str]
    """The names of the classes to spray, by class index."""
    miss_rate: float
    """The highest share of a target's pixels that may be missed."""
    sprays_novel: bool
    """Whether out-of-distribution cells are sprayed too."""
    application_rate: float
    """The application rate that is written for sprayed cells."""

    @property
    def cell_area(self) -> float:
        """The area of one whole cell on the ground, in square metres."""
        return float(np.prod(self.cells.size)) * self.grid.pixel_area

    @property
    def side(self) -> float:
        """A cell's side, measured in pixels of the validation images."""
        return float(np.sqrt(np.prod(self.cells.size))) * self.guarantee.gsd_ratio

    @property
    def lowest_miss_rate(self) -> float:
        """The lowest miss rate that the validation images can bound for every target."""
        curves = (MissCurve.of(self.guarantee.conformal, k, self.side) for k in self.targets)
        return max(curve.lowest_miss_rate for curve in curves)

    def thresholds(self, miss_rate: float) -> NDArray[np.float64]:
        """Return the sum of probabilities at or above which a cell is sprayed: `(targets,)`.

        The sums are over the orthomosaic's pixels, and `miss_rate` is the highest miss rate
        allowed.
        """
        conformal = self.guarantee.conformal
        thresholds = [
            spray_threshold(conformal, label, name, self.side, miss_rate)
            for label, name in self.targets.items()
        ]
        return np.divide(thresholds, self.guarantee.gsd_ratio**2)

    def measured_misses(self) -> dict[str, MeasuredMiss]:
        """Return what the rule misses in the validation images, by the target's name."""
        return {
            name: measured_miss(self.guarantee.conformal, label, self.side, self.miss_rate)
            for label, name in self.targets.items()
        }


@dataclass(frozen=True, eq=False)
class Prescription:
    """The maps summed over each cell of a rule's grid, and the decision to spray or leave it."""

    rule: SprayRule
    pixels: Floats
    """The number of valid pixels: `(rows, columns)`."""
    expected: Floats
    """Each target's sum of probabilities, or its expected pixels: `(targets, rows, columns)`."""
    novel: NDArray[np.bool_]
    """Whether the cell is out-of-distribution: `(rows, columns)`."""
    evidence: Doubles
    """The `cover_sums` of the whole orthomosaic."""

    @classmethod
    def read(cls, maps: MapReader, rule: SprayRule) -> "Prescription":
        """Sum the maps over the rule's cells, block by block."""
        cells = rule.cells
        pixels = cells.zeros()
        novel = cells.zeros()
        expected = cells.zeros(len(rule.targets))
        totals = np.zeros((2, len(rule.guarantee.conformal.showing)))
        for block in maps.blocks("Summing cells"):
            evidence = maps.evidence(block)
            totals += cover_sums(codes.ravel() for codes in evidence)
            cells.add(pixels, block, evidence[0] != IGNORE)
            cells.add(novel, block, maps.novel(block))
            for sums, label in zip(expected, rule.targets, strict=True):
                cells.add(sums, block, PROBABILITY_OF_BYTE[evidence[label]])
        max_novel_pixels = (rule.guarantee.max_novel_fraction or 0) * pixels
        return cls(rule, pixels, expected, novel > max_novel_pixels, totals)

    def targeted(self, miss_rate: float) -> NDArray[np.bool_]:
        """Return a mask `(rows, columns)` of the cells where any target reaches its threshold."""
        reached = self.expected >= self.rule.thresholds(miss_rate)[:, None, None]
        return np.asarray(reached.any(0) & (self.pixels > 0))

    @property
    def novel_ground(self) -> float:
        """The share of the valid pixels that lies in out-of-distribution cells."""
        return float(self.pixels.sum(dtype=float, where=self.novel) / self.pixels.sum(dtype=float))

    @cached_property
    def written(self) -> NDArray[np.bool_]:
        """A mask `(rows, columns)` of the cells that the map has. Each is written whole."""
        return self.rule.cells.with_slivers(self.pixels > 0)

    def share(self, cells: NDArray[np.bool_]) -> float:
        """Return the share of the map's area that lies in a mask `(rows, columns)` of cells."""
        return float(self.rule.cells.with_slivers(cells)[self.written].mean())

    def sprayed(self, miss_rate: float) -> NDArray[np.bool_]:
        """Return a mask `(rows, columns)` of the cells to spray at the miss rate `miss_rate`."""
        return self.targeted(miss_rate) | (self.novel & self.rule.sprays_novel)

    @cached_property
    def savings(self) -> dict[float, float]:
        """The share of the area that is left unsprayed, by miss rate.

        The miss rates start at the lowest that the validation images allow.
        """
        lowest, chosen = self.rule.lowest_miss_rate, self.rule.miss_rate
        misses = np.union1d(np.linspace(lowest, max(0.3, chosen), 30), [chosen])
        return {miss_rate: 1 - self.share(self.sprayed(miss_rate)) for miss_rate in misses.tolist()}

    @cached_property
    def decisions(self) -> NDArray[np.uint8]:
        """Each cell's decision `(rows, columns)`: 1 to spray, 0 to leave, or `IGNORE`."""
        decisions = np.where(self.pixels > 0, self.sprayed(self.rule.miss_rate), np.uint8(IGNORE))
        return self.rule.cells.with_slivers(decisions)

    def write(self, folder: Path, stem: str, merge: bool) -> int:
        """Write the map as GeoTIFFs, a GeoPackage and a Shapefile, and count its polygons.

        With `merge`, equal neighbours are dissolved into zones.
        """
        decisions, name = self.decisions, f"{stem}_spray"
        rates = np.where(decisions == IGNORE, _NO_RATE, decisions * self.rule.application_rate)
        self._write_raster(folder / f"{name}.tif", "spray", decisions, IGNORE)
        self._write_raster(folder / f"{stem}{RATES}", "rate", rates.astype("f4"), _NO_RATE)
        write_class_style(folder / f"{name}.qml", DECISIONS)
        return self._write_polygons(folder, name, merge)

    def _write_raster(
        self, path: Path, band: str, values: NDArray[np.number], nodata: float
    ) -> None:
        grid, cells = self.rule.grid, self.rule.cells
        transform = grid.transform @ rasterio.Affine.scale(*cells.size[::-1])
        with rasterio.MemoryFile() as file:
            layout = {"nodata": nodata, "compress": "deflate", "resampling": "nearest"}
            height, width = cells.shape
            with file.open(
                "COG", width, height, 1, grid.crs, transform, values.dtype, **layout
            ) as raster:
                raster.write(values[None])
                raster.descriptions = (band,)
                if values.dtype == np.uint8:
                    raster.write_colormap(1, {i: (*d.colour, 255) for i, d in enumerate(DECISIONS)})
            path.write_bytes(file.read())

    def _write_polygons(self, folder: Path, name: str, merge: bool) -> int:
        grid, cells, decisions = self.rule.grid, self.rule.cells, self.decisions
        novel = cells.with_slivers(self.novel)
        # Cells merge only if they agree both in the decision and in being out-of-distribution.
        kinds = np.where(decisions == IGNORE, decisions, decisions + np.uint8(2) * novel)
        batches = cells.zones(kinds, kinds != IGNORE) if merge else _single_cells(cells, kinds)
        count = 0
        with (
            writing_layer(folder / f"{name}.gpkg", grid.crs) as append_to_geopackage,
            writing_layer(folder / f"{name}.shp", WGS84) as append_to_shapefile,
        ):
            for shapes, own in batches:
                marks = {"spray": own % 2, "novel": own // 2}
                rates = {"rate": as_column(marks["spray"] * self.rule.application_rate)}
                fields = rates | {key: as_column(v, dtype=np.int32) for key, v in marks.items()}
                append_to_geopackage(grid.to_crs(shapes, grid.crs), fields)
                append_to_shapefile(grid.to_crs(shapes, WGS84), rates)
                count += len(shapes)
        return count


def _single_cells(
    cells: CellGrid, kinds: NDArray[np.uint8]
) -> Iterator[tuple[Shapes, NDArray[np.integer]]]:
    """Yield the rectangle and the kind of each cell with data, in batches."""
    places = np.flatnonzero(kinds != IGNORE)
    for start in range(0, len(places), _CELLS_AT_ONCE):
        rows, columns = np.divmod(places[start : start + _CELLS_AT_ONCE], kinds.shape[1])
        yield cells.boxes(rows, columns), kinds[rows, columns]
