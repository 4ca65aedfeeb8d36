"""A labelling project: its classes, strokes and check windows. Each change is saved at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import RLock

import numpy as np

from agriuq.classes import Class
from agriuq.config.parsing import RawConfig, read_config, validate
from agriuq.config.projects import CONFIG, another_flight
from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.class_names import listed_classes, map_classes, normalise_name
from agriuq.datasets.messages import join_messages
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import Stroke, StrokePainter, read_strokes
from agriuq.datasets.weak.windows import CheckWindow, list_windows, read_windows, windows_path
from agriuq.errors import UserError
from agriuq.files import file_state
from agriuq.geo.grid import window_box
from agriuq.labelling.check_windows import place_windows, save_drafts
from agriuq.labelling.edits import Edit, InvalidEditError, complete_edit, make_edit
from agriuq.labelling.project_config import changing_classes, write_settings
from agriuq.labelling.stroke_files import StrokeLabelmeFiles, StrokeLayers
from agriuq.labelling.window_files import WindowFiles, window_files

_FIRST_WINDOWS = 30
_MOST_CLASSES, _MOST_UNDOS = 32, 200


@dataclass(frozen=True)
class _UndoStep:
    """A change in the project's history."""

    opposite: Edit
    """The edit that reverses what was last done with it: making it, or taking it back."""
    plan_undo: Callable[[Edit], Edit]
    """Returns the edit that takes it back, given `opposite`, with what was drafted since."""


