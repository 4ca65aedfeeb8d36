"""Scoring every labelled pixel or photo of a split, through the same code as `predict`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.calibrators.fitting import FittedCalibrators
from agriuq.calibration.calibrators.inputs import CalibratorInput, MapInputs
from agriuq.calibration.review import ReviewCounter, ReviewMetrics
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels, Load, Sample
from agriuq.datasets.splits import NothingLabelledError, SplitSelection
from agriuq.geo.source import visible
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.metrics.scores import ProbabilisticMetrics, Scorer, Scores
from agriuq.metrics.tallies import Tallies, tally, tally_scores
from agriuq.progress import Advance, progress
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Prediction

_WORST_MAPS, _WORST_PHOTOS = 6, 12
_THUMBNAIL_SIDE = 512
SCORE_TITLES = {
    "miou": "mIoU",
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "nll": "NLL",
    "ece": "ECE",
    "foreground_ece": "foreground ECE",
    "error_auroc": "error AUROC",
    "total": "total uncertainty",
}
"""Each score's title in tables and figures, by its key."""
_DIRECT_METRICS = ("accuracy", "nll", "brier", "error_auroc")
_BINNED_METRICS = ("ece", "mce", "ace", "mace")


@dataclass(frozen=True)
class MapCase:
    """One image's segmentation result, kept as an example for a report."""

    name: str
    error: float
    """The share of its labelled pixels that are wrong."""
    maps: Thumbnails


@dataclass(frozen=True)
class PhotoCase:
    """One photo's classification result, kept as an example for a report."""

    name: str
    error: float
    """The probability that went to classes other than its label."""
    label: int
    prediction: Prediction
    picture: NDArray[np.uint8]
    """The photo as the model sees it, resized to a square."""


Case = MapCase | PhotoCase
_ImageResult = tuple[Case, Tallies, MeanUncertainty]


@dataclass(frozen=True)
class Evaluation:
    """The scores of one run on one split, with example images for the report."""

    predictor: Predictor
    selection: SplitSelection
    ensemble: Scores
    members: Sequence[Scores]
    uncalibrated: Scores | None
    """The ensemble's scores before temperature scaling, or None if the run is not calibrated."""
    reviewed: ReviewMetrics | None
    """The selective prediction scores at the review threshold, or None without calibration."""
    tallies: Tallies
    """The sums from which the scores can be bootstrapped: `(images, columns)`."""
    mean_uncertainty: dict[str, float]
    """The mean uncertainty over all images, and the share that gets the novelty warning."""
    first: Case
    """The split's first image."""
    worst: Sequence[Case]
    """The images with the highest error, the worst first."""
    calibrators: Mapping[str, Scores]
    """The ensemble's scores under each of the calibrators that are compared."""
    calibrator_notes: Sequence[str]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        predictor, selection = self.predictor, self.selection
        run, calibration = predictor.run, predictor.calibration
        notes = [*selection.notes, *predictor.notes, *self.calibrator_notes]
        if len(run.members(predictor.settings.deterministic)) < len(run.manifest.members):
            notes.append("Prediction is deterministic: the random layers are at their means.")
        if not predictor.backend.has_epistemic:
            notes.append("There is one member, and none to disagree with: epistemic is 0.")
        by_class = zip(run.class_names, self.ensemble.by_class, strict=True)
        members = zip(predictor.members, self.members, strict=True)
        calibrators = {name: _scores(scores, run) for name, scores in self.calibrators.items()}
        return {
            "split": selection.split,
            "images": len(selection.samples),
            **_scores(self.ensemble, run),
            "disagreement": float(tally_scores(self.tallies.sum(0))["disagreement"]),
            "by_predicted_class": {name: _probabilistic(subset, run) for name, subset in by_class},
            "confusion": self.ensemble.segmentation.matrix,
            "members": [member.as_dict() | _scores(scores, run) for member, scores in members],
            "uncertainty": self.mean_uncertainty,
            "calibration": calibration.model_dump(exclude={"overrides", "run_folder", "flights"})
            if calibration
            else None,
            "review": asdict(self.reviewed) if self.reviewed else None,
            "uncalibrated": _scores(self.uncalibrated, run) if self.uncalibrated else None,
            **({"calibrators": calibrators} if calibrators else {}),
            "notes": notes,
        }


