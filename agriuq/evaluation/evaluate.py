"""Every labelled pixel, at full resolution, through the same path as `predict`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agriuq.config import IGNORE, Config
from agriuq.datasets import open_dataset
from agriuq.datasets.base import Sample
from agriuq.datasets.splits import Selection, select
from agriuq.errors import UserError
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import Scorer, Scores
from agriuq.progress import progress
from agriuq.rasters.source import ArraySource
from agriuq.rasters.thumbnail import Thumbnails
from agriuq.run import Run
from agriuq.settings import assign, validate

WORST_IMAGES = 6
_THUMBNAIL_SIDE = 512
_SETTABLE = ("data", "predict", "model.weights")


@dataclass(frozen=True)
class Case:
    name: str
    error_rate: float
    maps: Thumbnails


@dataclass(frozen=True)
class Evaluation:
    selection: Selection
    ensemble: Scores
    members: Sequence[Scores]
    worst: Sequence[Case]


def reconfigure(run: Run, assignments: Sequence[str]) -> Config:
    """The run's config, with its paths found again and `--set` applied."""
    for assignment in assignments:
        key = assignment.partition("=")[0].strip()
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in _SETTABLE):
            raise UserError(
                f"--set {key} cannot change a trained run. "
                "Set data.*, predict.* or model.weights, or train again."
            )
    settings = run.manifest.config.model_dump(mode="json")
    for section, key in (("data", "root"), ("model", "weights")):
        if settings[section][key]:
            settings[section][key] = run.locate(settings[section][key])
    return validate(assign(settings, assignments), "--set")


def choose_images(run: Run, config: Config, split: str) -> Selection:
    dataset = open_dataset(config.data)
    if (names := [entry.name for entry in dataset.classes]) != run.class_names:
        raise UserError(
            f"data.classes are {', '.join(names)}, but {run.path} knows "
            f"{', '.join(run.class_names)}. Give the same names in the same order."
        )
    return select(dataset, split, run.manifest.splits)


def evaluate(run: Run, predictor: Predictor, selection: Selection) -> Evaluation:
    scorers = [Scorer(len(run.class_names)) for _ in range(1 + len(run.manifest.members))]
    worst: list[Case] = []
    with progress("Evaluating", len(selection.samples)) as advance:
        for sample in selection.samples:
            worst.append(_score(predictor, sample, scorers))
            worst = sorted(worst, key=lambda case: -case.error_rate)[:WORST_IMAGES]
            advance()
    scores = [found for scorer in scorers if (found := scorer.compute())]
    if not scores:
        raise UserError(
            f"Every pixel of the {selection.split} split is ignored. Check data.ignore."
        )
    return Evaluation(selection, scores[0], scores[1:], worst)


def _score(predictor: Predictor, sample: Sample, scorers: Sequence[Scorer]) -> Case:
    """The first scorer is the ensemble's; the others are its members'."""
    example = sample.load()
    source = ArraySource(np.dstack([example.pixels, example.valid]))
    maps = Thumbnails(source, _THUMBNAIL_SIDE)
    errors = 0
    for strip in predictor.stream(source, members=True):
        found, labels = strip.prediction, example.labels[strip.window.slices]
        for scorer, p in zip(scorers, [found.probabilities, *strip.members], strict=True):
            scorer.update(p, labels)
        wrong = (found.classes != labels) & (labels != IGNORE)
        errors += int(wrong.sum())
        image = source.picture(strip.window)
        maps.add(strip.window, image=image, labels=labels, classes=found.classes)
        maps.add(strip.window, wrong=wrong, total=found.total, epistemic=found.epistemic)
    return Case(sample.name, errors / max(1, int((example.labels != IGNORE).sum())), maps)
