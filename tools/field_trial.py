"""Measure whether the conformal guarantees of plots and spray hold, and what scout finds.

Each labelled photo of val and test stands for one plot.

python tools/field_trial.py runs/peanut
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import typer
from benchmarks.timing import print_table
from numpy.typing import NDArray

from agriuq.calibration.conformal import (
    PROBABILITY_OF_BYTE,
    ConformalCalibration,
    Doubles,
    as_evidence,
    cover_interval,
    cover_sums,
)
from agriuq.datasets.base import Labels
from agriuq.field.cells import CellGrid
from agriuq.field.scout.ranking import ScoutCandidates
from agriuq.field.spray.threshold import spray_threshold
from agriuq.geo.windows import Window
from agriuq.inference.loading import load
from agriuq.inference.predictor import Predictor
from agriuq.progress import track
from agriuq.run.data import choose_images, reconfigure
from agriuq.uncertainty import Prediction

LEVEL = 0.9
"""How often an interval should contain the true canopy cover."""
MISS = 0.05
"""The share of the target's pixels that a spray map may miss."""
SPRAY_CELL_PIXELS = 40
SCOUT_CELL_PIXELS = 64
SCOUT_POINTS = 20
RANDOM_SPLITS = 200


@dataclass(frozen=True, eq=False)
class Photo:
    """A photo's prediction and true labels, with the statistics for conformal prediction."""

    prediction: Prediction
    labels: Labels

    @cached_property
    def evidence(self) -> NDArray[np.uint8]:
        """The probabilities in one byte each, `(classes, height, width)`, as saved by predict."""
        return as_evidence(self.prediction.probabilities)

    @cached_property
    def calibration(self) -> ConformalCalibration:
        """The conformal calibration from this photo alone."""
        return ConformalCalibration.of(self.evidence, self.labels)

    @cached_property
    def sums(self) -> Doubles:
        """Each class's sums of p and of p(1 − p) over the pixels, `(2, classes)`."""
        return cover_sums(self.evidence.reshape(len(self.evidence), -1))

    @cached_property
    def predicted_cover(self) -> Doubles:
        """Each class's predicted canopy cover, `(classes,)`."""
        return self._cover(self.prediction.classes)

    @cached_property
    def true_cover(self) -> Doubles:
        """Each class's labelled canopy cover, `(classes,)`."""
        return self._cover(self.labels)

    def _cover(self, class_map: Labels) -> Doubles:
        """Return each class's share of a map's pixels."""
        classes = len(self.evidence)
        return np.bincount(class_map.ravel(), minlength=classes)[:classes] / class_map.size


def main(run: Path, target: str = "weed") -> None:
    """Print tables on the target class's cover intervals and spray maps, and on scouting."""
    predictor = load(run, calibrated=False)
    assert predictor.novelty_fit, "give a run with a novelty score"
    label = predictor.class_names.index(target)
    max_novel_fraction = predictor.novelty_fit.warning_fraction
    val = predict(predictor, "val")
    test = predict(predictor, "test")
    print_table(
        "interval | contains the true cover | median width | interval score",
        interval_rows(val + test, label),
    )
    print_table(
        "| missed, mean over photos | missed, pooled | sprayed",
        spray_rows(val + test, label, max_novel_fraction),
    )
    print_table("locations in the test photos | wrong pixels", scout_rows(test))


def predict(predictor: Predictor, split: str) -> list[Photo]:
    """Predict a split's photos."""
    samples = choose_images(predictor.run, reconfigure(predictor.run), split).samples
    examples = (sample.load() for sample in track(f"Predicting {split}", samples))
    return [Photo(predictor.whole(example.source), example.labels) for example in examples]


def interval_rows(photos: Sequence[Photo], label: int) -> Iterator[str]:
    """Yield the coverage, width and interval score of three kinds of cover interval.

    They are agriuq's, conformal prediction with a constant width, and one fixed interval that
    needs no model. Each figure is a mean over the random splits.
    """
    results: dict[str, list[Doubles]] = {}
    for calibrating, scored in _random_splits(photos):
        low, high, truth = _intervals(_calibrate(calibrating), scored, label)
        predicted = np.array([photo.predicted_cover[label] for photo in calibrating])
        labelled = np.array([photo.true_cover[label] for photo in calibrating])
        rank = int(np.ceil((len(calibrating) + 1) * LEVEL)) - 1
        half_width = np.sort(abs(predicted - labelled))[rank]
        cover = np.array([photo.predicted_cover[label] for photo in scored])
        bounds = {
            "scaled by uncertainty": (low, high),
            "constant width": ((cover - half_width).clip(0), cover + half_width),
            "fixed, with no model": (
                np.zeros_like(cover),
                np.full_like(cover, np.sort(labelled)[rank]),
            ),
        }
        for name, (low, high) in bounds.items():
            outside = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
            score = high - low + 2 / (1 - LEVEL) * outside
            figures = np.mean(outside == 0), np.median(high - low), score.mean()
            results.setdefault(name, []).append(100 * np.array(figures))
    for name, per_split in results.items():
        coverage, width, interval_score = np.mean(per_split, 0)
        yield f"{name} | {coverage:.1f}% | {width:.2f} | {interval_score:.2f}"


