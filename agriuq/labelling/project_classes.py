"""The edits of a project's classes: adding, renaming, recolouring, merging and removing them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from agriuq.config.schema import IGNORE, Colour
from agriuq.datasets.formats.class_names import is_background, map_classes, normalise_name
from agriuq.datasets.weak.clicks import counted_plants
from agriuq.datasets.weak.windows import CheckWindow, is_untouched, labels_digest
from agriuq.files import write_json
from agriuq.geo.vegetation import PLANT
from agriuq.labelling.class_record import CLASS_RECORD, ClassRecord
from agriuq.labelling.edits import Change, Edit, InvalidEditError, TextChange
from agriuq.labelling.history import Action
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import changing_classes
from agriuq.labelling.run_classes import RunClasses, known_runs
from agriuq.labelling.shape_edits import Relabelling
from agriuq.labelling.window_files import WindowLayers
from agriuq.run.saved_run import Run

_MOST_CLASSES = 32


@dataclass(frozen=True)
class _Drop:
    """How a class leaves the list. All indices are those from before."""

    index: int
    into: int | None
    """The class that it is merged into, or None if it is removed."""
    heir: int
    """The class that takes its part as the crop, or as the one that the draft leans to."""
    order: Sequence[int]
    """The classes that stay. The draft's plants are of the second, which may now be the `heir`."""
    lacks_dots: bool
    """Whether plants that have dots are merged with others that have none."""

    @property
    def outlined(self) -> int:
        """The class that its outlines in check windows get."""
        return self.order[PLANT] if self.into is None else self.into

    def state_of(self, flight: Project, window: CheckWindow) -> CheckWindow:
        """Return a window's state afterwards, unticked if its labels may have become wrong."""
        if window.is_count:
            is_in_doubt = self.lacks_dots if self.into else flight.window_has(window, self.index)
        else:
            labels = flight.window_labels(window.number)
            is_in_doubt = self.into is None and self.index in labels
            if is_untouched(window, labels):  # It must not pass for a corrected one.
                new = np.arange(IGNORE + 1, dtype=np.uint8)
                new[list(self.order)] = np.arange(len(self.order))
                new[self.index] = new[self.outlined]
                window = replace(window, draft_digest=labels_digest(new[labels]))
        return replace(window, checked=False) if is_in_doubt else window

    def spoils_areas(self, flight: Project) -> bool:
        """Tell whether a flight's counted areas would lack some dots, or have none left."""
        if self.into:
            return self.lacks_dots
        plants = counted_plants(flight.dots, flight.counted_areas)
        return set(flight.labels_of(plants).values()) == {self.index}


