"""Every labelled pixel or photo, through the same path as `predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.config import IGNORE
from agriuq.datasets.base import Labels, Sample
from agriuq.datasets.splits import Selection
from agriuq.errors import UserError
from agriuq.inference.predictor import ImagePredictor, PixelPredictor, Predictor
from agriuq.metrics.scores import Scorer, Scores
from agriuq.metrics.tallies import Tallies, tally
from agriuq.progress import progress
from agriuq.rasters.source import ArraySource
from agriuq.rasters.thumbnail import Thumbnails
from agriuq.uncertainty import Floats, Prediction

_WORST_MAPS, _WORST_PHOTOS = 6, 12
_THUMBNAIL_SIDE = 512


@dataclass(frozen=True)
class MapCase:
    name: str
    error: float
    """The share of its pixels that are wrong."""
    maps: Thumbnails


@dataclass(frozen=True)
class PhotoCase:
    name: str
    error: float
    """The probability that went to other classes than its label."""
    label: int
    prediction: Prediction
    picture: NDArray[np.uint8]


Case = MapCase | PhotoCase


@dataclass(frozen=True)
class Evaluation:
    selection: Selection
    ensemble: Scores
    members: Sequence[Scores]
    tallies: Tallies
    """A row for each image."""
    worst: Sequence[Case]


class _Scorers:
    """The ensemble's, and then each member's."""

    def __init__(self, classes: int, members: int) -> None:
        self.all = [Scorer(classes) for _ in range(1 + members)]

    def update(self, found: Prediction, members: Floats, labels: Labels) -> Tallies:
        for scorer, p in zip(self.all, [found.probabilities, *members], strict=True):
            scorer.update(p, labels)
        return tally(found.probabilities, members, labels)


def evaluate(predictor: Predictor, selection: Selection) -> Evaluation:
    scorers = _Scorers(len(predictor.class_names), len(predictor.ensemble.members))
    scored: Iterator[tuple[Case, Tallies]]
    if isinstance(predictor, ImagePredictor):
        scored, most = _score_photos(predictor, selection.samples, scorers), _WORST_PHOTOS
    else:
        assert isinstance(predictor, PixelPredictor)
        scored = (_score_map(predictor, sample, scorers) for sample in selection.samples)
        most = _WORST_MAPS
    worst: list[Case] = []
    tallies = []
    with progress("Evaluating", len(selection.samples)) as advance:
        for case, row in scored:
            worst = sorted([*worst, case], key=lambda case: -case.error)[:most]
            tallies.append(row)
            advance()
    scores = [found for scorer in scorers.all if (found := scorer.compute())]
    if not scores:
        raise UserError(
            f"Every pixel of the {selection.split} split is ignored. Check data.ignore."
        )
    return Evaluation(selection, scores[0], scores[1:], np.stack(tallies), worst)


def _score_map(
    predictor: PixelPredictor, sample: Sample, scorers: _Scorers
) -> tuple[MapCase, Tallies]:
    example = sample.load()
    source = ArraySource(np.dstack([example.pixels, example.valid]))
    maps = Thumbnails(source, _THUMBNAIL_SIDE)
    errors, rows = 0, []
    for strip in predictor.stream(source, members=True):
        found, labels = strip.prediction, example.labels[strip.window.slices]
        rows.append(scorers.update(found, strip.members, labels))
        wrong = (found.classes != labels) & (labels != IGNORE)
        errors += int(wrong.sum())
        image = source.picture(strip.window)
        maps.add(strip.window, image=image, labels=labels, classes=found.classes)
        maps.add(strip.window, wrong=wrong, total=found.total, epistemic=found.epistemic)
    error = errors / max(1, int((example.labels != IGNORE).sum()))
    return MapCase(sample.name, error, maps), np.sum(rows, axis=0)


def _score_photos(
    predictor: ImagePredictor, samples: Sequence[Sample], scorers: _Scorers
) -> Iterator[tuple[PhotoCase, Tallies]]:
    for start in range(0, len(samples), predictor.batch_size):
        batch = samples[start : start + predictor.batch_size]
        squares = [predictor.square(ArraySource(sample.load().pixels)) for sample in batch]
        results = predictor.classify(squares)
        for sample, square, (found, members) in zip(batch, squares, results, strict=True):
            label = sample.read_labels()
            error = 1 - float(found.probabilities[label])
            case = PhotoCase(sample.name, error, int(label), found, square)
            yield case, scorers.update(found, members, label)