def spray_rows(photos: Sequence[Photo], label: int, max_novel_fraction: float) -> Iterator[str]:
    """Yield the target's missed share, as a mean over photos and pooled, and the sprayed area.

    One row sprays all out-of-distribution cells, and one does not. Each figure is a mean over the
    random splits.
    """
    cell_sums = {}
    for photo in photos:
        layers = [
            PROBABILITY_OF_BYTE[photo.evidence[label]],
            photo.labels == label,
            photo.prediction.novel,
            photo.prediction.valid,
        ]
        cell_sums[photo] = _cell_sums(layers, SPRAY_CELL_PIXELS)
    for title, sprays_novel in (("the default", True), ("--ignore-novel", False)):
        missed, pooled, areas = [], [], []
        for calibrating, scored in _random_splits(photos):
            calibration = _calibrate(calibrating)
            threshold = spray_threshold(calibration, label, "the target", SPRAY_CELL_PIXELS, MISS)
            missed_pixels = target_pixels = 0
            for photo in scored:
                expected, target, novel, pixels = cell_sums[photo]
                sprayed = expected >= threshold
                if sprays_novel:
                    sprayed |= novel > max_novel_fraction * pixels
                if target.any():
                    missed.append(target[~sprayed].sum() / target.sum())
                missed_pixels += target[~sprayed].sum()
                target_pixels += target.sum()
                areas.append(pixels[sprayed].sum() / pixels.sum())
            pooled.append(missed_pixels / target_pixels)
        yield f"{title} | {np.mean(missed):.1%} | {np.mean(pooled):.1%} | {np.mean(areas):.1%}"


def scout_rows(photos: Sequence[Photo]) -> Iterator[str]:
    """Yield the wrong pixels in the locations that `scout` chooses, and in random ones.

    The field is made of the photos' maps, laid side by side in rows of six.
    """

    def lay(maps: Sequence[Any]) -> Any:
        return np.block([list(maps[start : start + 6]) for start in range(0, len(maps) - 5, 6)])

    classes = lay([photo.prediction.classes for photo in photos])
    labels = lay([photo.labels for photo in photos])
    error_probability = lay([1 - photo.prediction.confidence for photo in photos])
    novel = lay([photo.prediction.novel for photo in photos])

    side = SCOUT_CELL_PIXELS
    masks = [classes == label for label in range(len(photos[0].evidence))]
    counts = _cell_sums([mask.astype(int) for mask in masks], side).T
    expected_errors = _cell_sums([mask * error_probability for mask in masks], side).T
    novel_pixels, wrong, plants = _cell_sums([novel, classes != labels, labels > 0], side)
    positions = np.indices(CellGrid(labels.shape, (side, side)).shape).reshape(2, -1).T
    areas = np.full(len(positions), float(side**2))
    candidates = ScoutCandidates(counts, expected_errors, novel_pixels)
    chosen = candidates.choose(SCOUT_POINTS, areas, positions)
    wrong_at_random = SCOUT_POINTS * wrong[plants > 0].mean()
    yield f"{SCOUT_POINTS} scouted | {wrong[chosen].sum():,.0f}"
    yield f"{SCOUT_POINTS} random ones with plants, on average | {wrong_at_random:,.0f}"


def _calibrate(photos: Sequence[Photo]) -> ConformalCalibration:
    """Return the conformal calibration from all of these photos."""
    return reduce(add, (photo.calibration for photo in photos))


def _random_splits(photos: Sequence[Photo]) -> Iterator[tuple[list[Photo], list[Photo]]]:
    """Yield seeded random splits of the photos into a half to calibrate and a half to score."""
    random = np.random.default_rng(0)
    half = len(photos) // 2
    for _ in range(RANDOM_SPLITS):
        shuffled = [photos[index] for index in random.permutation(len(photos))]
        yield shuffled[:half], shuffled[half:]


def _intervals(calibration: ConformalCalibration, photos: Sequence[Photo], label: int) -> Doubles:
    """Return one class's lower bounds, upper bounds and true covers, `(3, photos)`."""
    quantiles = calibration.quantiles(LEVEL)
    rows = []
    for photo in photos:
        low, high = cover_interval(photo.sums, quantiles, photo.predicted_cover)
        rows.append([low, high, photo.true_cover])
    return np.array(rows)[..., label].T


def _cell_sums(layers: Sequence[Any], side: int) -> Any:
    """Sum each `(height, width)` layer over square cells, giving `(layers, cells)`."""
    cells = CellGrid(layers[0].shape, (side, side))
    sums = cells.zeros(len(layers))
    for into, values in zip(sums, layers, strict=True):
        cells.add(into, Window(0, 0, *values.shape), values)
    return sums.reshape(len(layers), -1)


if __name__ == "__main__":
    typer.run(main)
