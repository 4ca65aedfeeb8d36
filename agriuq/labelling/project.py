"""A labelling project: its classes, strokes, clicks and check windows, each saved at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import RLock

import numpy as np
import shapely

from agriuq.classes import Class
from agriuq.config.parsing import RawConfig, read_config, validate
from agriuq.config.projects import CONFIG, another_flight
from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.class_names import listed_classes, map_classes, normalise_name
from agriuq.datasets.messages import join_messages
from agriuq.datasets.weak.clicks import (
    CountedArea,
    Dot,
    clicks_name,
    read_clicks,
)
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import Stroke, StrokePainter, read_strokes
from agriuq.datasets.weak.windows import (
    CheckWindow,
    list_windows,
    read_window_dots,
    read_windows,
    windows_path,
)
from agriuq.errors import UserError
from agriuq.files import file_state
from agriuq.geo.grid import window_box
from agriuq.geo.vegetation import PLANT
from agriuq.geo.windows import Window
from agriuq.labelling.check_windows import place_windows, save_drafts
from agriuq.labelling.class_record import CLASS_RECORD, ClassRecord, likely_crop
from agriuq.labelling.click_files import ClickLabelmeFiles, ClickLayers
from agriuq.labelling.edits import Edit, InvalidEditError, complete_edit, make_edit
from agriuq.labelling.history import Action, History
from agriuq.labelling.project_config import changing_classes, changing_points, write_settings
from agriuq.labelling.stroke_files import StrokeLabelmeFiles, StrokeLayers
from agriuq.labelling.window_files import WindowFiles, window_files

_FIRST_WINDOWS = 30
LabelFiles = tuple[StrokeLayers | StrokeLabelmeFiles, ClickLayers | ClickLabelmeFiles, WindowFiles]
"""The files of one flight's strokes, clicks and check windows."""


