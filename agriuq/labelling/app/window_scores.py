"""What a project's checked windows say: the model's accuracy, and how many more are needed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from agriuq.calibration.outlook import windows_outlook
from agriuq.calibration.uncorrected_windows import State, uncorrected_cause, window_state
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.weak.windows import skipped_notes
from agriuq.labelling.app.project_maps import ProjectMaps
from agriuq.metrics.scores import Scorer
from agriuq.metrics.tallies import bootstrap, bootstrap_interval, tally, tally_scores
from agriuq.uncertainty import Prediction

_TITLES = {"miou": "mIoU", "accuracy": "Accuracy"}
_FEWEST_FOR_INTERVAL = 5


def score_windows(maps: ProjectMaps) -> dict[str, Any]:
    """Score a project's current model on its checked windows, as `evaluate` scores a run.

    The page is given the scores, warnings of what weakens them, and the windows that are needed.
    """
    project = maps.project
    with project.lock:
        names, windows, source = project.names, project.windows, maps.current
        checked = {w: project.window_labels(w.number) for w in windows if w.checked}
    pairs, states = [], Counter[State]()
    for window, labels in checked.items():
        prediction = maps.predict(source, window.image, window.window)
        if prediction and len(prediction.probabilities) == len(names):
            pairs.append((prediction, np.where(prediction.valid, labels, np.uint8(IGNORE))))
            states[window_state(window, labels, prediction.classes)] += 1
    warnings = skipped_notes(windows)
    if cause := uncorrected_cause(states):
        warnings.append(f"{cause} Finishing will stop until you have corrected them.")
    elif states["untouched"]:
        warnings.append(
            f"{states['untouched']} of the checked windows are still the model's draft, untouched. "
            "Mistakes that were left in them make these scores too high."
        )
    showing = {
        name: sum(label in labels for labels in checked.values())
        for label, name in enumerate(names[1:], 1)
    }
    needs = windows_outlook(len(checked), showing)
    return {"scores": _scores(pairs), "warnings": warnings, "needs": needs}


def _scores(pairs: Sequence[tuple[Prediction, Labels]]) -> list[dict[str, Any]]:
    """Return each score with its 95% bootstrap interval, unless the windows are too few for one."""
    if not pairs:
        return []
    rows = []
    for prediction, labels in pairs:
        p = np.nan_to_num(prediction.probabilities)
        scorer = Scorer(len(p))
        scorer.update(p, labels)
        rows.append(tally(scorer, p[None], labels))
    tallies = np.array(rows)
    values = tally_scores(tallies.sum(0))
    resampled = bootstrap(tallies) if len(rows) >= _FEWEST_FOR_INTERVAL else None
    scores = []
    for name, title in _TITLES.items():
        value = float(values[name])
        if np.isfinite(value):
            interval = bootstrap_interval(value, resampled[name]) if resampled else None
            scores.append({"title": title, "value": value, "interval": interval})
    return scores
