"""Scoring every labelled pixel, plant or photo of a split, through the same code as `predict`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.calibrators.fitting import FittedCalibrators
from agriuq.calibration.calibrators.inputs import CalibratorInput, MapInputs
from agriuq.calibration.flights import CalibrationChoice, choose_for_samples
from agriuq.calibration.guarantee import load_errors
from agriuq.calibration.review import ReviewCounter, ReviewMetrics
from agriuq.calibration.stored import StoredErrors
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels, Load, Sample
from agriuq.datasets.splits import NothingLabelledError, SplitSelection
from agriuq.errors import UserError
from agriuq.evaluation.counts import PlantCounter, ScoredPlants, count_metrics
from agriuq.geo.source import visible
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.loading import with_calibration
from agriuq.inference.predictor import Predictor, WindowPrediction
from agriuq.metrics.mean_uncertainty import MeanUncertainty
from agriuq.metrics.scores import ProbabilisticMetrics, Scorer, Scores
from agriuq.metrics.tallies import Tallies, tally, tally_scores
from agriuq.progress import Advance, progress
from agriuq.run.manifest import Calibration
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Prediction

_WORST_MAPS, _WORST_PHOTOS = 6, 12
_THUMBNAIL_SIDE, _SIDE_FOR_DOTS = 512, 1280
"""The longest side of an example, and that of one which shows only the plants."""
SCORE_TITLES = {
    "miou": "mIoU",
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "nll": "NLL",
    "ece": "ECE",
    "foreground_ece": "foreground ECE",
    "error_auroc": "error AUROC",
    "count_f1": "plant F1",
    "count_precision": "precision",
    "count_recall": "recall",
    "count_mae": "count MAE",
    "total": "total uncertainty",
}
"""Each score's title in tables and figures, by its key."""
_PROVENANCE = {"overrides", "run_folder", "flights", "origin", "before", "after"}
"""The keys of a calibration that `metrics.json` leaves out."""
_DIRECT_METRICS = ("accuracy", "nll", "brier", "error_auroc")
_BINNED_METRICS = ("ece", "mce", "ace", "mace")


