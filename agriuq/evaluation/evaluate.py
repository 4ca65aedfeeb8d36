"""Every labelled pixel or photo, through the same path as `predict`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.review import ReviewCounter, ReviewMetrics
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.datasets.splits import NothingLabelledError, SplitSelection
from agriuq.geo.source import visible
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.metrics.scores import Scorer, Scores
from agriuq.metrics.tallies import Tallies, tally
from agriuq.progress import Advance, progress
from agriuq.uncertainty import Prediction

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
Load = Callable[[Sample], Example]
_Found = tuple[Case, Tallies, MeanUncertainty]


@dataclass(frozen=True)
class Evaluation:
    selection: SplitSelection
    ensemble: Scores
    members: Sequence[Scores]
    uncalibrated: Scores | None
    reviewed: ReviewMetrics | None
    """This and `uncalibrated` are of a calibrated run."""
    tallies: Tallies
    """A row for each image."""
    levels: dict[str, float]
    """Over all images, with the share of them that gets the warning."""
    first: Case
    worst: Sequence[Case]


class _Scorers:
    def __init__(self, classes: int, members: int) -> None:
        self.ensemble, self.uncalibrated, *self.members = (
            Scorer(classes) for _ in range(2 + members)
        )
        self.review = ReviewCounter()

    def update(self, outcome: WindowPrediction, labels: Labels) -> Tallies:
        assert outcome.members is not None
        found, counted = outcome.prediction, labels != IGNORE
        part = Scorer(len(found.probabilities))
        part.update(found.probabilities, labels)
        self.ensemble.merge(part)
        for scorer, p in zip(self.members, outcome.members, strict=True):
            scorer.update(p, labels)
        if outcome.uncalibrated is not None and found.review is not None:
            self.uncalibrated.update(outcome.uncalibrated, labels)
            self.review.update(found.review[counted], found.classes[counted] == labels[counted])
        return tally(part, outcome.members, labels)


def evaluate(
    predictor: Predictor,
    selection: SplitSelection,
    load: Load = Sample.load,
    advance: Advance | None = None,
) -> Evaluation:
    """With `advance`, the images count towards the caller's progress."""
    samples = selection.samples
    scorers = _Scorers(len(predictor.class_names), predictor.backend.member_count)
    scored: Iterator[_Found]
    if predictor.task == "classification":
        scored, most = _score_photos(predictor, samples, load, scorers), _WORST_PHOTOS
    else:
        scored = (_score_map(predictor, s.name, load(s), scorers) for s in samples)
        most = _WORST_MAPS
    first: Case | None = None
    worst: list[Case] = []
    tallies, pooled, warned = [], MeanUncertainty(), 0
    with nullcontext(advance) if advance else progress("Evaluating", len(samples)) as advance:
        for case, row, levels in scored:
            first = first or case
            worst = sorted([*worst, case], key=lambda case: -case.error)[:most]
            tallies.append(row)
            pooled.merge(levels)
            warned += predictor.is_out_of_distribution(levels.compute())
            advance()
    if not (first and (ensemble := scorers.ensemble.compute())):
        raise NothingLabelledError(selection.split)
    warnings = {"warned_fraction": warned / len(samples)} if predictor.novelty_fit else {}
    return Evaluation(
        selection,
        ensemble,
        [scores for scorer in scorers.members if (scores := scorer.compute())],
        scorers.uncalibrated.compute(),
        scorers.review.compute(),
        np.stack(tallies),
        pooled.compute() | warnings,
        first,
        worst,
    )


def _score_map(predictor: Predictor, name: str, example: Example, scorers: _Scorers) -> _Found:
    source = example.source
    maps, levels = Thumbnails(source, _THUMBNAIL_SIDE), MeanUncertainty()
    errors, rows = 0, []
    for strip in predictor.stream(source, members=True):
        found, labels = strip.prediction, strip.cut(example.labels)
        rows.append(scorers.update(strip, labels))
        levels.update(found)
        wrong = (found.classes != labels) & (labels != IGNORE)
        errors += int(wrong.sum())
        image = source.picture(strip.window)
        maps.add(strip.window, image=image, labels=labels, classes=found.classes)
        maps.add(strip.window, wrong=wrong, total=found.total, epistemic=found.epistemic)
    error = errors / max(1, int((example.labels != IGNORE).sum()))
    return MapCase(name, error, maps), np.sum(rows, axis=0), levels


def _score_photos(
    predictor: Predictor, samples: Sequence[Sample], load: Load, scorers: _Scorers
) -> Iterator[_Found]:
    for start in range(0, len(samples), predictor.batch_size):
        batch = samples[start : start + predictor.batch_size]
        squares = [predictor.square(load(sample).source, sample.image) for sample in batch]
        for sample, square, outcome in zip(
            batch, squares, predictor.classify(squares), strict=True
        ):
            found, label, levels = outcome.prediction, sample.read_labels(), MeanUncertainty()
            levels.update(found)
            error = 1 - float(found.probabilities[label])
            case = PhotoCase(sample.name, error, int(label), found, visible(square))
            yield case, scorers.update(outcome, label), levels