class Project:
    """The labels in a project's folder. A thread holds `lock` while it uses the files.

    The files are the truth: a change is made to them, and then read back. The lists are replaced
    and never altered, so another thread may go on reading one.
    """

    def __init__(self, folder: Path, settings: RawConfig) -> None:
        """Open the project, and write the files that it lacks."""
        self.folder, self.lock = folder, RLock()
        self.config: Config = validate(settings, folder / CONFIG)
        self.field = WeakField.open(folder, self.config.data)
        self.images = {image.name: image for image in self.field.images}
        self.strokes: list[Stroke] = []
        self.windows: list[CheckWindow] = []
        self.revision = 0
        """A number that grows with every change."""
        self._window_labels: dict[int, Labels] = {}
        self._undos: list[_UndoStep] = []
        self._redos: list[_UndoStep] = []
        self._states: dict[Path, object] = {}
        self._record = FlightRecord(self._window_files.path)
        self._stroke_files.create()
        self._read(self._file_states())
        self._record_labelled_images()
        write_settings(folder, settings)
        self.refresh()
        self._add_unknown_classes()
        if not self.windows:
            # Placed before any stroke, they are a random sample of the whole field.
            self.add_windows(_FIRST_WINDOWS)

    @property
    def classes(self) -> list[Class]:
        """The classes, with the background first."""
        return listed_classes(self.config.data)

    @property
    def names(self) -> list[str]:
        """The names of the classes."""
        return [entry.name for entry in self.classes]

    @property
    def can_undo(self) -> bool:
        """Whether there is a change to take back."""
        return bool(self._undos)

    def refresh(self) -> None:
        """Read the files again if another program, such as QGIS, has changed them."""
        complete_edit(self.folder)
        # Reading a GeoPackage after a crash of QGIS changes it once more.
        for _ in range(2):
            states = self._file_states()
            if states == self._states:
                return
            self._window_labels, self._undos, self._redos = {}, [], []
            self._read_config()
            self._read(states)
            if self._file_states() == states:
                self._add_unknown_classes()

    def labels_of(self, strokes: Iterable[Stroke]) -> Mapping[str, int]:
        """Return the class index for each name that those strokes have."""
        return map_classes({s.name for s in strokes}, self.config.data, self.folder).labels

    def paint(self, stroke: Stroke) -> None:
        """Add a stroke. A polygon replaces what was painted under it."""
        for window in self.windows:
            if window.image == stroke.image and window_box(window.window).contains(stroke.shape):
                raise InvalidEditError(
                    f"That is check window {window.number}, which the model must not learn from. "
                    "Paint beside it, or open it under Check."
                )
        if all(earlier.image != stroke.image for earlier in self.strokes):
            self._record.add([self.images[stroke.image]])
        eraser = stroke if stroke.is_polygon else None
        self._make_undoable(self._stroke_files.painting(self.strokes, stroke, eraser))

    def erase(self, eraser: Stroke) -> None:
        """Cut away all that a stroke of the eraser touches."""
        self._make_undoable(self._stroke_files.painting(self.strokes, None, eraser))

    def window(self, number: int) -> CheckWindow:
        """Return the check window with that number."""
        for window in self.windows:
            if window.number == number:
                return window
        raise InvalidEditError(f"There is no check window {number}. Load the page again.")

    def window_labels(self, number: int) -> Labels:
        """Return a check window's labels `(height, width)`."""
        if number not in self._window_labels:
            dataset = read_windows(self.folder, self.config.data, [self.window(number)])
            if dataset.problems:
                raise UserError(join_messages(dataset.problems))
            self._window_labels[number] = dataset.samples[0].read_labels()
        return self._window_labels[number]

    def undrawn_label(self, number: int) -> int:
        """Return the label of the ground between the plants that are drawn in a check window."""
        return self._window_files.undrawn_label(self.window(number))

    def paint_window(self, number: int, stroke: Stroke) -> None:
        """Paint a stroke into a check window's labels."""
        window = self.window(number)
        painted = StrokePainter([stroke], self.labels_of([stroke])).paint(window.window)
        if (painted < 0).all():
            raise InvalidEditError(
                "That lies outside the open check window. Paint within its frame."
            )
        labels = np.where(painted < 0, self.window_labels(number), painted).astype(np.uint8)
        self.change_window(window, labels)

    def change_window(self, window: CheckWindow, labels: Labels | None = None) -> None:
        """Give a check window that state and, unless they are None, those labels."""
        self._make_undoable(self._saving_windows({window: labels}), window.number)

    def confirm_window(self, number: int) -> None:
        """Record that a person has found a check window's labels complete."""
        window = self.window(number)
        if not window.has_labels:
            raise InvalidEditError(f"Check window {number} has no labels yet. Open it first.")
        self.change_window(replace(window, checked=True))

    def draft_window(self, number: int, draft: Labels) -> None:
        """Give a check window a model's labels to correct, unless a user has drawn in it."""
        self._redos = []
        # A model's draft may still have a class that was taken back a moment ago.
        is_known = (draft < len(self.classes)) | (draft == IGNORE)
        save_drafts(
            {self.window(number): np.where(is_known, draft, 0).astype(np.uint8)},
            read=lambda numbers: {self.window(n): self.window_labels(n) for n in numbers},
            save=lambda windows: self._make(self._saving_windows(windows), number),
        )

    def add_windows(self, count: int) -> None:
        """Place up to `count` more check windows, which get their drafts when they are opened."""
        field, total = self.field, len(self.windows) + count
        painted = field.painted_blocks(self.strokes)
        new = place_windows(field.images, field.blocks, painted, self.windows, total)
        if new:
            self._record.add(self.images[window.image] for window in new)
            self._window_files.create()
            self.refresh()
            self._make(self._saving_windows(dict.fromkeys(new)))
        elif self.windows:
            raise InvalidEditError("The field has no room for more check windows.")

    def name_class(self, index: int, name: str) -> None:
        """Rename a class or, with the index after the last, add one.

        A new class unticks the check windows, whose labels were confirmed without it.
        """
        name, classes = " ".join(name.split()), self.classes
        others = [normalise_name(entry.name) for i, entry in enumerate(classes) if i != index]
        if not name or normalise_name(name) in others:
            raise InvalidEditError("Each class needs a name of its own.")
        if index > min(len(classes), _MOST_CLASSES - 1):
            raise InvalidEditError(f"There is room for {_MOST_CLASSES} classes.")
        if index < len(classes):
            self._rename_class(index, name)
            return
        unticked = dict.fromkeys(replace(w, checked=False) for w in self.windows if w.checked)
        edit = [
            *changing_classes(self.folder, [*self.names, name]),
            *self._saving_windows(unticked),
        ]

        def take_back(undo: Edit) -> Edit:
            drafted = self._window_files.renaming(partial(self._has_label, index), self.names[1])
            return [*undo, *drafted]

        self._make_undoable(edit, plan_undo=take_back)

    def undo(self) -> None:
        """Take back the last change."""
        if not self._undos:
            raise InvalidEditError("There is nothing to undo.")
        change = self._undos[-1]
        self._redos.append(replace(change, opposite=self._make(change.plan_undo(change.opposite))))
        self._undos.pop()

    def redo(self) -> None:
        """Make the change again that was last taken back."""
        if not self._redos:
            raise InvalidEditError("There is nothing to redo.")
        change = self._redos[-1]
        self._undos.append(replace(change, opposite=self._make(change.opposite)))
        self._redos.pop()

    @property
    def _stroke_files(self) -> StrokeLayers | StrokeLabelmeFiles:
        if self.field.images[0].is_mosaic:
            return StrokeLayers(self.folder, self.config.data, self.field.images[0])
        return StrokeLabelmeFiles(self.folder, self.config.data, self.field.images)

    @property
    def _window_files(self) -> WindowFiles:
        path = windows_path(self.folder, self.config.data)
        if not path:
            raise UserError(f"{self.folder / CONFIG} lacks data.windows. Restore that key.")
        return window_files(path, self.config.data, self.field.images)

    def _record_labelled_images(self) -> None:
        """Record the images that have labels, or raise `UserError` if they are another flight's."""
        names = {window.image for window in self.windows} | {s.image for s in self.strokes}
        labelled = [image for name, image in self.images.items() if name in names]
        if names and not labelled:
            raise UserError(another_flight(self.folder, self.config.data.images))
        self._record.require_same(labelled)
        self._record.add(labelled)

    def _saving_windows(self, windows: Mapping[CheckWindow, Labels | None]) -> Edit:
        return self._window_files.saving(windows) if windows else []

    def _rename_class(self, index: int, name: str) -> None:
        old, is_renamed = self.names, partial(self._has_label, index)

        def renaming(name: str) -> Edit:
            windows = self._window_files.renaming(is_renamed, name) if self.windows else []
            return [*self._stroke_files.renaming(is_renamed, name), *windows]

        def take_back(undo: Edit) -> Edit:
            # Windows that are drafted later get the new name too, so labels are renamed again.
            return [*(c for c in undo if c.file == self.folder / CONFIG), *renaming(old[index])]

        config = changing_classes(self.folder, [*old[:index], name, *old[index + 1 :]])
        self._make_undoable([*config, *renaming(name)], plan_undo=take_back)

    def _has_label(self, label: int, name: str) -> bool:
        return map_classes([name], self.config.data, self.folder).labels[name] == label

    def _make_undoable(
        self, edit: Edit, window: int | None = None, plan_undo: Callable[[Edit], Edit] = list
    ) -> None:
        if edit:
            change = _UndoStep(self._make(edit, window), plan_undo)
            self._undos, self._redos = [*self._undos, change][-_MOST_UNDOS:], []

    def _make(self, edit: Edit, window: int | None = None) -> Edit:
        """Make an edit, and return the one that undoes it. It may say which `window` it is of."""
        undo = make_edit(self.folder, edit, lambda: self._file_states() == self._states)
        files = {change.file for change in edit}
        states = self._file_states()
        if self.folder / CONFIG in files:
            self._read_config()
        if not files <= set(self._stroke_files.files()):
            known = self._window_labels.items() if window else ()
            self._window_labels = {number: labels for number, labels in known if number != window}
        # What another program has saved meanwhile is left for the next refresh to notice.
        own = {file: state for file, state in states.items() if file in files}
        others = {file: state for file, state in self._states.items() if file not in files}
        self._read(others | own, files)
        return undo

    def _read_config(self) -> None:
        self.config = validate(read_config(self.folder / CONFIG), self.folder / CONFIG)

    def _read(self, states: dict[Path, object], edited: Iterable[Path] = ()) -> None:
        """Read the `edited` files, and those whose state differs from when they were last read."""
        files = states.keys() | self._states.keys()
        changed = {*edited, *(f for f in files if states.get(f) != self._states.get(f))}
        data, painted_files = self.config.data, self._stroke_files.files()
        if not changed <= set(painted_files):
            self.windows = list_windows(self.folder, data)
        stale = [
            file for file in painted_files if file in changed or self.folder / CONFIG in changed
        ]
        read, _ = read_strokes(self.folder, data, self.field.images, stale) if stale else ([], [])
        # The live model knows a stroke by its identity, so one that is unchanged stays itself.
        same = {_identity(stroke): stroke for stroke in self.strokes if stroke.file in stale}
        order: dict[Path | None, int] = {file: place for place, file in enumerate(painted_files)}
        kept = [s for s in self.strokes if s.file in order and s.file not in stale]
        fresh = [same.get(_identity(stroke), stroke) for stroke in read]
        self.strokes = sorted([*kept, *fresh], key=lambda stroke: order[stroke.file])
        self._states = states
        self.revision += 1

    def _add_unknown_classes(self) -> None:
        """Add a class for each new name that another program has given to strokes."""
        data = self.config.data.model_copy(update={"undrawn": "ignore"})
        spelt = {normalise_name(stroke.name): stroke.name for stroke in self.strokes}
        unknown = [n for n in spelt.values() if map_classes([n], data, self.folder).problems]
        if unknown:
            self._make(changing_classes(self.folder, [*self.names, *unknown]))

    def _file_states(self) -> dict[Path, object]:
        """Return the state of each file that holds labels, and of an orthomosaic."""
        mosaic = [image.path for image in self.field.images[:1] if image.is_mosaic]
        labels = *self._stroke_files.files(), *self._window_files.files()
        return {file: file_state(file) for file in (self.folder / CONFIG, *labels, *mosaic)}


def _identity(stroke: Stroke) -> Sequence[object]:
    return stroke.file, stroke.feature, stroke.name, stroke.width, stroke.shape.wkb