@dataclass(frozen=True)
class ProjectClasses:
    """The edits of the classes. Each is one action, and reaches all flights of a season.

    The caller holds the project's lock. An edit that takes a confirmation away says so in the
    sentences that it returns.
    """

    project: Project
    run: Run | None = None
    """The run that the project was opened with."""

    def name(self, index: int, name: str) -> list[str]:
        """Rename a class or, with the index after the last, add one.

        A new class unticks the check windows, whose labels were confirmed without it.
        """
        self.project.refresh_others()
        name, names = " ".join(name.split()), self.project.names
        others = [normalise_name(other) for i, other in enumerate(names) if i != index]
        if not name or normalise_name(name) in others:
            raise InvalidEditError("Each class needs a name of its own.")
        if index > min(len(names), _MOST_CLASSES - 1):
            raise InvalidEditError(f"There is room for {_MOST_CLASSES} classes.")
        if self._is_reserved(index, name):
            raise InvalidEditError(
                f"{name} stands for ground without a class. Choose another name."
            )
        if index == len(names):
            return self._add(name)
        if name != names[index]:
            self._rename(index, name)
        return []

    def recolour(self, index: int, colour: Colour) -> None:
        """Give a class a colour that no other has."""
        project, name = self.project, self._begin(index)
        if project.classes[index].colour == colour:
            return
        for entry in project.classes:
            if entry.colour == colour:
                raise InvalidEditError(f"{entry.name} has that colour. Choose another.")
        edit = changing_classes(project.home, {n: n for n in project.names}, {name: colour})
        # Labels may give a class by its number in the config, which the colour replaces.
        project.history.do(Action(f"the colour of {name}"), [*edit, *self._renaming(index, name)])

    def choose_crop(self, index: int) -> None:
        """Say which class is the crop. No model learns from that."""
        name, record = self._begin(index), self.project.class_record
        if not index:
            raise InvalidEditError(f"{name} is the background. Choose a class of plants.")
        if not record or record.crop != name:
            edit = self._recording({}, crop=name)
            self.project.history.do(Action(f"the choice of {name} as the crop"), edit)

    def merge(self, index: int, into: int) -> list[str]:
        """Give all labels of a class to another. Plants that touch stay two, and so do their dots.

        Dots are deleted if that is the background. Counts lose their confirmation if the plants of
        only one of the two classes have dots.
        """
        self._begin(index)
        self._existing(into)
        if index == into:
            raise InvalidEditError("Choose another class to merge it into.")
        return self._drop(index, into)

    def remove(self, index: int) -> list[str]:
        """Delete a class with its strokes and dots, and untick the check windows that have it.

        In those its outlines stay, as a draft of the class that the model's plants now lean to.
        """
        self._begin(index)
        return self._drop(index, None)

    def _add(self, name: str) -> list[str]:
        project, names = self.project, self.project.names
        unticked = {
            flight: [replace(w, checked=False) for w in _own_windows(flight) if w.checked]
            for flight in project.flights
        }
        nothing = Relabelling(lambda _: False, None, None)
        edit = [
            *self._recording({}, self._settled_crop({})),
            *changing_classes(project.home, {**{n: n for n in names}, name: None}),
            *self._changing_windows(nothing, unticked, are_all_in_doubt=True),
        ]

        def take_back(undo: Edit) -> Edit:
            drafted = Relabelling.to(partial(self._has_label, len(names)), names[PLANT])
            return [*undo, *project.window_files.relabelling(drafted)]

        project.history.do(Action(f"the new class {name}"), edit, take_back)
        return _unticked_notes(sum(map(len, unticked.values())), f"for any {name}")

    def _rename(self, index: int, name: str) -> None:
        project, names = self.project, self.project.names
        old = names[index]
        settings = [
            *self._recording({old: name}, self._settled_crop({old: name})),
            *changing_classes(project.home, {name if n == old else n: n for n in names}),
        ]

        def take_back(undo: Edit) -> Edit:
            # Windows that are drafted later get the new name too, so labels are renamed again.
            shared = (change for change in undo if change.file in project.shared_files)
            return [*shared, *self._renaming(index, old)]

        edit = [*settings, *self._renaming(index, name)]
        project.history.do(Action(f"the renaming of {old} to {name}"), edit, take_back)

    def _drop(self, index: int, into: int | None) -> list[str]:
        """Take a class out of the list, and merge its labels `into` another, or remove them."""
        self._require_spare(index)
        project, names, name = self.project, self.project.names, self.project.names[index]
        drop = self._plan_drop(index, into)
        target = None if into is None else names[into]
        relabelling = Relabelling(partial(self._has_label, index), target, target if into else None)
        states = {
            flight: [drop.state_of(flight, w) for w in _own_windows(flight) if w.has_labels]
            for flight in project.flights
        }
        counted = [flight for flight in project.flights if flight.counted_areas]
        uncounted = [flight for flight in counted if drop.spoils_areas(flight)]
        crop = names[drop.heir] if project.crop == index else names[project.crop]
        kept = {names[label]: names[label] for label in drop.order}
        in_windows = replace(relabelling, shapes=names[drop.outlined])
        edit = [
            *self._recording({name: target}, crop),
            *changing_classes(project.home, kept, self._moved_colours(drop), uncounted == counted),
            *self._changing_teaching(relabelling, uncounted),
            *self._changing_windows(in_windows, states, are_all_in_doubt=drop.lacks_dots),
        ]
        title = f"the merging of {name} into {target}" if target else f"the removal of {name}"
        before = _checked_count(project)
        project.history.do(Action(title), edit)
        unticked = before - sum(window.checked for own in states.values() for window in own)
        cause = "for plants without a dot" if drop.lacks_dots else f"where there was {name}"
        notes = _unticked_notes(unticked, cause)
        if uncounted:
            why = "some of their plants have no dot" if drop.lacks_dots else "they have no dot left"
            notes.append(f"The counted squares are no longer confirmed, since {why}.")
        return notes

    def _plan_drop(self, index: int, into: int | None) -> _Drop:
        project = self.project
        others = [label for label in range(len(project.names)) if label != index]
        heir = into or (others[PLANT] if project.crop == index else project.crop)
        if index == PLANT:
            others.insert(PLANT, others.pop(others.index(heir)))
        merged = {index, into} if into else set()
        dotted = merged & self._dotted_labels()
        lacks_dots = bool(dotted) and any(map(project.is_used, merged - dotted))
        return _Drop(index, into, heir, others, lacks_dots)

    def _moved_colours(self, drop: _Drop) -> dict[str, Colour]:
        """Return the colours of the classes that move, since a default one goes by the place.

        A class keeps its number in the config instead, if some label gives it by that.
        """
        entries = self.project.classes
        moved = (label for place, label in enumerate(drop.order) if place != label)
        return {entries[k].name: entries[k].colour for k in moved if not self._is_numbered(k)}

    def _is_numbered(self, label: int) -> bool:
        """Tell whether any label gives a class by its number in the config."""
        name = self.project.names[label]
        code = (self.project.config.data.classes or {})[name]
        numbered = Relabelling.to(lambda own: own != name and self._has_label(label, own), name)
        kinds = (files for own in self.project.label_files() for files in own)
        return isinstance(code, int) and any(files.relabelling(numbered) for files in kinds)

    def _changing_teaching(self, relabelling: Relabelling, uncounted: Sequence[Project]) -> Edit:
        """Return the edit of the strokes and the clicks. `uncounted` flights lose their areas."""
        folders = {flight.folder for flight in uncounted}
        changes: list[Change] = []
        for strokes, clicks, _ in self.project.label_files():
            changes += strokes.relabelling(relabelling)
            changes += clicks.relabelling(relabelling, keeps_areas=clicks.folder not in folders)
        return changes

    def _changing_windows(
        self,
        relabelling: Relabelling,
        states: Mapping[Project, Sequence[CheckWindow]],
        are_all_in_doubt: bool,
    ) -> Edit:
        """Return the edit that relabels the check windows, and gives some their new states.

        The windows of a flight whose orthomosaic is gone cannot be read, so all are unticked if
        any may have become wrong.
        """
        by_path = {flight.window_files.path: flight for flight in states}
        changes: list[Change] = []
        for _, _, files in self.project.label_files():
            flight = by_path.get(files.path)
            if flight:
                known = set(_own_windows(flight))
                new = [window for window in states[flight] if window not in known]
                changes += flight.window_files.relabelling(relabelling, new)
                continue
            assert isinstance(files, WindowLayers)
            relabelled = files.relabelling(relabelling)
            is_in_doubt = are_all_in_doubt or (relabelled and relabelling.dots is None)
            changes += [*relabelled, *(files.unticking() if is_in_doubt else [])]
        return changes

    def _renaming(self, index: int, name: str) -> Edit:
        relabelling = Relabelling.to(partial(self._has_label, index), name)
        kinds = (files for own in self.project.label_files() for files in own)
        return [change for files in kinds for change in files.relabelling(relabelling)]

    def _recording(self, renamed: Mapping[str, str | None], crop: str | None) -> Edit:
        """Return the edit that records the crop, and the new names of the runs' classes."""
        project, file = self.project, self.project.home / CLASS_RECORD
        runs = {each.key: each.present_names(project) for each in known_runs(project, self.run)}
        if not project.class_record:
            # This stays after an undo, so that no later run is matched by places alone.
            project.create_files(lambda: write_json(file, ClassRecord(runs=runs).model_dump()))
            project.class_record = ClassRecord(runs=runs)
        followed = {
            key: [name and renamed.get(name, name) for name in names]
            for key, names in {**project.class_record.runs, **runs}.items()
        }
        return [TextChange.of_json(file, ClassRecord(crop=crop, runs=followed).model_dump())]

    def _settled_crop(self, renamed: Mapping[str, str]) -> str | None:
        """Return the crop's name after a renaming, unless it is the second class by default."""
        project = self.project
        name = project.names[project.crop]
        is_chosen = project.class_record and project.class_record.crop == name
        return renamed.get(name, name) if is_chosen or project.crop != PLANT else None

    def _dotted_labels(self) -> set[int]:
        """Return the classes that have a dot in a counted area or a checked count window."""
        dots = []
        for flight in self.project.flights:
            dots += counted_plants(flight.dots, flight.counted_areas)
            dots += [
                d for w in flight.count_windows if w.checked for d in flight.window_dots(w.number)
            ]
        return set(self.project.labels_of(dots).values())

    def _begin(self, index: int) -> str:
        """Read any changes to the other flights, and return the name of a class."""
        self.project.refresh_others()
        return self._existing(index)

    def _existing(self, index: int) -> str:
        if not 0 <= index < len(self.project.names):
            raise InvalidEditError("That class is gone. Choose another.")
        return self.project.names[index]

    def _require_spare(self, index: int) -> None:
        """Raise `InvalidEditError` unless the project can do without a class."""
        project, name = self.project, self.project.names[index]
        if not index:
            raise InvalidEditError(f"{name} is the background, which every project has.")
        if len(project.names) == 2:
            raise InvalidEditError(f"{name} is the only class of plants. Rename it instead.")
        labels = RunClasses.of_run(self.run).labels(project) if self.run else None
        if labels and index in labels and not project.teaches:
            raise InvalidEditError(
                f"Your run maps {name}, so that class stays as long as the run is used. To teach "
                "a new model instead, paint on the classes that you want first."
            )

    def _is_reserved(self, index: int, name: str) -> bool:
        """Tell whether label files would take a class of that name for soil, or leave it out."""
        project = self.project
        mapping = map_classes([name], project.config.data, project.folder)
        if mapping.labels[name] == IGNORE and not mapping.problems:
            return True
        was_background = index < len(project.names) and is_background(project.names[index])
        return is_background(name) and bool(index) and not was_background

    def _has_label(self, label: int, name: str) -> bool:
        project = self.project
        return map_classes([name], project.config.data, project.folder).labels[name] == label


def _own_windows(flight: Project) -> list[CheckWindow]:
    return [*flight.windows, *flight.count_windows]


def _checked_count(project: Project) -> int:
    return sum(window.checked for flight in project.flights for window in _own_windows(flight))


def _unticked_notes(count: int, cause: str) -> list[str]:
    windows = "One window needs" if count == 1 else f"{count} windows need"
    return [f"{windows} checking again, {cause}."] if count else []
