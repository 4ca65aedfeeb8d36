"""The intervals of cover under several nonconformity scores, and those of counts in photos."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.count_spread import CountSpread, count_interval, is_biased
from agriuq.calibration.count_trial import CountTrial
from agriuq.calibration.guarantee import require_errors
from agriuq.counting.fitting import CountCalibration, CountedImage, CountFitter
from agriuq.datasets.base import Sample
from agriuq.geo.windows import Window
from agriuq.inference.loading import load
from agriuq.inference.predictor import Predictor
from agriuq.run.data import choose_images, reconfigure
from benchmarks.timing import print_table

_LEVEL = 0.9
_SCALES: dict[str, Callable[[Doubles, Doubles], Doubles]] = {
    "s, in use": lambda cover, s: s,
    "s + 0.005": lambda cover, s: s + 0.005,
    "√s": lambda cover, s: np.sqrt(s),
    "√(cover (1 − cover))": lambda cover, s: np.sqrt(cover * (1 - cover) + 1e-4),
    "1": lambda cover, s: np.ones_like(s),
}
"""What a cover's error is divided by, given the mean of p and the mean s of p(1 − p)."""


def intervals(runs: list[Path]) -> None:
    """Give the interval score of 90% intervals under each scale, in points. Lower is better.

    Each validation image of a calibrated run is scored in turn, with a quantile from the others.
    """
    rows = [row for run in runs for row in _rows(run)]
    print_table(" | ".join(["run", "class", "images", *_SCALES]), rows)


def _rows(run: Path) -> Iterator[str]:
    predictor = load(run)
    conformal = require_errors(predictor).conformal
    covers = conformal.covers if conformal else None
    assert covers is not None, f"calibrate {run} again"
    for name, (truth, cover, s) in list(zip(predictor.class_names, covers.T, strict=True))[1:]:
        scores = [_interval_score(truth, cover, scale(cover, s)) for scale in _SCALES.values()]
        yield " | ".join([str(run), name, str(len(truth)), *(f"{100 * x:.2f}" for x in scores)])


def _interval_score(truth: Doubles, cover: Doubles, scale: Doubles) -> float:
    """Return the mean width plus the penalty for each miss, leaving each image out in turn."""
    errors = np.abs(truth - cover) / scale
    count = len(errors)
    rank = min(math.ceil(count * _LEVEL), count - 1)
    quantiles = np.array([np.sort(np.delete(errors, image))[rank - 1] for image in range(count)])
    low, high = (cover - quantiles * scale).clip(0), (cover + quantiles * scale).clip(None, 1)
    outside = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return float(np.mean(high - low + 2 / (1 - _LEVEL) * outside))


@dataclass(frozen=True)
class CountedPool:
    """Some images that were counted once, so that any choice of them can be calibrated on."""

    centres: Mapping[int, Sequence[CountedImage]]
    watershed: CountFitter

    @classmethod
    def of(cls, predictor: Predictor, samples: Sequence[Sample]) -> "CountedPool":
        """Count images in each of which all plants are labelled."""
        trial = CountTrial(predictor, samples, are_windows=False)
        for sample in samples:
            example = sample.load()
            prediction = predictor.whole(example.source)
            centres = np.zeros(0, np.float32) if prediction.centres is None else prediction.centres
            trial.add(sample, example, prediction.classes, centres)
        return cls(trial.images(), trial.watershed)

    def fit(self, chosen: NDArray[np.int64]) -> dict[int, CountCalibration]:
        """Return each class's calibration on the images at those places."""
        mistakes, pixels = self.watershed.mistakes, self.watershed.pixels
        return {
            label: CountCalibration.of_splitting(
                radius, [mistakes[label][n] for n in chosen], [pixels[label][n] for n in chosen]
            )
            for label, radius in self.watershed.radii.items()
        } | {
            label: CountCalibration.of_centres([images[n] for n in chosen])
            for label, images in self.centres.items()
        }


def count_ends(
    fitted: CountCalibration, plants: ArrayLike, variances: ArrayLike, pixels: ArrayLike
) -> NDArray[np.int64]:
    """Return the ends `(2, plots)` of some plots' intervals, before any flag."""
    spread, plots = CountSpread.of(fitted, _LEVEL), np.column_stack([plants, variances, pixels])
    return np.array([count_interval(int(plot[0]), *spread.error(*plot)) for plot in plots]).T


def count_intervals(
    run: Path, splits: str = "val,test", images: int = 17, draws: int = 200
) -> None:
    """Calibrate the counts of RUN on random held-out photos, and try the 90% intervals on the rest.

    That is repeated with a quarter of each photo, so that plots are also smaller and larger than
    the calibration's images. The run must have learnt centres. Flags are left aside, but `biased`.
    """
    predictor = load(run, calibrated=False)
    config = reconfigure(predictor.run)
    samples = [
        sample
        for split in splits.split(",")
        for sample in choose_images(predictor.run, config, split).samples
    ]
    shapes = [sample.read_labels().shape for sample in samples]
    rows = []
    for label, whole in CountedPool.of(predictor, samples).centres.items():
        parts = {
            "photos": [[image] for image in whole],
            "quarters": [_quarters(*pair) for pair in zip(whole, shapes, strict=True)],
        }
        for known, tried in product(parts, repeat=2):
            figures = _divide(parts[known], parts[tried], images, draws)
            rows.append(" | ".join([predictor.class_names[label], known, tried, *figures]))
    print_table("class | calibrated on | tried on | % written | % hold | width | true count", rows)


def _quarters(image: CountedImage, shape: tuple[int, ...]) -> list[CountedImage]:
    """Return the four parts of an image along its longer side."""
    height, width = shape
    sides = (height, -(-width // 4)) if width > height else (-(-height // 4), width)
    parts = []
    for part in Window(0, 0, height, width).split(*sides):
        area = np.zeros(shape, bool)
        area[part.slices] = True
        parts.append(CountedImage.of(image.candidates, image.points, area, image.sigma))
    return parts


def _divide(
    known: Sequence[Sequence[CountedImage]],
    tried: Sequence[Sequence[CountedImage]],
    images: int,
    draws: int,
) -> list[str]:
    """Calibrate on one part of some photos, again and again, and try all parts of the others."""
    random, results = np.random.default_rng(0), []
    for _ in range(draws):
        chosen, others = np.split(random.permutation(len(known)), [images])
        fitted = CountCalibration.of_centres(
            [known[n][int(random.integers(len(known[n])))] for n in chosen.tolist()]
        )
        if is_biased(fitted):
            continue
        assert fitted.threshold is not None
        plots = [plot for n in others.tolist() for plot in tried[n]]
        true = np.array([len(plot.points) for plot in plots])
        low, high = count_ends(
            fitted,
            [len(plot.candidates.plants(fitted.threshold)) for plot in plots],
            [plot.candidates.variances.sum() for plot in plots],
            [plot.pixels for plot in plots],
        )
        results.append(np.mean([100 * ((low <= true) & (true <= high)), high - low, true], axis=1))
    return [f"{figure:.1f}" for figure in (100 * len(results) / draws, *np.mean(results, axis=0))]
