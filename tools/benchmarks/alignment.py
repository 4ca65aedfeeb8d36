"""How well and how cheaply `plots` aligns flights, on synthetic later flights of a real field."""

import shutil
import tempfile
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import Affine

import agriuq
from agriuq.field.alignment.season import align_flights
from agriuq.geo.flight import Flight
from agriuq.geo.grid import apply_affine, window_box
from agriuq.geo.vector_writing import as_column, write_layer
from benchmarks.commands import AGRIUQ, measure
from benchmarks.plot_tables import LabelledField
from benchmarks.timing import print_table

_MOST_SHIFT, _MARGIN = 0.5, 0.55
_NARROW, _SQUARE = (0.4, 2), (2, 2)
"""The width and length of two kinds of plot, in metres."""
_FIRST_DAY = date(2026, 5, 1)


@dataclass(frozen=True)
class _Change:
    """How a synthetic flight differs from the real one, besides its shift."""

    gains: tuple[float, float, float] = 1, 1, 1
    shrinking: float = 0
    """The metres that are taken off the rim of every plant."""
    has_other_soil: bool = False
    degrees: float = 0


_EVENING = 0.75, 0.7, 0.62
_CHANGES = {
    "moved": _Change(),
    "in other light": _Change(_EVENING),
    "and with smaller plants": _Change(_EVENING, 0.03),
    "and turned by 0.5°": _Change(_EVENING, 0.03, degrees=0.5),
    "and on other soil": _Change(_EVENING, 0.03, True, 0.5),
}


def alignment(run: Path, field: Path, copies: int = 5) -> None:
    """Align moved and changed copies of the labelled FIELD, and compare RUN's cover in two."""
    real, random, rows = LabelledField.open(field), np.random.default_rng(0), []
    for name, change in _CHANGES.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            shifts = random.uniform(-_MOST_SHIFT, _MOST_SHIFT, (copies, 2))
            files = [
                _fly(real, folder / f"{n}.tif", shift, change) for n, shift in enumerate(shifts)
            ]
            flights = [Flight.of(file) for file in files]
            found = [
                align_flights([flight], Flight.of(real.mosaic), None, folder)[0].shift
                for flight in flights
            ]
            pairs = zip(found, shifts, strict=True)
            errors = [100 * np.hypot(*(own - true)) for own, true in pairs if own]
            covers = "| |" if change.shrinking else _cover_gaps(run, real, files[0], folder)
            worst = f"{max(errors):.2f}" if errors else ""
            rows.append(f"{name} | {len(errors)} of {copies} | {worst} | {covers}")
    gaps = "cover gap in 2 × 2 m | in 0.4 × 2 m | there with --no-align"
    print_table(f"copy | aligned | worst error, cm | {gaps}", rows)


def twenty(run: Path, field: Path, flights: int = 20, singles: int = 3) -> None:
    """Time `plots` on many moved copies of FIELD, on single ones, and after adding one."""
    real, random = LabelledField.open(field), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        season, layout = folder / "season", _layout(real, folder, _NARROW)
        season.mkdir()
        files = [
            _fly(
                real,
                season / f"{_FIRST_DAY + timedelta(7 * week)}.tif",
                random.uniform(-_MOST_SHIFT, _MOST_SHIFT, 2) * bool(week),
                _Change(),
            )
            for week in range(flights + 1)
        ]
        last = files[-1].rename(folder / files[-1].name)

        def cost(mosaic: Path, out: str) -> tuple[float, float]:
            command = "plots", run.absolute(), mosaic, layout, "--out", folder / out
            return measure(*AGRIUQ, *command)[:2]

        cost(last, "warm")  # The first use compiles the run's graph.
        one, memory = np.mean([cost(file, "single") for file in files[:singles]], 0)
        costs = {"one flight": (one, memory), f"{flights} flights": cost(season, "all")}
        last.rename(files[-1])
        costs["one more"] = cost(season, "all")
    rows = (
        f"{name} | {took:.1f} | {took / one:.1f} | {peak:.2f}"
        for name, (took, peak) in costs.items()
    )
    print_table("| seconds | in single flights | peak GB", rows)


