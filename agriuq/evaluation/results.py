"""An evaluation in the shape of `metrics.json`."""

from typing import Any

from agriuq.evaluation.evaluate import Evaluation
from agriuq.metrics.scores import Scores, Trust
from agriuq.run import Run

_OF_PIXELS = ("accuracy", "nll", "brier", "error_auroc")
_OF_BINS = ("ece", "mce", "ace", "mace")


def metrics(run: Run, evaluation: Evaluation) -> dict[str, Any]:
    names, ensemble, selection = run.class_names, evaluation.ensemble, evaluation.selection
    notes = list(selection.notes)
    if len(evaluation.members) == 1:
        notes.append("The run has one member, and none to disagree with: epistemic is 0.")
    by_class = zip(names, ensemble.by_class, strict=True)
    members = zip(run.manifest.members, evaluation.members, strict=True)
    return {
        "split": selection.split,
        "images": len(selection.samples),
        **_scores(ensemble, names),
        "by_predicted_class": {name: _trust(trust) for name, trust in by_class},
        "confusion": ensemble.overlap.matrix,
        "members": [{"policy": m.policy, **_scores(scores, names)} for m, scores in members],
        "notes": notes,
    }


def _scores(scores: Scores, names: list[str]) -> dict[str, Any]:
    return {
        "miou": scores.overlap.miou,
        "iou": dict(zip(names, scores.overlap.iou, strict=True)),
        **_trust(scores.everything),
        "foreground": _trust(scores.foreground),
    }


def _trust(trust: Trust | None) -> dict[str, float | None]:
    if trust is None:
        return {"pixels": 0} | dict.fromkeys(_OF_PIXELS + _OF_BINS)
    of_pixels = {key: getattr(trust, key) for key in ("pixels", *_OF_PIXELS)}
    return of_pixels | {key: getattr(trust.calibration, key) for key in _OF_BINS}