class _Scorers:
    """The running scores of the ensemble, under each calibration, and of each member."""

    def __init__(self, classes: int, members: int, calibrators: FittedCalibrators | None) -> None:
        self.ensemble = Scorer(classes)
        self.uncalibrated = Scorer(classes)
        self.members = [Scorer(classes) for _ in range(members)]
        self.review = ReviewCounter()
        self.calibrators = calibrators
        self.by_calibrator: defaultdict[str, Scorer] = defaultdict(lambda: Scorer(classes))

    def update(self, outcome: WindowPrediction, labels: Labels) -> Tallies:
        """Add the prediction of one window or photo to all scorers, and return its tally."""
        assert outcome.members is not None
        prediction = outcome.prediction
        counted = labels != IGNORE
        window_scorer = Scorer(len(prediction.probabilities))
        window_scorer.update(prediction.probabilities, labels)
        self.ensemble.merge(window_scorer)
        for scorer, probabilities in zip(self.members, outcome.members, strict=True):
            scorer.update(probabilities, labels)
        if outcome.uncalibrated is not None and prediction.review is not None:
            self.uncalibrated.update(outcome.uncalibrated, labels)
            self.review.update(
                prediction.review[counted], prediction.classes[counted] == labels[counted]
            )
        return tally(window_scorer, outcome.members, labels)

    def update_calibrated(self, image: str, given: CalibratorInput) -> None:
        """Add one window or photo of the named image to the scorer of each calibrator."""
        assert self.calibrators
        for name, calibrator in self.calibrators.for_image(image).items():
            self.by_calibrator[name].update(calibrator(given), given.labels)


def evaluate(
    predictor: Predictor,
    selection: SplitSelection,
    load: Load = Sample.load,
    advance: Advance | None = None,
    calibrators: FittedCalibrators | None = None,
) -> Evaluation:
    """Predict and score every image of a selection.

    `load` reads a sample, and may alter it, as `robustness` does. With `advance`, the images count
    towards the caller's progress bar instead of a new one. Any `calibrators` are scored in the same
    pass. A selection without any label raises `NothingLabelledError`.
    """
    samples = selection.samples
    scorers = _Scorers(len(predictor.class_names), predictor.backend.member_count, calibrators)
    scored: Iterator[_ImageResult]
    if predictor.task == "classification":
        scored = _score_photos(predictor, samples, load, scorers)
        worst_count = _WORST_PHOTOS
    else:
        scored = (_score_map(predictor, s.name, load(s), scorers) for s in samples)
        worst_count = _WORST_MAPS
    first: Case | None = None
    worst: list[Case] = []
    tallies = []
    pooled = MeanUncertainty()
    warned = 0
    with nullcontext(advance) if advance else progress("Evaluating", len(samples)) as advance:
        for case, row, uncertainty in scored:
            first = first or case
            worst = sorted([*worst, case], key=lambda case: -case.error)[:worst_count]
            tallies.append(row)
            pooled.merge(uncertainty)
            warned += predictor.is_out_of_distribution(uncertainty.compute())
            advance()
    ensemble = scorers.ensemble.compute()
    if not first or not ensemble:
        raise NothingLabelledError(selection.split)
    member_scores = [scorer.compute() for scorer in scorers.members]
    calibrated = {name: scorer.compute() for name, scorer in scorers.by_calibrator.items()}
    warnings = {"warned_fraction": warned / len(samples)} if predictor.novelty_fit else {}
    return Evaluation(
        predictor=predictor,
        selection=selection,
        ensemble=ensemble,
        members=[scores for scores in member_scores if scores],
        uncalibrated=scorers.uncalibrated.compute(),
        reviewed=scorers.review.compute(),
        tallies=np.stack(tallies),
        mean_uncertainty=pooled.compute() | warnings,
        first=first,
        worst=worst,
        calibrators={name: scores for name, scores in calibrated.items() if scores},
        calibrator_notes=calibrators.notes if calibrators else (),
    )


