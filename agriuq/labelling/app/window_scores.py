"""What a project's checked windows say: each map's score, and how many more are needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from agriuq.calibration.uncorrected_windows import State, uncorrected_cause, window_state
from agriuq.datasets.base import Labels
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.labelling.app.class_scores import score_classes
from agriuq.labelling.app.count_scores import SOURCE_TITLES, skipped_warning
from agriuq.labelling.app.project_maps import MapSource, ProjectMaps
from agriuq.labelling.run_classes import run_misfit
from agriuq.labelling.window_needs import how_many_to_check, untouched_warning
from agriuq.labelling.wording import plural


def score_windows(maps: ProjectMaps) -> dict[str, Any]:
    """Score each of a project's maps on its checked windows.

    The page is given the scores, warnings of what weakens them, and the windows that are needed.
    """
    project = maps.project
    with project.lock:
        names, windows, crop = project.names, project.windows, project.crop
        checked = {w: project.window_labels(w.number) for w in windows if w.checked}
        warnings = _class_warnings(maps)
    mapped = {source: _read(maps, source, checked) for source in maps.with_cover}
    scores = [
        _describe(source, [(classes, checked[w]) for w, classes in own.items()], names)
        for source, own in mapped.items()
        # The classes may have changed while the windows were read.
        if own and project.names == names
    ]
    current = mapped.get(maps.current, {})
    states = Counter(window_state(w, checked[w], classes) for w, classes in current.items())
    showing = {
        name: sum(label in labels for labels in checked.values())
        for label, name in enumerate(names)
        if label not in (0, crop)
    }
    return {
        "scores": scores,
        "warnings": [*warnings, *skipped_warning(windows), *_uncorrected_warning(states)],
        "uncorrected": uncorrected_cause(states),
        "needs": [how_many_to_check(len(checked), showing)],
    }


def _read(
    maps: ProjectMaps, source: MapSource, windows: Mapping[CheckWindow, Labels]
) -> dict[CheckWindow, Labels]:
    """Return a map's classes in those of the windows that it covers."""
    found = {window: maps.window_classes(source, window) for window in windows}
    return {window: classes for window, classes in found.items() if classes is not None}


def _describe(
    source: MapSource, pairs: Sequence[tuple[Labels, Labels]], names: Sequence[str]
) -> dict[str, Any]:
    return {
        "source": source,
        "title": f"{SOURCE_TITLES[source]}, on your {plural(len(pairs), 'checked window')}",
        "classes": [
            {
                "label": s.label,
                "found": s.found,
                "false": s.false,
                "isPoor": s.is_poor,
                "text": s.text,
            }
            for s in score_classes(pairs, names)
        ],
    }


def _class_warnings(maps: ProjectMaps) -> list[str]:
    """Return warnings of classes that a given run does not know, or that are left over."""
    project = maps.project
    if maps.run and not project.teaches:
        misfit = run_misfit(project, maps.run)
        return [misfit] if misfit else []
    if not project.is_second_class_left_over:
        return []
    name, crop = project.names[1], project.names[project.crop]
    return [
        f"You have painted no {name}, yet the model gives that class to plants that it is unsure "
        f"of. If there is no such class, merge {name} into {crop}."
    ]


def _uncorrected_warning(states: Counter[State]) -> list[str]:
    if cause := uncorrected_cause(states):
        return [f"{cause} The field cannot be mapped until you have corrected them."]
    return untouched_warning(states["untouched"])
