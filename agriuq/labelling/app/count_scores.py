"""What a project's confirmed count windows say: each model's count error, in words."""

from collections.abc import Sequence

import numpy as np

from agriuq.calibration.uncorrected_windows import uncorrected_count_cause
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.errors import abbreviate
from agriuq.labelling.app.project_maps import MapSource
from agriuq.labelling.app.project_plants import ProjectPlants
from agriuq.labelling.project_clicks import PLANTS_FOR_DENSITY
from agriuq.labelling.window_needs import FOR_ERROR_BARS
from agriuq.labelling.wording import plural

SOURCE_TITLES: dict[MapSource, str] = {
    "live": "The live model",
    "run": "Your run",
    "finished": "The finished map",
}
_FEW_WINDOWS = 5


def score_count_windows(plants: ProjectPlants) -> dict[str, list[str]]:
    """Return sentences on the count errors, on what weakens them, and on the windows needed.

    The model that finishing would build on comes first.
    """
    project = plants.project
    with project.lock:
        names, windows = project.names, project.count_windows
        checked = {w: project.window_dots(w.number) for w in windows if w.checked}
        labels = project.labels_of(dot for dots in checked.values() for dot in dots)
    counted = sorted(set(labels.values()) & set(range(1, len(names))))
    errors = []
    for source in dict.fromkeys([plants.current, *plants.versions]):
        # The live counter is fitted on demand, which is not worth it while a run does the counting.
        is_idle = source == "live" and plants.current != "live"
        for label in () if is_idle else counted:
            true = [sum(labels[dot.name] == label for dot in dots) for dots in checked.values()]
            found = [len(plants.find(source, label, w.image, w.window)) for w in checked]
            model = SOURCE_TITLES[source] + (f" for {names[label]}" if len(counted) > 1 else "")
            errors.append(count_error(model, found, true))
    cause = uncorrected_count_cause(checked)
    warnings = (
        [f"{cause} The field cannot be mapped until you have corrected them."] if cause else []
    )
    return {
        "errors": errors,
        "warnings": [*skipped_warning(windows), *warnings],
        "needs": [_need(len(checked), len(windows))],
    }


def count_error(model: str, found: Sequence[int], true: Sequence[int]) -> str:
    """Return sentences on how a model's counts in some windows differ from the user's."""
    share = sum(found) / sum(true) - 1
    bias = f", which is {abs(share):.0%} too {'many' if share > 0 else 'few'}"
    error = np.abs(np.subtract(found, true)).mean()
    doubt = f" That rests on only {plural(len(true), 'window')}, so it may be far off."
    return (
        f"{model} finds {plural(sum(found), 'plant')} where you have {sum(true):,}"
        f"{bias if round(100 * share) else ''}. It is off by {error:.1f} in a window, on average."
        f"{doubt if len(true) < _FEW_WINDOWS else ''}"
    )


def skipped_warning(windows: Sequence[CheckWindow]) -> list[str]:
    """Return a warning of the windows of one kind that are unchecked, though a later one is not."""
    last = max((window.number for window in windows if window.checked), default=0)
    skipped = [window.number for window in windows if window.number < last and not window.checked]
    if not skipped:
        return []
    kind = windows[0].kind + ("s" if len(skipped) > 1 else "")
    return [
        f"You have skipped {kind} {abbreviate(skipped)}. Leaving out the hard ones makes the "
        "score look better than it is."
    ]


def _need(checked: int, placed: int) -> str:
    if not placed:
        return (
            "Count windows give counts their error bars. They appear once you have confirmed "
            f"{PLANTS_FOR_DENSITY} plants."
        )
    if checked < FOR_ERROR_BARS:
        more = plural(FOR_ERROR_BARS - checked, "more count window")
        return f"For error bars on counts, check {more}."
    return "You have checked enough windows for error bars on counts. More make them narrower."
