"""How a calibrated run and its intervals fare on another flight: in other light, and at edges."""

import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from scipy import ndimage

import agriuq
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.splits import seeded_subset
from agriuq.geo.grid import apply_affine, window_box
from agriuq.geo.images import open_image
from agriuq.geo.resampling import resize_image, resize_nearest, scaled_shape
from agriuq.geo.vector_writing import as_column, write_layer
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import Run
from agriuq.seeds import named_generator
from agriuq.shifts.table import SHIFTS, apply_shift, default_shifts
from benchmarks.plot_tables import LabelledField, within
from benchmarks.timing import print_table

_LIGHTS = {
    "clean": ((1, 1, 1), 1),
    "green_7": ((0.93, 1.07, 0.93), 1),
    "green_15": ((0.85, 1.15, 0.85), 1),
    "evening": ((0.75, 0.7, 0.62), 1),
    "blue_flat": ((0.9, 1, 1.15), 0.8),
}
"""The gains on red, green and blue, and the gamma, of each light."""
_COARSE, _COARSENESS = "coarser_4", 4
_PLOT_METRES, _NEAR_EDGE = 2, 24


@dataclass
class _Tally:
    """The pixels and the intervals of one changed flight."""

    classes: int
    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)
    areas: int = 0
    holds: list[np.ndarray] = field(default_factory=list)
    widths: list[np.ndarray] = field(default_factory=list)
    count_holds: list[bool] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)

    def add_map(self, labels: Labels, classes: Path) -> None:
        with rasterio.open(classes) as raster:
            predicted = resize_nearest(raster.read(1), (len(labels), labels.shape[1]))
        for true in range(self.classes):
            counts = count_labels(predicted[labels == true], self.classes)
            self.pairs.update({(true, found): int(n) for found, n in enumerate(counts)})

    def add_area(self, labels: Labels, ends: np.ndarray | None, flags: Sequence[str]) -> None:
        """Count an area, with the ends `(2, classes)` of its cover intervals if it has any."""
        self.areas += 1
        self.flags.update(flags)
        if ends is not None:
            counts = count_labels(labels, self.classes)
            true = counts / counts.sum()
            self.holds.append(((ends[0] <= true) & (true <= ends[1]))[1:])
            self.widths.append((ends[1] - ends[0])[1:])

    def row(self) -> str:
        labels = range(self.classes)
        confusion = np.array([[self.pairs[true, found] for found in labels] for true in labels])
        hits = confusion.diagonal()
        miou = np.nanmean(hits / (confusion.sum(0) + confusion.sum(1) - hits))
        cells = [f"{miou:.3f}", f"{100 * len(self.holds) / self.areas:.0f}"]
        for values, digits in ((self.holds, 0), (self.widths, 2), (self.count_holds, 0)):
            cells.append(f"{100 * np.mean(values):.{digits}f}" if values else "")
        return " | ".join([*cells, " ".join(flag for flag, _ in self.flags.most_common(3))])


def flights(
    run: Path,
    mosaic: Path | None = None,
    split: str = "test",
    change: list[str] | None = None,
    severity: list[int] | None = None,
    images: int = 1000,
) -> None:
    """Map RUN's test photos, or the labelled orthomosaic in --mosaic, under changes of the flight.

    --change is a light, coarser_4, or a shift of robustness with its severity, such as blur:3. With
    --severity, every shift is tried at that. A photo is one area, and a mosaic has 2 × 2 m plots.
    """
    changes = change or ([] if severity else [*_LIGHTS, _COARSE, "blur:3"])
    changes += [f"{name}:{level}" for name, level in product(default_shifts(), severity or ())]
    measure: Callable[[str, Path], _Tally]
    if mosaic:
        measure = partial(_on_mosaic, run, LabelledField.open(mosaic))
    else:
        saved = Run.open(run)
        samples = seeded_subset(choose_images(saved, reconfigure(saved), split).samples, images)
        measure = partial(_on_photos, run, [sample.load() for sample in samples])

    def rows() -> Iterator[str]:
        for name in changes:
            with tempfile.TemporaryDirectory() as folder:
                yield f"{name} | {measure(name, Path(folder)).row()}"

    header = (
        "change | mIoU | % written | % of those that hold | width, points | % of counts | flags"
    )
    print_table(header, rows())


def _changed(example: Example, change: str, number: int = 0) -> Example:
    if change in _LIGHTS:
        gains, gamma = _LIGHTS[change]
        lit = (example.pixels / np.float32(255)) ** gamma * np.array(gains, np.float32)
        return replace(example, pixels=np.rint(255 * lit.clip(0, 1)).astype(np.uint8))
    name, severity = ("resolution", "4") if change == _COARSE else change.split(":")
    return apply_shift(example, name, int(severity), named_generator(number, name))