class Project:
    """The labels in a project's folder. A thread holds `lock` while it uses the files.

    The files are the truth: a change is made to them, and then read back. The lists are replaced
    and never altered, so another thread may go on reading one. `ProjectClicks` changes the dots,
    the counted areas and the count windows, and `ProjectClasses` the classes.
    """

    def __init__(
        self,
        folder: Path,
        settings: RawConfig,
        home: Path | None = None,
        lock: "RLock | None" = None,
    ) -> None:
        """Open the project, and write the files that it lacks."""
        self.folder, self.lock = folder, lock or RLock()
        self.home = home or folder
        """The folder of the config, the runs and the maps, which a season's flights share."""
        self.config_file = self.home / CONFIG
        self.shared_files = self.config_file, self.home / CLASS_RECORD
        """The files that hold for all flights of a season."""
        self.config = self._validated(settings)
        self.class_record: ClassRecord | None = None
        self.field = self._open_field()
        self.images = {image.name: image for image in self.field.images}
        self.strokes: list[Stroke] = []
        self.dots: list[Dot] = []
        """The plants and the marks that teach. The dots of count windows are not among them."""
        self.counted_areas: list[CountedArea] = []
        self.windows: list[CheckWindow] = []
        """The cover windows."""
        self.count_windows: list[CheckWindow] = []
        self.revision = 0
        """A number that grows with every change."""
        self._window_labels: dict[int, Labels] = {}
        self._window_dots: dict[CheckWindow, list[Dot]] | None = None
        self.history = History(self.make)
        self._states: dict[Path, object] = {}
        self.record = FlightRecord(self.window_files.path)
        """The record of the labelled images, which each must enter before its first label."""
        self._stroke_files.create()
        self._read(self._file_states())
        self._record_labelled_images()
        write_settings(self.home, settings)
        self.refresh()
        self._follow_other_programs()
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
    def crop(self) -> int:
        """The index of the class that is the crop."""
        names, chosen = self.names, self.class_record and self.class_record.crop
        if chosen in names[1:]:
            return names.index(chosen)
        return likely_crop(names, self.taught_labels)

    @property
    def taught_labels(self) -> set[int]:
        """The classes that have a stroke or a dot in any flight."""
        strokes = (stroke for flight in self.flights for stroke in flight.strokes)
        dots = (dot for flight in self.flights for dot in flight.dots if dot.is_plant)
        return set(self.labels_of([*strokes, *dots]).values()) - {IGNORE}

    @property
    def is_second_class_left_over(self) -> bool:
        """Whether the draft's plants lean to an untaught class, though two others divide them."""
        taught = self.taught_labels - {0}
        is_divided = self.crop in taught and len(taught) > 1
        return self._has_draft and is_divided and PLANT not in taught

    @property
    def _has_draft(self) -> bool:
        return any(flight.config.data.draft for flight in self.flights)

    def is_used(self, label: int) -> bool:
        """Tell whether a stroke, a dot or a checked window has a class, or the draft stands for it.

        The draft's plants are of the second class, until the crop and another class divide them.
        """
        is_drafted = label == 0 or (label == PLANT and not self.is_second_class_left_over)
        if label in self.taught_labels or (is_drafted and self._has_draft):
            return True
        with self.lock:
            return any(
                flight.window_has(window, label)
                for flight in self.flights
                for window in (*flight.windows, *flight.count_windows)
                if window.checked
            )

    def window_has(self, window: CheckWindow, label: int) -> bool:
        """Tell whether a cover window has a pixel of a class, or a count window a dot."""
        if window.is_count:
            return label in self.labels_of(self.window_dots(window.number)).values()
        return label in self.window_labels(window.number)

    @property
    def all_windows(self) -> list[CheckWindow]:
        """The check windows of both kinds, in which nothing may learn."""
        return [*self.windows, *self.count_windows]

    @property
    def teaches(self) -> bool:
        """Whether a person has given it labels that a run learns from."""
        return bool(self.config.data.points) or any(each.strokes for each in self.flights)

    @property
    def other_flights(self) -> Sequence["Project"]:
        """The projects of the other flights, if it is one of a season's."""
        return []

    @property
    def flights(self) -> list["Project"]:
        """All the projects that one model learns from, with this one first."""
        return [self, *self.other_flights]

    def taught_elsewhere(self) -> list[tuple[str, Window]]:
        """Return the ground on which a person has taught in another flight."""
        return []

    def is_counted_elsewhere(self) -> bool:
        """Tell whether another flight has a counted area."""
        return False

    def refresh_others(self) -> None:
        """Read the other flights' files again, if they have changed."""

    def refresh(self) -> None:
        """Read the files again if another program, such as QGIS, has changed them."""
        complete_edit(self.home)
        # Reading a GeoPackage after a crash of QGIS changes it once more.
        for _ in range(2):
            states = self._file_states()
            if states == self._states:
                return
            self._window_labels = {}
            self.history.forget()
            self._read_config()
            self._read(states)
            if self._file_states() == states:
                self._follow_other_programs()

    def labels_of(self, drawn: Iterable[Stroke | Dot]) -> Mapping[str, int]:
        """Return the class index for each name that those strokes or dots have."""
        return map_classes({each.name for each in drawn}, self.config.data, self.folder).labels

    def paint(self, stroke: Stroke) -> None:
        """Add a stroke. A polygon replaces what was painted under it."""
        self.refuse_windows(stroke.image, stroke.shape, is_counting=False)
        if all(earlier.image != stroke.image for earlier in self.strokes):
            self.record.add([self.images[stroke.image]])
        eraser = stroke if stroke.is_polygon else None
        action = Action.at(_title_of(stroke), stroke.image, stroke.area)
        self.history.do(action, self._stroke_files.painting(self.strokes, stroke, eraser))

    def erase(self, eraser: Stroke) -> None:
        """Cut away all that a stroke of the eraser touches. A clicked plant goes whole."""
        action = Action.at("the erasing", eraser.image, eraser.area)
        self.history.do(action, self._stroke_files.painting(self.strokes, None, eraser))

    def count_window(self, number: int) -> CheckWindow:
        """Return the count window with that number."""
        for window in self.count_windows:
            if window.number == number:
                return window
        raise InvalidEditError(f"There is no count window {number}. Load the page again.")

    def window_dots(self, number: int) -> list[Dot]:
        """Return a count window's dots, in the pixel coordinates of its image."""
        if self._window_dots is None:
            self._window_dots = read_window_dots(self.folder, self.config.data, self.count_windows)
        return self._window_dots[self.count_window(number)]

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
        return self.window_files.undrawn_label(self.window(number))

    def paint_window(self, number: int, stroke: Stroke, is_eraser: bool = False) -> None:
        """Paint a stroke into a check window's labels."""
        window = self.window(number)
        painted = StrokePainter([stroke], self.labels_of([stroke])).paint(window.window)
        if (painted < 0).all():
            raise InvalidEditError(
                "That lies outside the open check window. Paint within its frame."
            )
        labels = np.where(painted < 0, self.window_labels(number), painted).astype(np.uint8)
        title = f"{'the erasing' if is_eraser else _title_of(stroke)} in {window.title}"
        action = Action.at(title, window.image, stroke.area, window)
        self.history.do(action, self._saving_windows({window: labels}))

    def change_window(self, window: CheckWindow, labels: Labels | None = None) -> None:
        """Give a check window that state and, unless they are None, those labels."""
        title = f"the {'confirming' if window.checked else 'change'} of {window.title}"
        self.history.do(Action.in_window(title, window), self._saving_windows({window: labels}))

    def confirm_window(self, number: int) -> None:
        """Record that a person has found a check window's labels complete."""
        window = self.window(number)
        if not window.has_labels:
            raise InvalidEditError(f"Check window {number} has no labels yet. Open it first.")
        self.change_window(replace(window, checked=True))

    def draft_window(self, number: int, draft: Labels) -> None:
        """Give a check window a model's labels to correct, unless a user has drawn in it."""
        self.history.forget_redos()
        # A model's draft may still have a class that was taken back a moment ago.
        is_known = (draft < len(self.classes)) | (draft == IGNORE)
        save_drafts(
            {self.window(number): np.where(is_known, draft, 0).astype(np.uint8)},
            read=lambda numbers: {self.window(n): self.window_labels(n) for n in numbers},
            save=lambda windows: self.make(self._saving_windows(windows), number),
        )

    def add_windows(self, count: int) -> None:
        """Place up to `count` more check windows, which get their drafts when they are opened."""
        new = self._place_windows(len(self.windows) + count)
        if new:
            self.record.add(self.images[window.image] for window in new)
            self.window_files.create()
            self.refresh()
            self.make(self._saving_windows(dict.fromkeys(new)))
        elif self.windows:
            raise InvalidEditError("The field has no room for more check windows.")

    @property
    def _stroke_files(self) -> StrokeLayers | StrokeLabelmeFiles:
        if self.field.images[0].is_mosaic:
            return StrokeLayers(self.folder, self.config.data, self.field.images[0])
        return StrokeLabelmeFiles(self.folder, self.config.data, self.field.images)

    @property
    def click_files(self) -> ClickLayers | ClickLabelmeFiles:
        """The files of the dots and the counted areas."""
        if self.field.images[0].is_mosaic:
            return ClickLayers(self.folder, self.config.data, self.field.images[0])
        return ClickLabelmeFiles(self.folder, self.config.data, self.field.images)

    @property
    def window_files(self) -> WindowFiles:
        """The files of the check windows of both kinds."""
        path = windows_path(self.folder, self.config.data)
        if not path:
            raise UserError(f"{self.config_file} lacks data.windows. Restore that key.")
        return window_files(path, self.config.data, self.field.images)

    def label_files(self) -> list[LabelFiles]:
        """List the files of all labels that have the project's classes."""
        return [(self._stroke_files, self.click_files, self.window_files)]

    def refuse_windows(self, image: str, shape: shapely.Geometry, is_counting: bool) -> None:
        """Raise `InvalidEditError` if a label that would teach lies within a check window."""
        for window in self.all_windows:
            if window.image == image and window_box(window.window).contains(shape):
                # Check opens only the kind of window that belongs to the tool.
                can_open = window.number and window.is_count == is_counting
                other_way = ", or open it under Check" if can_open else ""
                raise InvalidEditError(
                    f"That is {window.title}, which the model must not learn from. "
                    f"{'Click' if is_counting else 'Paint'} beside it{other_way}."
                )

    def create_files(self, create: Callable[[], None]) -> None:
        """Write empty files, which must not pass for another program's changes."""
        before = self._file_states()
        create()
        self._states |= {f: state for f, state in self._file_states().items() if not before.get(f)}

    def _record_labelled_images(self) -> None:
        """Record the images that have labels, or raise `UserError` if they are another flight's."""
        names = {each.image for each in (*self.windows, *self.count_windows)}
        names |= {stroke.image for stroke in self.strokes}
        names |= {dot.image for dot in self.dots} | {area.image for area in self.counted_areas}
        labelled = [image for name, image in self.images.items() if name in names]
        if names and not labelled:
            raise UserError(another_flight(self.folder, self.config.data.images))
        self.record.require_same(labelled)
        self.record.add(labelled)

    def _validated(self, settings: RawConfig) -> Config:
        return validate(settings, self.config_file)

    def _open_field(self) -> WeakField:
        return WeakField.open(self.folder, self.config.data)

    def _place_windows(self, total: int) -> list[CheckWindow]:
        field = self.field
        taught = field.taught_blocks(self.strokes, self.dots, self.counted_areas)
        return place_windows(field.images, field.blocks, taught, self.all_windows, total)

    def _saving_windows(self, windows: Mapping[CheckWindow, Labels | None]) -> Edit:
        return self.window_files.saving(windows) if windows else []

    def make(self, edit: Edit, window: int | None = None) -> Edit:
        """Make an edit, and return the one that undoes it. It may say which `window` it is of."""
        undo = make_edit(self.home, edit, lambda: self._file_states() == self._states)
        files = {change.file for change in edit}
        states = self._file_states()
        if self.config_file in files:
            self._read_config()
        if not files <= {*self._stroke_files.files(), *self.click_files.files()}:
            known = self._window_labels.items() if window else ()
            self._window_labels = {number: labels for number, labels in known if number != window}
        # What another program has saved meanwhile is left for the next refresh to notice.
        own = {file: state for file, state in states.items() if file in files}
        others = {file: state for file, state in self._states.items() if file not in files}
        self._read(others | own, files)
        return undo

    def _read_config(self) -> None:
        self.config = self._validated(read_config(self.config_file))

    def _read(self, states: dict[Path, object], edited: Iterable[Path] = ()) -> None:
        """Read the `edited` files, and those whose state differs from when they were last read."""
        files = states.keys() | self._states.keys()
        changed = {*edited, *(f for f in files if states.get(f) != self._states.get(f))}
        self.class_record = ClassRecord.read(self.home)
        data, painted_files = self.config.data, self._stroke_files.files()
        if not changed <= {*painted_files, *self.click_files.files()}:
            windows, self._window_dots = list_windows(self.folder, data), None
            self.windows = [window for window in windows if not window.is_count]
            self.count_windows = [window for window in windows if window.is_count]
        self._read_clicks(changed)
        stale = [file for file in painted_files if file in changed or self.config_file in changed]
        read, _ = read_strokes(self.folder, data, self.field.images, stale) if stale else ([], [])
        # The live model knows a stroke by its identity, so one that is unchanged stays itself.
        same = {_identity(stroke): stroke for stroke in self.strokes if stroke.file in stale}
        order: dict[Path | None, int] = {file: place for place, file in enumerate(painted_files)}
        kept = [s for s in self.strokes if s.file in order and s.file not in stale]
        fresh = [same.get(_identity(stroke), stroke) for stroke in read]
        self.strokes = sorted([*kept, *fresh], key=lambda stroke: order[stroke.file])
        self._states = states
        self.revision += 1

    def _read_clicks(self, changed: set[Path]) -> None:
        files = self.click_files.files()
        stale = [file for file in files if file in changed or self.config_file in changed]
        kept = set(files) - set(stale)
        dots, areas = read_clicks(self.folder, self.config.data, self.field.images, stale)
        self.dots = [*(dot for dot in self.dots if dot.file in kept), *dots]
        self.counted_areas = [*(area for area in self.counted_areas if area.file in kept), *areas]

    def _follow_other_programs(self) -> None:
        """Bring the config up to date with the counted areas and the names that labels have."""
        points, own = self.config.data.points, clicks_name(self.config.data)
        if points == (None if self.counted_areas or self.is_counted_elsewhere() else own):
            self.make(changing_points(self.home, None if points else own))
        data = self.config.data.model_copy(update={"undrawn": "ignore"})
        names = [stroke.name for stroke in self.strokes] + [dot.name for dot in self.dots]
        spelt = {normalise_name(name): name for name in names}
        unknown = [n for n in spelt.values() if map_classes([n], data, self.folder).problems]
        if unknown:
            kept = {name: name for name in self.names}
            self.make(changing_classes(self.home, {**kept, **dict.fromkeys(unknown)}))

    def _file_states(self) -> dict[Path, object]:
        """Return the state of each file that holds labels, and of an orthomosaic."""
        mosaic = [image.path for image in self.field.images[:1] if image.is_mosaic]
        labels = (
            *self._stroke_files.files(),
            *self.click_files.files(),
            *self.window_files.files(),
        )
        return {file: file_state(file) for file in (*self.shared_files, *labels, *mosaic)}


def _title_of(stroke: Stroke) -> str:
    return f"the {'click on' if stroke.is_polygon else 'stroke of'} {stroke.name}"


def _identity(stroke: Stroke) -> Sequence[object]:
    return stroke.file, stroke.feature, stroke.name, stroke.width, stroke.shape.wkb
