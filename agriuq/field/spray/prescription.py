"""Which cells to spray, so that little of the target is missed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray

from agriuq.calibration.conformal import PROBABILITY
from agriuq.calibration.guarantee import ConformalGuarantee
from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.errors import UserError
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.field.spray.threshold import spray_threshold
from agriuq.geo.grid import WGS84, GeoGrid
from agriuq.geo.qgis_styles import write_class_style
from agriuq.geo.vector_writing import as_column, write_layer
from agriuq.uncertainty import Floats

MAX_CELLS = 4_000_000
DECISIONS = Class("leave", (171, 214, 196)), Class("spray", (213, 94, 0))
_CELLS_AT_ONCE = 50_000


def lay_cells(grid: GeoGrid, metres: float) -> CellGrid:
    cells = CellGrid.of((grid.height, grid.width), metres / grid.pixel)
    if min(cells.size) < 1:
        raise UserError(
            f"--cell {metres:g} is less than a pixel of {grid.pixel.max():.3g} m. Give more."
        )
    if cells.count > MAX_CELLS:
        raise UserError(
            f"--cell {metres:g} gives {cells.count:,} cells, and the limit is {MAX_CELLS:,}. "
            "Give larger ones, or cut the mosaic up."
        )
    return cells


@dataclass(frozen=True)
class SprayRule:
    guarantee: ConformalGuarantee
    cells: CellGrid
    targets: Mapping[int, str]

    @property
    def side(self) -> float:
        """A cell's, in the validation images' pixels."""
        return float(np.sqrt(np.prod(self.cells.size))) * self.guarantee.zoom

    def thresholds(self, miss: float) -> NDArray[np.float64]:
        """For each target, of a cell's sum of probabilities."""
        conformal = self.guarantee.conformal
        found = [
            spray_threshold(conformal, *target, self.side, miss) for target in self.targets.items()
        ]
        return np.divide(found, self.guarantee.zoom**2)


@dataclass(frozen=True, eq=False)
class CellSums:
    """By cell."""

    rule: SprayRule
    pixels: Floats
    expected: Floats
    """Each target's sum of probabilities."""
    novel: NDArray[np.bool_]

    @classmethod
    def read(cls, maps: MapReader, rule: SprayRule) -> "CellSums":
        cells = rule.cells
        pixels, novel, expected = cells.zeros(), cells.zeros(), cells.zeros(len(rule.targets))
        for block in maps.blocks("Summing cells"):
            evidence = maps.evidence(block)
            cells.add(pixels, block, evidence[0] != IGNORE)
            cells.add(novel, block, maps.novel(block))
            for sums, label in zip(expected, rule.targets, strict=True):
                cells.add(sums, block, PROBABILITY[evidence[label]])
        return cls(
            rule, pixels, expected, novel > (rule.guarantee.max_novel_fraction or 0) * pixels
        )

    def targeted(self, miss: float) -> NDArray[np.bool_]:
        reached = self.expected >= self.rule.thresholds(miss)[:, None, None]
        return np.asarray(reached.any(0) & (self.pixels > 0))

    def share(self, cells: NDArray[np.bool_]) -> float:
        """Of the valid area."""
        return float(self.pixels.sum(dtype=float, where=cells) / self.pixels.sum(dtype=float))


@dataclass(frozen=True, eq=False)
class Prescription:
    findings: CellSums
    miss: float
    sprays_novel: bool
    rate: float

    def sprayed(self, miss: float) -> NDArray[np.bool_]:
        return self.findings.targeted(miss) | (self.findings.novel & self.sprays_novel)

    def savings(self) -> dict[float, float]:
        """By the miss rate, from the lowest that the validation images allow."""
        rule = self.findings.rule
        lowest = 1 / (rule.guarantee.conformal.showing[list(rule.targets)].min() + 1)
        misses = np.union1d(np.linspace(lowest, max(0.3, self.miss), 30), [self.miss])
        return {miss: 1 - self.findings.share(self.sprayed(miss)) for miss in misses.tolist()}

    def decisions(self) -> NDArray[np.uint8]:
        found = np.where(self.findings.pixels > 0, self.sprayed(self.miss), np.uint8(IGNORE))
        return self.findings.rule.cells.with_slivers(found)

    def write(self, folder: Path, name: str, grid: GeoGrid, merge: bool) -> None:
        cells, decisions = self.findings.rule.cells, self.decisions()
        place = grid.transform @ rasterio.Affine.scale(*cells.size[::-1])
        with rasterio.MemoryFile() as file:
            layout = {"nodata": IGNORE, "compress": "deflate", "resampling": "nearest"}
            size = *cells.shape[::-1], 1
            with file.open("COG", *size, grid.crs, place, "uint8", **layout) as raster:
                raster.write(decisions[None])
                raster.descriptions = ("spray",)
                raster.write_colormap(1, {i: (*d.colour, 255) for i, d in enumerate(DECISIONS)})
            (folder / f"{name}.tif").write_bytes(file.read())
        write_class_style(folder / f"{name}.qml", DECISIONS)
        novel = cells.with_slivers(self.findings.novel)
        kinds = np.where(decisions == IGNORE, decisions, decisions + np.uint8(2) * novel)
        for rows, columns, lengths in _stretches(kinds, merge):
            boxes, spray = cells.boxes(rows, columns, lengths), decisions[rows, columns]
            rates = {"rate": as_column(spray * self.rate, dtype=float)}
            marks = {"spray": spray, "novel": novel[rows, columns]}
            fields = rates | {key: as_column(v, dtype=np.int32) for key, v in marks.items()}
            write_layer(folder / f"{name}.gpkg", grid.place(boxes, grid.crs), grid.crs, fields)
            write_layer(folder / f"{name}.shp", grid.place(boxes, WGS84), WGS84, rates)


def _stretches(kinds: NDArray[np.uint8], merge: bool) -> Iterator[NDArray[np.int64]]:
    """The row, column and length of each cell with data or, merged, of each run of equal ones."""
    width = kinds.shape[1]
    step = max(_CELLS_AT_ONCE // width, 1)
    for top in range(0, len(kinds), step):
        part = kinds[top : top + step]
        begins = np.ones(part.shape, bool)
        if merge:
            begins[:, 1:] = part[:, 1:] != part[:, :-1]
        starts = np.flatnonzero(begins)
        found = np.stack([top + starts // width, starts % width, np.diff(starts, append=part.size)])
        if (kept := part.ravel()[starts] != IGNORE).any():
            yield found[:, kept]
