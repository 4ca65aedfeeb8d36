"""Do the field commands keep their promises? Each labelled photo of val and test is one plot.

python tools/field_trial.py runs/peanut
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import typer
from benchmarks.timing import print_table
from numpy.typing import NDArray

from agriuq.calibration.conformal import (
    PROBABILITY,
    ConformalCalibration,
    Doubles,
    as_evidence,
    cover_interval,
    cover_sums,
)
from agriuq.datasets.base import Labels
from agriuq.evaluation.robustness.shifts import apply_shift
from agriuq.field.cells import CellGrid
from agriuq.field.scout.ranking import ScoutCandidates
from agriuq.field.spray.threshold import spray_threshold
from agriuq.geo.windows import Window
from agriuq.inference.loading import load
from agriuq.inference.predictor import Predictor
from agriuq.progress import track
from agriuq.run.data import choose_images, reconfigure
from agriuq.seeds import named_generator
from agriuq.uncertainty import Prediction

LEVEL, MISS, CELL, PLACE, PLACES, DIVISIONS = 0.9, 0.05, 40, 64, 20, 200


@dataclass(frozen=True, eq=False)
class Photo:
    found: Prediction
    labels: Labels

    @cached_property
    def evidence(self) -> NDArray[np.uint8]:
        return as_evidence(self.found.probabilities)

    @cached_property
    def record(self) -> ConformalCalibration:
        return ConformalCalibration.of(self.evidence, self.labels)

    @cached_property
    def sums(self) -> Doubles:
        return cover_sums(self.evidence.reshape(len(self.evidence), -1))

    @cached_property
    def covers(self) -> Doubles:
        """Predicted and true, by class."""
        maps, count = (self.found.classes, self.labels), len(self.evidence)
        return np.array([np.bincount(m.ravel(), minlength=count)[:count] / m.size for m in maps])


def main(run: Path, target: str = "weed") -> None:
    predictor = load(run, calibrated=False)
    assert predictor.novelty_fit, "give a run with a novelty score"
    label, max_novel_fraction = (
        predictor.class_names.index(target),
        predictor.novelty_fit.warning_fraction,
    )
    val, test = (predict(predictor, split) for split in ("val", "test"))
    print_table(
        "interval | holds the truth | median width | interval score", intervals(val + test, label)
    )
    print_table("| missed | sprayed", spraying(val + test, label, max_novel_fraction))
    print_table("places in the test photos | wrong pixels", scouting(test))
    record, rows = reduce(add, (photo.record for photo in val)), []
    parts = {"none, halves of photos": 1, "none, quarters of photos": 2}
    trials = {"none": test} | {n: [*_cut(test, rows)] for n, rows in parts.items()}
    trials |= {
        f"{name}, severity {severity}": predict(predictor, "test", name, severity)
        for name in ("darker", "blur")
        for severity in (1, 3)
    }
    for name, photos in trials.items():
        low, high, truth = _intervals(record, photos, label)
        held = (low <= truth) & (truth <= high)
        flagged = np.array(
            [np.mean(np.asarray(p.found.novel)) > max_novel_fraction for p in photos]
        )
        shares = held, flagged, ~held & ~flagged
        rows.append(" | ".join([name, str(len(held)), *(f"{s.mean():.0%}" for s in shares)]))
    print_table("shift | photos | holds the truth | flagged novel | neither", rows)


def predict(predictor: Predictor, split: str, shift: str = "", severity: int = 0) -> list[Photo]:
    """Under a shift, every third."""
    samples = choose_images(predictor.run, reconfigure(predictor.run), split).samples
    photos = []
    for sample in track(f"Predicting {split} {shift}", samples[:: 3 if shift else 1]):
        example = sample.load()
        if shift:
            example = apply_shift(example, shift, severity, named_generator(0, sample.name, shift))
        photos.append(Photo(predictor.whole(example.source), example.labels))
    return photos


def intervals(photos: Sequence[Photo], label: int) -> Iterator[str]:
    results: dict[str, list[Doubles]] = {}
    for known, new in _divisions(photos):
        record = reduce(add, (photo.record for photo in known))
        low, high, truth = _intervals(record, new, label)
        said, true = np.transpose([photo.covers[:, label] for photo in known])
        rank = int(np.ceil((len(known) + 1) * LEVEL)) - 1
        reach, cover = np.sort(abs(said - true))[rank], np.array([p.covers[0, label] for p in new])
        ends = {
            "scaled by uncertainty": (low, high),
            "constant width": ((cover - reach).clip(0), cover + reach),
            "fixed, with no model": (0 * cover, 0 * cover + np.sort(true)[rank]),
        }
        for name, (low, high) in ends.items():
            outside = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
            score = high - low + 2 / (1 - LEVEL) * outside
            figures = np.mean(outside == 0), np.median(high - low), score.mean()
            results.setdefault(name, []).append(100 * np.array(figures))
    for name, found in results.items():
        yield "{} | {:.1f}% | {:.2f} | {:.2f}".format(name, *np.mean(found, 0))


def spraying(photos: Sequence[Photo], label: int, max_novel_fraction: float) -> Iterator[str]:
    def by_cell(photo: Photo) -> Any:
        layers = PROBABILITY[photo.evidence[label]], photo.labels == label, photo.found.novel
        return _cell_sums([*layers, photo.found.valid], CELL)

    sums = {photo: by_cell(photo) for photo in photos}
    for title, sprays_novel in (("the default", True), ("--ignore-novel", False)):
        missed, areas = [], []
        for known, new in _divisions(photos):
            record = reduce(add, (photo.record for photo in known))
            threshold = spray_threshold(record, label, "the target", CELL, MISS)
            for expected, true, novel, pixels in map(sums.__getitem__, new):
                sprayed = (expected >= threshold) | (
                    sprays_novel & (novel > max_novel_fraction * pixels)
                )
                missed += [true[~sprayed].sum() / true.sum()] if true.any() else []
                areas.append(pixels[sprayed].sum() / pixels.sum())
        yield f"{title} | {np.mean(missed):.1%} | {np.mean(areas):.1%}"


def scouting(photos: Sequence[Photo]) -> Iterator[str]:
    """On the photos' maps, laid side by side in rows of six."""

    def lay(maps: Sequence[Any]) -> Any:
        return np.block([list(maps[start : start + 6]) for start in range(0, len(maps) - 5, 6)])

    classes, labels = lay([p.found.classes for p in photos]), lay([p.labels for p in photos])
    doubt, novel = (
        lay([1 - p.found.confidence for p in photos]),
        lay([p.found.novel for p in photos]),
    )
    masks = [classes == label for label in range(len(photos[0].evidence))]
    counts, doubts = (_cell_sums([m * w for m in masks], PLACE).T for w in (1, doubt))
    novels, wrong, plants = _cell_sums([novel, classes != labels, labels > 0], PLACE)
    spots = np.indices(CellGrid(labels.shape, (PLACE, PLACE)).shape).reshape(2, -1).T
    areas = np.full(len(spots), float(PLACE**2))
    chosen = ScoutCandidates(counts, doubts, novels).choose(PLACES, areas, spots)
    yield f"{PLACES} scouted | {wrong[chosen].sum():,.0f}"
    yield f"{PLACES} random ones with plants, on average | {PLACES * wrong[plants > 0].mean():,.0f}"