@dataclass(frozen=True)
class MapCase:
    """One image's segmentation result, kept as an example for a report."""

    name: str
    error: float
    """The share of its labelled pixels that are wrong."""
    maps: Thumbnails
    plants: Sequence[ScoredPlants] = ()
    """The plants of each counted class, if the image has a counted area."""

    @property
    def unmatched(self) -> int:
        """The number of labelled plants that were missed, and of found plants that are none."""
        return sum(
            own.count.labelled + own.count.found - 2 * own.count.matched for own in self.plants
        )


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
    ensemble: Scores | None
    """The scores of the pixels or photos, or None if the labels are of points alone."""
    members: Sequence[Scores | None]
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
    counts: dict[str, Any] | None = None
    """The `count_metrics`, if the run has learnt centres and any image has a counted area."""
    calibrations: Sequence[Calibration] = ()
    """Those that the images got, if the run has several."""

    @property
    def counts_lead(self) -> bool:
        """Whether the counts are the main result, since there are no scores of cover."""
        return not (self.ensemble and self.predictor.run.manifest.has_cover)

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
        if self.counts and selection.split == "val":
            notes.append(
                "The counts' thresholds and intervals are fitted on val, so they may do better "
                "here than on other images."
            )
        if calibration and len(self.calibrations) > 1:
            notes.append(
                f"Each image is scored with its flight's calibration, {len(self.calibrations)} in "
                f"all. The one that is described is that of {calibration.subject}."
            )
        scores = self._label_scores()
        if not run.manifest.has_cover:
            notes.append(
                "The run has learnt points alone, so it has no scores of cover. Its pixels are "
                "scored only as markers, which are a small disc on each plant."
            )
            nothing = [None] * len(self.members)
            unscored = replace(
                self,
                ensemble=None,
                members=nothing,
                uncalibrated=None,
                reviewed=None,
                calibrators={},
            )
            scores = unscored._label_scores() | {"markers": scores if self.ensemble else None}
        return {
            "split": selection.split,
            "images": len(selection.samples),
            **({"count": self.counts} if self.counts else {}),
            **scores,
            "uncertainty": self.mean_uncertainty,
            "calibration": calibration.model_dump(exclude=_PROVENANCE) if calibration else None,
            "notes": notes,
        }

    def _label_scores(self) -> dict[str, Any]:
        """Return the entries of `metrics.json` that score the classes of pixels or photos."""
        run, ensemble = self.predictor.run, self.ensemble
        subsets = ensemble.by_class if ensemble else [None] * len(run.class_names)
        by_class = zip(run.class_names, subsets, strict=True)
        members = zip(self.predictor.members, self.members, strict=True)
        calibrators = {name: _scores(scores, run) for name, scores in self.calibrators.items()}
        disagreement = float(tally_scores(self.tallies.sum(0))["disagreement"])
        return {
            **_scores(ensemble, run),
            "disagreement": disagreement if ensemble else None,
            "by_predicted_class": {name: _probabilistic(subset, run) for name, subset in by_class},
            "confusion": ensemble.segmentation.matrix if ensemble else None,
            "members": [member.as_dict() | _scores(scores, run) for member, scores in members],
            "review": asdict(self.reviewed) if self.reviewed else None,
            "uncalibrated": _scores(self.uncalibrated, run) if self.uncalibrated else None,
            **({"calibrators": calibrators} if calibrators else {}),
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
    manifest = predictor.run.manifest
    choices = choose_for_samples(predictor.run, samples) if predictor.calibration else {}
    loaded = {choice: _with_choice(predictor, choice) for choice in {None, *choices.values()}}
    scored: Iterator[_ImageResult]
    if predictor.task == "classification":
        scored = _score_photos(predictor, samples, load, scorers)
        worst_count = _WORST_PHOTOS
    else:
        scored = (
            _score_map(*loaded[choices.get(sample.image)], sample.name, load(sample), scorers)
            for sample in samples
        )
        worst_count = _WORST_MAPS
    badness = partial(_badness, has_cover=manifest.has_cover)
    first: Case | None = None
    worst: list[Case] = []
    tallies = []
    plants = {}
    pooled = MeanUncertainty()
    warned = 0
    with nullcontext(advance) if advance else progress("Evaluating", len(samples)) as advance:
        for case, row, uncertainty in scored:
            first = first or case
            worst = sorted([*worst, case], key=badness, reverse=True)[:worst_count]
            if isinstance(case, MapCase) and case.plants:
                plants[case.name] = case.plants
            tallies.append(row)
            pooled.merge(uncertainty)
            warned += predictor.is_out_of_distribution(uncertainty.compute())
            advance()
    ensemble = scorers.ensemble.compute()
    if not (manifest.has_cover or plants):
        raise UserError(
            f"{predictor.run.path} has learnt points alone, and no image of {selection.split} has "
            "its single plants marked. Give data.points, or labels with a polygon for each plant."
        )
    if not (ensemble or manifest.centres) and any(sample.points_file for sample in samples):
        raise UserError(
            f"The labels of {selection.split} are points alone, which score no cover, and "
            f"{predictor.run.path} has learnt no centres. Give masks or polygons. To see the "
            "errors of its watershed's counts, run agriuq calibrate on the points."
        )
    if not first or not (ensemble or plants):
        raise NothingLabelledError(selection.split)
    calibrated = {name: scorer.compute() for name, scorer in scorers.by_calibrator.items()}
    has_errors = any(errors for _, errors in loaded.values())
    used = sorted({choice.index for choice in choices.values()})
    warnings = {"warned_fraction": warned / len(samples)} if predictor.novelty_fit else {}
    return Evaluation(
        predictor=predictor,
        selection=selection,
        ensemble=ensemble,
        members=[scorer.compute() for scorer in scorers.members],
        uncalibrated=scorers.uncalibrated.compute(),
        reviewed=scorers.review.compute(),
        tallies=np.stack(tallies),
        mean_uncertainty=pooled.compute() | warnings,
        first=first,
        worst=worst,
        calibrators={name: scores for name, scores in calibrated.items() if scores},
        calibrator_notes=calibrators.notes if calibrators else (),
        counts=count_metrics(plants, predictor.class_names, has_errors) if plants else None,
        calibrations=[predictor.run.calibrations[index] for index in used],
    )


def _with_choice(
    predictor: Predictor, choice: CalibrationChoice | None
) -> tuple[Predictor, StoredErrors | None]:
    """Return the predictor with a flight's calibration, and the errors that judge its counts."""
    predictor = with_calibration(predictor, choice.index) if choice else predictor
    errors = load_errors(predictor) if predictor.run.manifest.centres else None
    return (
        predictor,
        errors.for_other_flight() if errors and choice and not choice.is_own else errors,
    )


def _badness(case: Case, has_cover: bool) -> tuple[float, int]:
    """Return what the worst cases are chosen by: errors of cover, and then unmatched plants."""
    return case.error if has_cover else 0, case.unmatched if isinstance(case, MapCase) else 0


def _score_map(
    predictor: Predictor,
    errors: StoredErrors | None,
    name: str,
    example: Example,
    scorers: _Scorers,
) -> _ImageResult:
    """Segment and score one image by strips, and return its case, tally and mean uncertainty."""
    has_cover = predictor.run.manifest.has_cover
    counter = PlantCounter(predictor, errors, example)
    source = example.source
    maps = Thumbnails(source, _THUMBNAIL_SIDE if has_cover else _SIDE_FOR_DOTS)
    uncertainty = MeanUncertainty()
    inputs = MapInputs(example)
    wrong_pixels = 0
    rows = []
    for strip in predictor.stream(source, members=True):
        prediction = strip.prediction
        labels = strip.cut(example.labels)
        rows.append(scorers.update(strip, labels))
        if scorers.calibrators:
            scorers.update_calibrated(name, inputs.advance(strip))
        uncertainty.update(prediction)
        counter.update(strip)
        wrong = (prediction.classes != labels) & (labels != IGNORE)
        wrong_pixels += int(wrong.sum())
        image = source.picture(strip.window)
        maps.add(strip.window, image=image, labels=labels, classes=prediction.classes)
        maps.add(strip.window, wrong=wrong, total=prediction.total, epistemic=prediction.epistemic)
    error = wrong_pixels / max(1, int((example.labels != IGNORE).sum()))
    return MapCase(name, error, maps, counter.compute()), np.sum(rows, axis=0), uncertainty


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


def _scores(scores: Scores | None, run: Run) -> dict[str, Any]:
    """Return the JSON entries of one set of scores, with IoU and foreground in segmentation.

    Without scores, each entry is None.
    """
    segmentation = scores.segmentation if scores else None
    names = run.class_names
    nothing = [None] * len(names)
    common = {
        "macro_f1": segmentation.macro_f1 if segmentation else None,
        "f1": dict(zip(names, segmentation.f1 if segmentation else nothing, strict=True)),
        **_probabilistic(scores.everything if scores else None, run),
    }
    if run.task == "classification":
        return common
    return {
        "miou": segmentation.miou if segmentation else None,
        "iou": dict(zip(names, segmentation.iou if segmentation else nothing, strict=True)),
        **common,
        "foreground": _probabilistic(scores.foreground if scores else None, run),
    }


def _probabilistic(subset: ProbabilisticMetrics | None, run: Run) -> dict[str, float | None]:
    """Return the JSON entries of a subset's probabilistic metrics, as None if it is empty."""
    unit = "images" if run.task == "classification" else "pixels"
    if subset is None:
        return {unit: 0} | dict.fromkeys([*_DIRECT_METRICS, *_BINNED_METRICS, "aurc"])
    direct = {key: getattr(subset, key) for key in _DIRECT_METRICS}
    binned = {key: getattr(subset.calibration, key) for key in _BINNED_METRICS}
    return {unit: subset.pixels} | direct | binned | {"aurc": mean(subset.risks)}