def _score_map(
    predictor: Predictor, name: str, example: Example, scorers: _Scorers
) -> _ImageResult:
    """Segment and score one image by strips, and return its case, tally and mean uncertainty."""
    source = example.source
    maps = Thumbnails(source, _THUMBNAIL_SIDE)
    uncertainty = MeanUncertainty()
    inputs = MapInputs(example)
    errors = 0
    rows = []
    for strip in predictor.stream(source, members=True):
        prediction = strip.prediction
        labels = strip.cut(example.labels)
        rows.append(scorers.update(strip, labels))
        if scorers.calibrators:
            scorers.update_calibrated(name, inputs.advance(strip))
        uncertainty.update(prediction)
        wrong = (prediction.classes != labels) & (labels != IGNORE)
        errors += int(wrong.sum())
        image = source.picture(strip.window)
        maps.add(strip.window, image=image, labels=labels, classes=prediction.classes)
        maps.add(strip.window, wrong=wrong, total=prediction.total, epistemic=prediction.epistemic)
    error = errors / max(1, int((example.labels != IGNORE).sum()))
    return MapCase(name, error, maps), np.sum(rows, axis=0), uncertainty


def _score_photos(
    predictor: Predictor, samples: Sequence[Sample], load: Load, scorers: _Scorers
) -> Iterator[_ImageResult]:
    """Classify and score photos in batches, and yield each one's case, tally and uncertainty."""
    for start in range(0, len(samples), predictor.batch_size):
        batch = samples[start : start + predictor.batch_size]
        squares = [predictor.square(load(sample).source, sample.image) for sample in batch]
        for sample, square, outcome in zip(
            batch, squares, predictor.classify(squares), strict=True
        ):
            prediction = outcome.prediction
            label = sample.read_labels()
            uncertainty = MeanUncertainty()
            uncertainty.update(prediction)
            error = 1 - float(prediction.probabilities[label])
            case = PhotoCase(sample.name, error, int(label), prediction, visible(square))
            if scorers.calibrators:
                scorers.update_calibrated(sample.name, CalibratorInput.of_photo(outcome, label))
            yield case, scorers.update(outcome, label), uncertainty


def _scores(scores: Scores, run: Run) -> dict[str, Any]:
    """Return the JSON entries of one set of scores, with IoU and foreground in segmentation."""
    segmentation = scores.segmentation
    common = {
        "macro_f1": segmentation.macro_f1,
        "f1": dict(zip(run.class_names, segmentation.f1, strict=True)),
        **_probabilistic(scores.everything, run),
    }
    if run.task == "classification":
        return common
    iou = dict(zip(run.class_names, segmentation.iou, strict=True))
    return {
        "miou": segmentation.miou,
        "iou": iou,
        **common,
        "foreground": _probabilistic(scores.foreground, run),
    }


def _probabilistic(subset: ProbabilisticMetrics | None, run: Run) -> dict[str, float | None]:
    """Return the JSON entries of a subset's probabilistic metrics, as None if it is empty."""
    unit = "images" if run.task == "classification" else "pixels"
    if subset is None:
        return {unit: 0} | dict.fromkeys([*_DIRECT_METRICS, *_BINNED_METRICS, "aurc"])
    direct = {key: getattr(subset, key) for key in _DIRECT_METRICS}
    binned = {key: getattr(subset.calibration, key) for key in _BINNED_METRICS}
    return {unit: subset.pixels} | direct | binned | {"aurc": mean(subset.risks)}
