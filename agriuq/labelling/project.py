"""A labelling project: its classes, strokes and check windows. Each change is saved at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import RLock

import numpy as np
import shapely

from agriuq.classes import Class, default_colour
from agriuq.config.parsing import RawConfig, overlay, read_config, validate
from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Dataset, Labels
from agriuq.datasets.formats.class_names import listed_classes, map_classes, normalise_name
from agriuq.datasets.messages import join_messages
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import Stroke, StrokePainter, read_strokes
from agriuq.datasets.weak.windows import CheckWindow, list_windows, read_windows, windows_path
from agriuq.errors import UserError
from agriuq.geo.grid import window_box
from agriuq.labelling.check_windows import place_windows
from agriuq.labelling.project_config import CONFIG, class_keys, write_settings
from agriuq.labelling.stroke_files import save_strokes
from agriuq.labelling.window_files import save_windows

_FIRST_WINDOWS = 30
_MOST_CLASSES, _MOST_UNDOS = 32, 200


class Project:
    """The labels in a project's folder. A thread holds `lock` while it changes them.

    Its lists are replaced and never altered, so another thread may go on reading one.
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
        self._undos: list[Callable[[], None]] = []
        self._stamp: object = None
        save_strokes(folder, self.config.data, self.field.images, [], changed=[])
        write_settings(folder, settings)
        self.refresh()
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

    def dataset(self) -> Dataset:
        """Return the blocks that training would take now."""
        return self.field.label(self.strokes, self.windows, self.folder, self.config.data)

    def refresh(self) -> None:
        """Read the files again if another program, such as QGIS, has changed them."""
        if self._stamp == self._file_states():
            return
        self.config = validate(read_config(self.folder / CONFIG), self.folder / CONFIG)
        self.strokes, _ = read_strokes(self.folder, self.config.data, self.field.images)
        self.windows = list_windows(self.folder, self.config.data)
        self._window_labels, self._undos = {}, []
        for name in dict.fromkeys(stroke.name for stroke in self.strokes):
            if map_classes([name], self.config.data, self.folder).problems:
                self._set_classes([*self.classes, Class(name, default_colour(len(self.classes)))])
        self._saved()

    def files(self, *names: str) -> list[Path]:
        """Return the project's files with those names, and the labelme files in such folders."""
        places = [self.folder / name for name in names]
        found = (file for place in places for file in (place, *place.rglob("*.json")))
        return sorted(filter(Path.is_file, found))

    def labels_of(self, strokes: Iterable[Stroke]) -> Mapping[str, int]:
        """Return the class index for each name that those strokes have."""
        return map_classes({s.name for s in strokes}, self.config.data, self.folder).labels

    def paint(self, stroke: Stroke) -> None:
        """Add a stroke. A polygon replaces what was painted under it."""
        for window in self.windows:
            if window.image == stroke.image and window_box(window.window).contains(stroke.shape):
                raise UserError(
                    f"That is check window {window.number}, which the model must not learn from. "
                    "Paint beside it, or open it under Check."
                )
        below = _erased(self.strokes, stroke) if stroke.is_polygon else self.strokes
        self._change_strokes([*below, stroke])

    def erase(self, eraser: Stroke) -> None:
        """Cut away all that a stroke of the eraser touches."""
        self._change_strokes(_erased(self.strokes, eraser))

    def window(self, number: int) -> CheckWindow:
        """Return the check window with that number."""
        found = next((window for window in self.windows if window.number == number), None)
        if found is None:
            raise UserError(f"There is no check window {number}. Load the page again.")
        return found

    def window_labels(self, number: int) -> Labels:
        """Return a check window's labels `(height, width)`."""
        if number not in self._window_labels:
            dataset = read_windows(self.folder, self.config.data, [self.window(number)])
            if dataset.problems:
                raise UserError(join_messages(dataset.problems))
            self._window_labels[number] = dataset.samples[0].read_labels()
        return self._window_labels[number]

    def paint_window(self, number: int, stroke: Stroke) -> None:
        """Paint a stroke into a check window's labels."""
        window = self.window(number)
        painted = StrokePainter([stroke], self.labels_of([stroke])).paint(window.window)
        if (painted < 0).all():
            raise UserError("That lies outside the open check window. Paint within its frame.")
        labels = np.where(painted < 0, self.window_labels(number), painted).astype(np.uint8)
        self.change_window(window, labels)

    def change_window(self, window: CheckWindow, labels: Labels, undoable: bool = True) -> None:
        """Give a check window that state and those labels."""
        before = {self.window(window.number): self.window_labels(window.number)}
        # A model's draft may still have a class that was taken back a moment ago.
        is_known = (labels < len(self.classes)) | (labels == IGNORE)
        self._set_windows({window: np.where(is_known, labels, 0).astype(np.uint8)})
        if undoable:
            self._remember(partial(self._set_windows, before))

    def add_windows(self, count: int) -> None:
        """Place up to `count` more check windows, which get their drafts when they are opened."""
        field, total = self.field, len(self.windows) + count
        painted = field.painted_blocks(self.strokes)
        new = place_windows(field.images, field.blocks, painted, self.windows, total)
        if new:
            self._set_windows(dict.fromkeys(new))
        elif self.windows:
            raise UserError("The field has no room for more check windows.")

    def name_class(self, index: int, name: str) -> None:
        """Rename a class or, with the index after the last, add one.

        A new class unticks the check windows, whose labels were confirmed without it.
        """
        name, classes = " ".join(name.split()), self.classes
        others = [normalise_name(entry.name) for i, entry in enumerate(classes) if i != index]
        if not name or normalise_name(name) in others:
            raise UserError("Each class needs a name of its own.")
        if index > min(len(classes), _MOST_CLASSES - 1):
            raise UserError(f"There is room for {_MOST_CLASSES} classes.")
        if index < len(classes):
            self._rename(index, name)
            self._remember(partial(self._rename, index, classes[index].name))
            return
        checked = {w: self.window_labels(w.number) for w in self.windows if w.checked}
        self._set_windows({replace(w, checked=False): labels for w, labels in checked.items()})
        self._set_classes([*classes, Class(name, default_colour(index))])

        def take_back() -> None:
            self._set_classes(classes)
            self._set_windows(checked)

        self._remember(take_back)

    def undo(self) -> None:
        """Take back the last change."""
        if not self._undos:
            raise UserError("There is nothing to undo.")
        self._undos[-1]()
        self._undos.pop()

    def _rename(self, index: int, name: str) -> None:
        labels = self.labels_of(self.strokes)
        drafted = {w: self.window_labels(w.number) for w in self.windows if w.has_labels}
        self._set_strokes(
            [replace(s, name=name) if labels[s.name] == index else s for s in self.strokes]
        )
        classes = self.classes
        self._set_classes(
            [replace(c, name=name) if i == index else c for i, c in enumerate(classes)]
        )
        self._set_windows(drafted)

    def _change_strokes(self, strokes: list[Stroke]) -> None:
        before = self.strokes
        if strokes != before:
            self._set_strokes(strokes)
            self._remember(partial(self._set_strokes, before))

    def _set_strokes(self, strokes: list[Stroke]) -> None:
        strokes = sorted(strokes, key=lambda stroke: not stroke.is_polygon)  # As the files have it.
        changed = set(strokes) ^ set(self.strokes)
        save_strokes(self.folder, self.config.data, self.field.images, strokes, changed)
        self.strokes = strokes
        self._saved()

    def _set_windows(self, windows: Mapping[CheckWindow, Labels | None]) -> None:
        path = windows_path(self.folder, self.config.data)
        if path and windows:
            save_windows(path, self.field.images, windows, self.names)
            self.windows = list_windows(self.folder, self.config.data)
            known = {w.number: labels for w, labels in windows.items() if labels is not None}
            self._window_labels |= known
            self._saved()

    def _set_classes(self, classes: Sequence[Class]) -> None:
        settings = overlay(read_config(self.folder / CONFIG), {"data": class_keys(classes)})
        config = validate(settings, self.folder / CONFIG)
        write_settings(self.folder, settings)
        self.config = config
        self._saved()

    def _remember(self, undo: Callable[[], None]) -> None:
        self._undos = [*self._undos, undo][-_MOST_UNDOS:]

    def _saved(self) -> None:
        self._stamp = self._file_states()
        self.revision += 1

    def _file_states(self) -> list[tuple[Path, int, int]]:
        data = self.config.data
        files = self.files(CONFIG, *data.label_places, data.windows or CONFIG)
        stats = [(file, file.stat()) for file in files]
        return [(file, stat.st_mtime_ns, stat.st_size) for file, stat in stats]


def _erased(strokes: Sequence[Stroke], eraser: Stroke) -> list[Stroke]:
    """Return the strokes without what an area covers. A line loses its whole width there."""
    kept = []
    for stroke in strokes:
        if stroke.image != eraser.image or not stroke.area.intersects(eraser.area):
            kept.append(stroke)
            continue
        cut = eraser.area if stroke.is_polygon else eraser.area.buffer(stroke.width / 2)
        rest = shapely.make_valid(stroke.shape, method="structure").difference(cut)
        if not rest.is_empty:
            kept.append(replace(stroke, shape=rest))
    return kept
