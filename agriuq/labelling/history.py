"""A project's history: the changes that can be undone and redone, each with a title and a place."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from agriuq.datasets.weak.windows import CheckWindow
from agriuq.geo.windows import Window
from agriuq.labelling.edits import Edit, InvalidEditError

_MOST_UNDOS = 200


@dataclass(frozen=True)
class Action:
    """What a user has done with one edit, and where."""

    title: str
    """The words that follow "Undo", such as "the stroke of weed"."""
    place: tuple[str, Window] | None = None
    """The name of an image, and the part of it that has changed."""
    window: CheckWindow | None = None
    """The check window whose labels have changed."""
    is_click: bool = False
    """Whether it has changed the dots or the squares that teach a count."""

    @classmethod
    def at(
        cls, title: str, image: str, shape: shapely.Geometry, window: CheckWindow | None = None
    ) -> "Action":
        """Return an action on the pixels that a shape reaches."""
        left, top, right, bottom = map(math.floor, shape.bounds)
        return cls(title, (image, Window(top, left, bottom + 1, right + 1)), window)

    @classmethod
    def in_window(cls, title: str, window: CheckWindow) -> "Action":
        """Return an action on a whole check window."""
        return cls(title, (window.image, window.window), window)


@dataclass(frozen=True)
class Reversal:
    """An undo or a redo that has been made."""

    serial: int
    """A number that grows with each."""
    action: Action
    is_undo: bool


@dataclass(frozen=True)
class _Entry:
    """An action in the history, with the means to reverse it."""

    action: Action
    opposite: Edit
    """The edit that reverses what was last done with it: making it, or taking it back."""
    plan_undo: Callable[[Edit], Edit]
    """Returns the edit that takes it back, given `opposite`, with what was drafted since."""


class History:
    """The lists of what can be undone and redone. They are replaced, and never altered."""

    def __init__(self, make: Callable[[Edit, int | None], Edit]) -> None:
        """Begin without any action. `make` makes an edit, as `Project.make` does."""
        self._make = make
        self._undos: list[_Entry] = []
        self._redos: list[_Entry] = []
        self.last: Reversal | None = None

    @property
    def next_undo(self) -> Action | None:
        """The action that `undo` would take back."""
        return next((entry.action for entry in reversed(self._undos)), None)

    @property
    def next_redo(self) -> Action | None:
        """The action that `redo` would make again."""
        return next((entry.action for entry in reversed(self._redos)), None)

    def do(self, action: Action, edit: Edit, plan_undo: Callable[[Edit], Edit] = list) -> None:
        """Make an edit that `undo` takes back, unless it is empty."""
        if edit:
            entry = self._made(_Entry(action, [], plan_undo), edit)
            self._undos, self._redos = [*self._undos, entry][-_MOST_UNDOS:], []

    def undo(self) -> None:
        """Take back the last action."""
        if not self._undos:
            raise InvalidEditError("There is nothing to undo.")
        *earlier, entry = self._undos
        entry = self._made(entry, entry.plan_undo(entry.opposite))
        self._undos, self._redos = earlier, [*self._redos, entry]
        self._note(entry.action, is_undo=True)

    def redo(self) -> None:
        """Make the action again that was last taken back."""
        if not self._redos:
            raise InvalidEditError("There is nothing to redo.")
        *later, entry = self._redos
        entry = self._made(entry, entry.opposite)
        self._undos, self._redos = [*self._undos, entry], later
        self._note(entry.action, is_undo=False)

    def forget(self) -> None:
        """Let nothing be undone or redone."""
        self._undos, self._redos = [], []

    def forget_redos(self) -> None:
        """Let nothing be made again, since a draft is about to change what it was made on."""
        self._redos = []

    def reaches(self, files: Collection[Path]) -> bool:
        """Tell whether an undo or a redo would change any of those files."""
        entries = (*self._undos, *self._redos)
        return any(change.file in files for entry in entries for change in entry.opposite)

    def _made(self, entry: _Entry, edit: Edit) -> _Entry:
        window = entry.action.window
        number = window.number if window and not window.is_count else None
        return replace(entry, opposite=self._make(edit, number))

    def _note(self, action: Action, is_undo: bool) -> None:
        self.last = Reversal(self.last.serial + 1 if self.last else 1, action, is_undo)
