"""An evaluation in the shape of `metrics.json`."""

from dataclasses import asdict
from statistics import mean
from typing import Any

from agriuq.config.schema import Task
from agriuq.evaluation.evaluate import Evaluation
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import ProbabilisticMetrics, Scores
from agriuq.metrics.tallies import tally_scores

_OF_PIXELS = ("accuracy", "nll", "brier", "error_auroc")
_OF_BINS = ("ece", "mce", "ace", "mace")


def metrics(predictor: Predictor, evaluation: Evaluation) -> dict[str, Any]:
    run, calibration = predictor.run, predictor.calibration
    names, ensemble, selection = run.class_names, evaluation.ensemble, evaluation.selection
    notes = [*selection.notes, *predictor.notes]
    if len(evaluation.members) < len(run.manifest.members):
        notes.append("Prediction is deterministic: the random layers are at their means.")
    if not predictor.backend.has_epistemic:
        notes.append("There is one member, and none to disagree with: epistemic is 0.")
    task = run.task
    by_class = zip(names, ensemble.by_class, strict=True)
    members = zip(run.members(predictor.settings.deterministic), evaluation.members, strict=True)
    before, reviewed = evaluation.uncalibrated, evaluation.reviewed
    return {
        "split": selection.split,
        "images": len(selection.samples),
        **_scores(ensemble, names, task),
        "disagreement": float(tally_scores(evaluation.tallies.sum(0))["disagreement"]),
        "by_predicted_class": {name: _probabilistic(subset, task) for name, subset in by_class},
        "confusion": ensemble.segmentation.matrix,
        "members": [{"policy": m.policy, **_scores(scores, names, task)} for m, scores in members],
        "uncertainty": evaluation.levels,
        "calibration": calibration and calibration.model_dump(),
        "review": reviewed and asdict(reviewed),
        "uncalibrated": before and _scores(before, names, task),
        "notes": notes,
    }


def _scores(scores: Scores, names: list[str], task: Task) -> dict[str, Any]:
    overlap = scores.segmentation
    found = {
        "macro_f1": overlap.macro_f1,
        "f1": dict(zip(names, overlap.f1, strict=True)),
        **_probabilistic(scores.everything, task),
    }
    if task == "classification":
        return found
    iou = dict(zip(names, overlap.iou, strict=True))
    return {
        "miou": overlap.miou,
        "iou": iou,
        **found,
        "foreground": _probabilistic(scores.foreground, task),
    }


def _probabilistic(subset: ProbabilisticMetrics | None, task: Task) -> dict[str, float | None]:
    unit = "images" if task == "classification" else "pixels"
    if subset is None:
        return {unit: 0} | dict.fromkeys([*_OF_PIXELS, *_OF_BINS, "aurc"])
    of_pixels = {key: getattr(subset, key) for key in _OF_PIXELS}
    of_bins = {key: getattr(subset.calibration, key) for key in _OF_BINS}
    return {unit: subset.pixels} | of_pixels | of_bins | {"aurc": mean(subset.risks)}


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
