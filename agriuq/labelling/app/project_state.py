"""What the page shows of a project's classes and of its history."""

from dataclasses import asdict
from typing import Any

from agriuq.labelling.history import Reversal
from agriuq.labelling.project import Project


def project_state(project: Project) -> dict[str, Any]:
    """Return the keys `classes` and `history` of the page's state."""
    crop, history = project.crop, project.history
    undo, redo, last = history.next_undo, history.next_redo, history.last
    return {
        "classes": [
            {"name": entry.name, "colour": entry.hex, "isCrop": label == crop}
            for label, entry in enumerate(project.classes)
        ],
        "history": {
            "undo": undo and undo.title,
            "redo": redo and redo.title,
            "last": last and _describe(last, project),
        },
    }


def _describe(last: Reversal, project: Project) -> dict[str, Any]:
    action, place = last.action, None
    if action.place:
        image, window = action.place
        place = {"image": list(project.images).index(image)} | asdict(window)
    return {
        "serial": last.serial,
        "text": f"{'Undone' if last.is_undo else 'Redone'}: {action.title}.",
        "place": place,
        "window": action.window and action.window.number,
        "isCount": action.is_click or bool(action.window and action.window.is_count),
    }
