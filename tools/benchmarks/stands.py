"""How well a run counts from clicks, beside the peaks of excess green and the mean count."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import yaml
from scipy import ndimage

import agriuq
from agriuq.counting.matching import count_matches
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.instances import Points
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.points.markers import median_spacing
from agriuq.datasets.splits import seeded_subset, training_splits
from agriuq.geo.vegetation import excess_green
from agriuq.methods.defaults import resolve
from agriuq.run.saved_run import Run
from benchmarks.commands import AGRIUQ
from benchmarks.timing import print_table

_BLURS = 0.06, 0.09, 0.13, 0.18, 0.25
_DISTANCES = 0.1, 0.2, 0.35, 0.5
"""The blurs of excess green and the least distances of its peaks that are tried, in spacings."""
_THRESHOLDS = np.linspace(0, 0.3, 121)
_MOST_TUNED = 20


@dataclass(frozen=True, eq=False)
class _Photo:
    """A photo with its clicks."""

    example: Example
    points: Points

    @classmethod
    def of(cls, sample: Sample) -> "_Photo":
        example = sample.load()
        assert example.instances
        return cls(example, example.instances.points)


def stands(
    data: Path, out: Path, gsd: float | None = None, photos: int | None = None, metres: float = 0.06
) -> None:
    """Train on the clicks in DATA with the defaults, and count its `test` photos.

    With `photos`, only so many of the training photos have clicks, and they must serve as `val`
    too. The baselines are tuned on the same clicks. A plant is found if a point lies within
    `metres` of it. A run that is already in OUT is used again.
    """
    config = out / "whole.yaml"
    if not config.exists():
        subprocess.run([*AGRIUQ, "init", data, "--out", config], check=True)
    settings = yaml.safe_load(config.read_text())
    settings["data"]["ground_resolution"] = gsd
    splits = training_splits(open_dataset(resolve(settings).data), seed=0)
    known = [*splits["train"], *splits["val"]]
    if photos:
        known = seeded_subset(splits["train"], photos)
        settings["data"]["root"] = str(_copied(known, data, out / "clicked"))
    run = Run.open(agriuq.train(settings, out / "run", resume=True))
    predictor = agriuq.load(run.path)
    test = [
        _Photo.of(sample)
        for sample in open_dataset(resolve(yaml.safe_load(config.read_text())).data)
        .read_as(predictor.input_spec)
        .with_fields(ground_resolution=gsd)
        .samples
        if sample.name in {each.name for each in splits["test"]}
    ]
    (name,) = (predictor.class_names[each.label] for each in run.manifest.centres)
    tuned = [_Photo.of(sample) for sample in seeded_subset(known, _MOST_TUNED)]
    counters: dict[str, Callable[[Example], Points]] = {
        "agriuq": lambda example: (predictor.whole(example.source).points or {})[name],
        "peaks of excess green": _tuned_peaks(tuned),
    }
    true = np.array([len(photo.points) for photo in test])
    radius = metres / (test[0].example.ground_resolution or 1)
    rows = []
    for title, count in counters.items():
        found = [count(photo.example) for photo in test]
        counts = np.array([len(points) for points in found])
        hits = sum(count_matches(f, p.points, radius) for f, p in zip(found, test, strict=True))
        rows.append(f"{title} | {_errors(counts, true)} | {2 * hits / (counts + true).sum():.3f}")
    clicks = [len(_Photo.of(sample).points) for sample in known]
    rows.append(f"the mean count | {_errors(np.mean(clicks), true)} | ")
    minutes = run.manifest.training_seconds / 60
    print(f"{sum(clicks)} clicks in {len(known)} photos, and {minutes:.1f} minutes of training.")
    print_table(f"{len(test)} photos of {true.mean():.0f} plants | MAE | RMSE | bias | F1", rows)
    if not photos:
        agriuq.calibrate(run.path)
        scores = agriuq.evaluate(run.path, out / "scores")["count"]
        shares = (f"{100 * scores[f'interval_{key}']:.0f}" for key in ("fraction", "coverage"))
        row = " | ".join([*shares, f"{scores['interval_width']:.1f}"])
        print_table("% with a 90% interval | % of those that hold | mean width", [row])


def _errors(found: np.ndarray | np.floating, true: np.ndarray) -> str:
    errors = found - true
    return f"{np.abs(errors).mean():.2f} | {np.sqrt((errors**2).mean()):.2f} | {errors.mean():+.2f}"


def _copied(samples: Sequence[Sample], root: Path, folder: Path) -> Path:
    """Return a dataset with only those photos and their points."""
    for sample in samples:
        for file in (sample.image, sample.label_file):
            copy = folder / file.resolve().relative_to(root.resolve())
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return folder


def _tuned_peaks(photos: Sequence[_Photo]) -> Callable[[Example], Points]:
    """Return the counter by peaks of excess green whose error is least on those photos."""
    spacing = median_spacing([photo.points for photo in photos])
    assert spacing

    def peaks(example: Example, blur: float, distance: float) -> tuple[Points, np.ndarray]:
        green = excess_green(np.divide(example.pixels[..., :3], 255, dtype=np.float32))
        green = ndimage.gaussian_filter(green, blur * spacing)
        is_peak = green == ndimage.maximum_filter(green, 2 * round(distance * spacing) + 1)
        return np.argwhere(is_peak)[:, ::-1].astype(float) + 0.5, green[is_peak]

    true, trials = np.array([len(photo.points) for photo in photos]), []
    for blur, distance in product(_BLURS, _DISTANCES):
        heights = [peaks(photo.example, blur, distance)[1] for photo in photos]
        counts = np.array([(own[:, None] > _THRESHOLDS).sum(0) for own in heights])
        errors = np.abs(counts - true[:, None]).sum(0)
        trials.append((errors.min(), blur, distance, _THRESHOLDS[errors.argmin()]))
    _, blur, distance, threshold = min(trials)

    def count(example: Example) -> Points:
        points, heights = peaks(example, blur, distance)
        return np.asarray(points[heights > threshold])

    return count