def _cut(photos: Sequence[Photo], rows: int) -> Iterator[Photo]:
    """Into two columns, and so many rows."""
    for photo, row, column in product(photos, range(rows), range(2)):
        height, width = np.floor_divide(photo.labels.shape, [rows, 2])
        part = np.s_[..., row * height : (row + 1) * height, column * width : (column + 1) * width]
        names = "probabilities", "epistemic", "variance", "novelty"
        maps = {name: getattr(photo.found, name)[part] for name in names}
        yield Photo(Prediction(**maps), photo.labels[part])


def _divisions(photos: Sequence[Photo]) -> Iterator[tuple[list[Photo], list[Photo]]]:
    random, half = np.random.default_rng(0), len(photos) // 2
    for _ in range(DIVISIONS):
        shuffled = [photos[index] for index in random.permutation(len(photos))]
        yield shuffled[:half], shuffled[half:]


def _intervals(record: ConformalCalibration, photos: Sequence[Photo], label: int) -> Doubles:
    """Low, high and the truth."""
    quantiles = record.quantiles(LEVEL)
    rows = [[*cover_interval(p.sums, quantiles, p.covers[0]), p.covers[1]] for p in photos]
    return np.array(rows)[..., label].T


def _cell_sums(layers: Sequence[Any], side: int) -> Any:
    cells = CellGrid(layers[0].shape, (side, side))
    sums = cells.zeros(len(layers))
    for into, values in zip(sums, layers, strict=True):
        cells.add(into, Window(0, 0, *values.shape), values)
    return sums.reshape(len(layers), -1)


if __name__ == "__main__":
    typer.run(main)
