"""The routes that change a project's classes, and those that undo and redo."""

from collections.abc import Callable, Sequence

from fastapi import APIRouter
from pydantic import BaseModel, Field

from agriuq.labelling.app.routing import Shown
from agriuq.labelling.app.session import Session
from agriuq.labelling.project_classes import ProjectClasses

router = APIRouter()
_Answer = dict[str, list[str]]


class _ChosenClass(BaseModel):
    """A class, by its place in the list."""

    index: int = Field(ge=0)


class _ClassName(_ChosenClass):
    """A new name for a class, or the name of a new class."""

    name: str = Field(max_length=60)


class _ClassColour(_ChosenClass):
    """A new colour for a class."""

    colour: str = Field(pattern=r"^#[0-9a-fA-F]{6}$")


class _ClassMerge(_ChosenClass):
    """A class, and the one that is to get its labels."""

    into: int = Field(ge=0)


@router.post("/classes")
def name_class(session: Shown, change: _ClassName, key: str | None = None) -> _Answer:
    """Rename a class, or add one."""
    return _edit(session, lambda classes: classes.name(change.index, change.name), key)


@router.post("/classes/colour")
def recolour_class(session: Shown, change: _ClassColour, key: str | None = None) -> _Answer:
    """Give a class another colour."""
    red, green, blue = bytes.fromhex(change.colour[1:])
    return _edit(session, lambda classes: classes.recolour(change.index, (red, green, blue)), key)


@router.post("/classes/crop")
def choose_crop(session: Shown, chosen: _ChosenClass, key: str | None = None) -> _Answer:
    """Say which class is the crop."""
    return _edit(session, lambda classes: classes.choose_crop(chosen.index), key)


@router.post("/classes/merge")
def merge_class(session: Shown, change: _ClassMerge, key: str | None = None) -> _Answer:
    """Merge a class into another."""
    return _edit(session, lambda classes: classes.merge(change.index, change.into), key)


@router.post("/classes/remove")
def remove_class(session: Shown, chosen: _ChosenClass, key: str | None = None) -> _Answer:
    """Remove a class."""
    return _edit(session, lambda classes: classes.remove(chosen.index), key)


@router.post("/undo")
def undo(session: Shown, key: str | None = None) -> None:
    """Take back the last action."""
    session.edit(lambda project: project.history.undo(), key)


@router.post("/redo")
def redo(session: Shown, key: str | None = None) -> None:
    """Make the action again that was last taken back."""
    session.edit(lambda project: project.history.redo(), key)


def _edit(
    session: Session, change: Callable[[ProjectClasses], Sequence[str] | None], key: str | None
) -> _Answer:
    """Change the classes, and return the sentences on what must be checked again."""
    notes: list[str] = []
    session.edit(lambda each: notes.extend(change(ProjectClasses(each, session.run)) or ()), key)
    return {"notes": notes}