def _fly(real: LabelledField, path: Path, shift: np.ndarray, change: _Change) -> Path:
    """Write a changed copy, whose picture is resampled to lie `shift` metres east and north."""
    with rasterio.open(real.mosaic) as source:
        image, profile = np.dstack(source.read()), source.profile
    is_plant = (real.labels > 0).astype(np.uint8)
    if change.shrinking:
        depth = cv2.distanceTransform(is_plant, cv2.DIST_L2, 3) * real.gsd
        replaced = depth < change.shrinking
        if not change.has_other_soil:
            replaced &= cv2.dilate(is_plant, np.ones((7, 7), np.uint8)) > 0
        image[replaced] = _other_soil(image, is_plant)[replaced]
    height, width = is_plant.shape
    centre = Affine.translation((width - 1) / 2, (height - 1) / 2)
    turned = centre @ Affine.rotation(change.degrees) @ ~centre
    matrix = turned @ Affine.translation(shift[0] / real.gsd, -shift[1] / real.gsd)
    lit = (image * np.array(change.gains, np.float32)).astype(np.uint8).clip(1)
    moved = cv2.warpAffine(
        lit, np.reshape(matrix[:6], (2, 3)), (width, height), flags=cv2.INTER_CUBIC
    )
    profile |= {"compress": "deflate", "photometric": "rgb", "nodata": 0, "zlevel": 1}
    with rasterio.open(path, "w", **profile) as copy:
        copy.write(np.moveaxis(moved, 2, 0))
    return path


def _other_soil(image: np.ndarray, is_plant: np.ndarray) -> np.ndarray:
    """Return a picture of bare soil, made of the field's own from other places."""
    is_green = cv2.dilate(is_plant, np.ones((15, 15), np.uint8))[::-1] > 0
    soil = image[::-1].copy()
    for columns in range(60, 600, 60):
        soil[is_green] = np.roll(soil, columns, 1)[is_green]
        is_green &= np.roll(is_green, columns, 1)
    return soil


def _layout(real: LabelledField, folder: Path, size: tuple[float, float]) -> Path:
    """Write plots of that size all over the ground that every copy shows."""
    inner = window_box(real.plots(*np.multiply(real.labels.shape[::-1], real.gsd))[0])
    inner = inner.buffer(-_MARGIN / real.gsd)
    boxes = np.array([window_box(plot) for plot in real.plots(*size)[::7]])
    boxes = boxes[shapely.contains(inner, boxes)]
    with rasterio.open(real.mosaic) as source:
        shapes, crs = apply_affine(source.transform, boxes), source.crs
    numbers = {"plot": as_column(np.arange(len(shapes)))}
    file = folder / f"plots_{size[0]}.gpkg"
    write_layer(file, shapes, crs, numbers, "Polygon")
    return file


def _cover_gaps(run: Path, real: LabelledField, copy: Path, folder: Path) -> str:
    """Return the mean and the most by which plots' crop cover differs in a copy, in points."""
    season = folder / "season"
    season.mkdir()
    shutil.copyfile(real.mosaic, season / f"{_FIRST_DAY}.tif")
    shutil.copyfile(copy, season / f"{_FIRST_DAY + timedelta(7)}.tif")
    square, narrow = (_layout(real, folder, size) for size in (_SQUARE, _NARROW))
    cells = []
    for layout, align in ((square, True), (narrow, True), (narrow, False)):
        rows = agriuq.plots(run, season, layout, out=folder / "maps", align=align, compact=True)
        first, second = np.reshape([row[f"{real.names[1]}_cover"] for row in rows], (2, -1))
        gaps = 100 * np.abs(first - second)
        cells.append(f"{gaps.mean():.2f}, at most {gaps.max():.2f}")
        for file in (folder / "maps").glob("season_*"):  # The next table is of another trial.
            file.unlink()
    return " | ".join(cells)