def _on_photos(run: Path, examples: Sequence[Example], change: str, folder: Path) -> _Tally:
    changed = [_changed(example, change, number) for number, example in enumerate(examples)]
    files = [folder / f"{number}.png" for number in range(len(changed))]
    for file, example in zip(files, changed, strict=True):
        rgba = np.dstack([example.pixels, example.valid * np.uint8(255)])
        Image.fromarray(rgba).save(file, compress_level=1)
    summaries = agriuq.predict(run, files, folder / "maps", compact=True)
    tally = _Tally(len(summaries[0]["cover"]))
    for file, example, summary in zip(files, changed, summaries, strict=True):
        tally.add_map(example.labels, folder / "maps" / f"{file.stem}_classes.tif")
        ends = [list(summary[key].values()) for key in ("cover_low", "cover_high") if summary[key]]
        tally.add_area(example.labels, np.array(ends) if ends else None, summary["flags"])
    return tally


def _on_mosaic(run: Path, truth: LabelledField, change: str, folder: Path) -> _Tally:
    with open_image(truth.mosaic) as source:
        pixels, valid = source.read(source.whole)
        crs, transform = source.georeference["crs"], source.georeference["transform"]
    example = Example(pixels, np.where(valid, truth.labels, np.uint8(IGNORE)), valid, truth.gsd)
    if change == _COARSE:
        shape = scaled_shape(valid.shape, 1 / _COARSENESS)
        pixels, valid = (
            resize_image(pixels, shape, Image.Resampling.BOX),
            resize_nearest(valid, shape),
        )
    else:
        example = _changed(example, change)
        pixels, valid = example.pixels, example.valid
    grid = transform @ rasterio.Affine.scale(*np.divide(example.valid.shape, valid.shape)[::-1])
    with rasterio.open(
        folder / "field.tif", "w", "GTiff", *valid.shape[::-1], 3, crs, grid, "uint8", tiled=True
    ) as raster:
        raster.write(np.moveaxis(pixels, 2, 0))
        raster.write_mask(valid)

    windows = replace(truth, labels=example.labels).plots(_PLOT_METRES, _PLOT_METRES)
    windows = [window for window in windows if example.valid[window.slices].mean() > 0.9]
    shapes = apply_affine(transform, np.array([window_box(window) for window in windows]))
    write_layer(folder / "plots.gpkg", shapes, crs, {"plot": as_column(np.arange(len(shapes)))})
    shift = SHIFTS.get(change.partition(":")[0])
    counted = [] if shift and shift.moves else list(truth.names[1:])
    mosaic, outlines = folder / "field.tif", folder / "plots.gpkg"
    agriuq.plots(run, mosaic, outlines, out=folder, compact=True, count=counted)
    rows = list(csv.DictReader((folder / "field_plots.csv").read_text("utf-8-sig").splitlines()))

    tally = _Tally(len(truth.names))
    tally.add_map(example.labels, folder / "field_classes.tif")
    for window, row in zip(windows, rows, strict=True):
        texts = [[row[f"{name}_cover_{end}"] for name in truth.names] for end in ("low", "high")]
        ends = np.array(texts, float) if texts[0][0] else None
        tally.add_area(example.labels[window.slices], ends, row["flags"].split())
    for name in counted:
        counts = within(truth.centroids[truth.names.index(name)], windows).sum(1)
        tally.count_holds += [
            int(row[f"{name}_count_low"]) <= count <= int(row[f"{name}_count_high"])
            for row, count in zip(rows, counts, strict=True)
            if row[f"{name}_count_low"]
        ]
    return tally


def edges(run: Path, mosaic: Path) -> None:
    """Cut nodata into the labelled orthomosaic in MOSAIC, and count the mistakes beside it."""
    truth, predictor = LabelledField.open(mosaic), agriuq.load(run)
    with open_image(truth.mosaic) as source:
        pixels, valid = source.read(source.whole)

    def mistakes(has_data: np.ndarray) -> np.ndarray:
        example = Example(pixels * has_data[..., None], truth.labels, has_data, truth.gsd)
        return np.asarray(predictor.whole(example.source).classes != truth.labels)

    rows, columns = np.indices(valid.shape)
    spots = np.random.default_rng(0).random(valid.shape) < 2e-5
    cuts = {
        "slanted borders": (columns + 0.6 * rows) % 700 < 450,
        "holes": ndimage.distance_transform_edt(~spots) > 40,
    }
    intact, table = mistakes(valid), []
    for title, kept in cuts.items():
        near = valid & kept & (truth.labels != IGNORE)
        near &= ndimage.distance_transform_edt(kept) <= _NEAR_EDGE
        before, after = intact[near].sum(), mistakes(valid & kept)[near].sum()
        table.append(f"{title} | {before} | {after / before:.2f}")
    print_table(f"nodata | wrong pixels within {_NEAR_EDGE} of it, when intact | times that", table)
