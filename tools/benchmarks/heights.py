"""How far `plots --height` is off, on synthetic trials whose heights are known."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from agriuq.calibration.conformal import Doubles
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.canopy_cover import zonal_sums
from agriuq.field.plots.flight_rasters import FlightRaster
from agriuq.field.plots.height.canopy import CanopyHeights
from agriuq.field.plots.height.elevation_models import Elevations, HeightModels
from agriuq.geo.grid import Shapes
from agriuq.geo.images import open_raster
from benchmarks.timing import print_table

_PLOT, _ALLEY, _SPACING, _RADIUS = 3.0, 0.6, 0.6, 0.2
"""A plot's side with its alley, the alley, and the plants' spacing and radius, in metres."""


@dataclass(frozen=True)
class SyntheticTrial:
    """Square plots between alleys, each with plants of one height, and a flawed DSM and map of it.

    All lengths are in metres.
    """

    plots: tuple[int, int] = (4, 4)
    pixel: float = 0.02
    stand: str = "plants"
    """Round `plants` on a grid, `rows`, `closed` plots, or one `canopy` without alleys."""
    waves: float = 0
    """The amplitude of undulations about 9 m long, on a slope of 8%."""
    ridges: float = 0
    """The amplitude of ridges under the rows."""
    noise: float = 0
    blur: float = 0
    coarser: int = 1
    """The DSM's pixel, in those of the map."""
    missed: float = 0
    """The share of squares of 30 cm that the map takes for soil."""
    pits: float = 0
    """The share of such squares whose soil lies 30 cm too low in the DSM, as shadows can."""
    has_dtm: bool = False
    """Whether there is a DTM of 20 cm pixels, which lies 47 m lower and is tilted by 0.5%."""

    @property
    def heights(self) -> Doubles:
        """The plants' height in each plot."""
        return np.random.default_rng(1).uniform(0.3, 0.9, np.prod(self.plots))

    @property
    def outlines(self) -> Shapes:
        """The plots with half their alleys, in pixels."""
        top, left = np.indices(self.plots).reshape(2, -1) * _PLOT
        return np.asarray(
            shapely.box(*np.divide([left, top, left + _PLOT, top + _PLOT], self.pixel))
        )

    def measure(self, folder: Path, outlines: Shapes | None = None) -> CanopyHeights:
        """Write the map and the models into a folder, and measure the plots or other outlines."""
        outlines = self.outlines if outlines is None else outlines
        with ExitStack() as stack:
            mapped, *rasters = (stack.enter_context(open_raster(p)) for p in self._write(folder))
            grid = mapped.dataset.transform
            dsm, *dtm = (
                Elevations(FlightRaster("", raster.path, "", grid), raster, mapped, None)
                for raster in rasters
            )
            models = HeightModels(self.pixel, dsm, dtm[0] if dtm else None)
            maps = MapReader(dict.fromkeys(("classes", "uncertainty"), mapped.dataset))
            return CanopyHeights.measure(models, maps, outlines, zonal_sums(maps, outlines, 2))

    def _write(self, folder: Path) -> Iterator[Path]:
        """Write the map, the DSM and any DTM, and yield their paths."""
        random = np.random.default_rng(0)
        y, x = np.meshgrid(
            *(np.arange(self.pixel / 2, n * _PLOT, self.pixel) for n in self.plots), indexing="ij"
        )
        down, across = (
            abs(at % _SPACING - _SPACING / 2) for at in (y - _ALLEY / 2, x - _ALLEY / 2)
        )
        inside = np.maximum(*(abs(at % _PLOT - _PLOT / 2) for at in (y, x))) < (_PLOT - _ALLEY) / 2
        plants = {
            "plants": inside & (np.hypot(down, across) < _RADIUS),
            "rows": inside & (across < _RADIUS),
            "closed": inside,
            "canopy": np.ones_like(inside),
        }[self.stand]
        ground = 312 + 0.07 * x - 0.04 * y + self.waves * np.sin(0.7 * x + 1) * np.cos(0.6 * y)
        ground += self.ridges * np.cos(2 * np.pi * across / _SPACING)
        tall = self.heights.reshape(self.plots)[(y // _PLOT).astype(int), (x // _PLOT).astype(int)]

        def patches(share: float) -> NDArray[np.bool_]:
            rows, columns = ((at / 0.3).astype(int) for at in (y, x))
            draws = random.random((rows.max() + 1, columns.max() + 1))
            return np.asarray(draws[rows, columns] < share)

        raised = np.where(plants, tall, -0.3 * patches(self.pits))
        surface = ground + ndimage.gaussian_filter(raised, self.blur / self.pixel)
        surface += random.normal(0, self.noise, surface.shape)
        yield self._raster(folder / "map.tif", plants & ~patches(self.missed), 1, "uint8")
        yield self._raster(folder / "dsm.tif", surface, self.coarser, "float32")
        if self.has_dtm:
            terrain = ground - 47 + 0.004 * x + 0.003 * y
            yield self._raster(folder / "dtm.tif", terrain, round(0.2 / self.pixel), "float32")

    def _raster(self, path: Path, values: NDArray[np.generic], step: int, dtype: str) -> Path:
        """Write the means over squares of `step` pixels."""
        height, width = (length // step for length in values.shape)
        means = values.reshape(height, step, width, step).mean((1, 3)).astype(dtype)
        size = step * self.pixel
        grid = rasterio.Affine(size, 0, 500_000, 0, -size, 5_600_000)
        with rasterio.open(path, "w", "GTiff", width, height, 1, "EPSG:32632", grid, dtype) as file:
            file.write(means, 1)
        return path


_CONDITIONS = {
    "slope": SyntheticTrial(),
    "waves of ±10 cm": SyntheticTrial(waves=0.1),
    "noise of 1 cm": SyntheticTrial(noise=0.01),
    "blur of 3 cm": SyntheticTrial(blur=0.03),
    "blur of 6 cm": SyntheticTrial(blur=0.06),
    "DSM of 6 cm": SyntheticTrial(coarser=3),
    "10% of the plants missed": SyntheticTrial(missed=0.1),
    "pits in 5% of the soil": SyntheticTrial(pits=0.05),
    "all of these, with blur of 3 cm": SyntheticTrial(
        waves=0.1, noise=0.01, blur=0.03, coarser=3, missed=0.1, pits=0.05
    ),
    "ridges of ±5 cm": SyntheticTrial(ridges=0.05),
}


def heights() -> None:
    """Measure the plants' height in synthetic trials of 16 plots, whose DSM and map have flaws."""
    rows = []
    for (title, trial), stand in product(_CONDITIONS.items(), ("plants", "rows", "closed")):
        cells = [title, stand]
        for has_dtm in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                found = replace(trial, stand=stand, has_dtm=has_dtm).measure(Path(folder))
            errors = 100 * np.ma.masked_invalid(found.figures[:, 1, :2] - trial.heights[:, None])
            cells += [str(errors[:, 0].count()), *(f"{e:.1f}" for e in abs(errors).max(0))]
        rows.append(" | ".join(cells))
    print_table(
        "ground and flaws | stand | from the soil: plots | worst median, cm | worst p95 "
        "| from a DTM: plots | worst median | worst p95",
        rows,
    )
