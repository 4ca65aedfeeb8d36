"""What a project's confirmed count windows say: each model's count error, in words."""

from collections.abc import Sequence

import numpy as np

from agriuq.calibration.conformal import images_needed
from agriuq.calibration.uncorrected_windows import uncorrected_count_cause
from agriuq.datasets.weak.windows import skipped_notes
from agriuq.labelling.app.project_maps import MapSource
from agriuq.labelling.app.project_plants import ProjectPlants
from agriuq.labelling.project_clicks import PLANTS_FOR_DENSITY

_MODELS: dict[MapSource, str] = {
    "live": "The live model",
    "run": "Your run",
    "finished": "The finished run",
}
_LEVEL = 0.9
"""The default of `plots --level`."""


def score_count_windows(plants: ProjectPlants) -> dict[str, list[str]]:
    """Return sentences on the count errors, on what weakens them, and on the windows needed.

    The model that finishing would build on is scored, and so is the finished run.
    """
    project = plants.project
    with project.lock:
        names, windows = project.names, project.count_windows
        checked = {w: project.window_dots(w.number) for w in windows if w.checked}
        labels = project.labels_of(dot for dots in checked.values() for dot in dots)
    counted = sorted(set(labels.values()) & set(range(1, len(names))))
    errors = []
    for source in (plants.current, "finished"):
        for label in counted if source in plants.versions else ():
            true = [sum(labels[dot.name] == label for dot in dots) for dots in checked.values()]
            found = [len(plants.find(source, label, w.image, w.window)) for w in checked]
            model = _MODELS[source] + (f" for {names[label]}" if len(counted) > 1 else "")
            errors.append(count_error(model, found, true))
    cause = uncorrected_count_cause(checked)
    warnings = [f"{cause} Finishing will stop until you have corrected them."] if cause else []
    return {
        "errors": errors,
        "warnings": [*skipped_notes(windows), *warnings],
        "needs": [_need(len(checked), len(windows))],
    }


def count_error(model: str, found: Sequence[int], true: Sequence[int]) -> str:
    """Return two sentences on how a model's counts in some windows differ from the user's."""
    share = sum(found) / sum(true) - 1
    bias = f", which is {abs(share):.0%} too {'many' if share > 0 else 'few'}"
    error = np.abs(np.subtract(found, true)).mean()
    return (
        f"{model} finds {sum(found)} plants where you have {sum(true)}"
        f"{bias if round(100 * share) else ''}. It is off by {error:.1f} in a window, on average."
    )


def _need(checked: int, placed: int) -> str:
    more = images_needed(1 - _LEVEL) - checked
    if not placed:
        return (
            "Count windows give a count its interval. They appear once you have confirmed "
            f"{PLANTS_FOR_DENSITY} plants."
        )
    if more > 0:
        return f"A count's interval needs {more} more confirmed window{'s' if more > 1 else ''}."
    return "That is enough for a count's interval. More windows make it narrower."
