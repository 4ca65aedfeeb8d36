"""Turning an evaluation into the content of `metrics.json`."""

from dataclasses import asdict
from statistics import mean
from typing import Any

from agriuq.config.schema import Task
from agriuq.evaluation.evaluate import Evaluation
from agriuq.inference.predictor import Predictor
from agriuq.metrics.scores import ProbabilisticMetrics, Scores
from agriuq.metrics.tallies import tally_scores

_DIRECT_METRICS = ("accuracy", "nll", "brier", "error_auroc")
_BINNED_METRICS = ("ece", "mce", "ace", "mace")


def metrics(predictor: Predictor, evaluation: Evaluation) -> dict[str, Any]:
    """Return the content of `metrics.json` for an evaluation that `predictor` made."""
    run = predictor.run
    calibration = predictor.calibration
    names = run.class_names
    ensemble = evaluation.ensemble
    selection = evaluation.selection
    notes = [*selection.notes, *predictor.notes]
    if len(evaluation.members) < len(run.manifest.members):
        notes.append("Prediction is deterministic: the random layers are at their means.")
    if not predictor.backend.has_epistemic:
        notes.append("There is one member, and none to disagree with: epistemic is 0.")
    task = run.task
    by_class = zip(names, ensemble.by_class, strict=True)
    members = zip(run.members(predictor.settings.deterministic), evaluation.members, strict=True)
    uncalibrated = evaluation.uncalibrated
    reviewed = evaluation.reviewed
    return {
        "split": selection.split,
        "images": len(selection.samples),
        **_scores(ensemble, names, task),
        "disagreement": float(tally_scores(evaluation.tallies.sum(0))["disagreement"]),
        "by_predicted_class": {name: _probabilistic(subset, task) for name, subset in by_class},
        "confusion": ensemble.segmentation.matrix,
        "members": [{"policy": m.policy, **_scores(scores, names, task)} for m, scores in members],
        "uncertainty": evaluation.mean_uncertainty,
        "calibration": calibration.model_dump(exclude={"overrides", "run_folder", "flights"})
        if calibration
        else None,
        "review": asdict(reviewed) if reviewed else None,
        "uncalibrated": _scores(uncalibrated, names, task) if uncalibrated else None,
        "notes": notes,
    }


def _scores(scores: Scores, names: list[str], task: Task) -> dict[str, Any]:
    """Return the JSON entries of one set of scores, with IoU and foreground in segmentation."""
    segmentation = scores.segmentation
    common = {
        "macro_f1": segmentation.macro_f1,
        "f1": dict(zip(names, segmentation.f1, strict=True)),
        **_probabilistic(scores.everything, task),
    }
    if task == "classification":
        return common
    iou = dict(zip(names, segmentation.iou, strict=True))
    return {
        "miou": segmentation.miou,
        "iou": iou,
        **common,
        "foreground": _probabilistic(scores.foreground, task),
    }


def _probabilistic(subset: ProbabilisticMetrics | None, task: Task) -> dict[str, float | None]:
    """Return the JSON entries of a subset's probabilistic metrics, as None if it is empty."""
    unit = "images" if task == "classification" else "pixels"
    if subset is None:
        return {unit: 0} | dict.fromkeys([*_DIRECT_METRICS, *_BINNED_METRICS, "aurc"])
    direct = {key: getattr(subset, key) for key in _DIRECT_METRICS}
    binned = {key: getattr(subset.calibration, key) for key in _BINNED_METRICS}
    return {unit: subset.pixels} | direct | binned | {"aurc": mean(subset.risks)}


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
