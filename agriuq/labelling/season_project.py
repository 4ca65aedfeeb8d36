"""A season's project: one config, run and layout, and a `Project` of labels for each flight."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from threading import Lock, RLock

import numpy as np
from rasterio import Affine

from agriuq.config.parsing import RawConfig, read_config, validate
from agriuq.config.projects import CONFIG, LINES, MAPS, PLOTS
from agriuq.config.schema import Config
from agriuq.datasets.weak.blocks import choose_side, find_images
from agriuq.datasets.weak.draft import Draft, NoDraftError
from agriuq.datasets.weak.lattice import Lattice, Square
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.season_flights import (
    SeasonFlight,
    find_flights,
    flights_source,
    label_folders,
    lost_notes,
)
from agriuq.datasets.weak.season_reading import borrowed_windows, window_squares
from agriuq.datasets.weak.windows import CheckWindow, outside_windows
from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.field.alignment.matching import local_transform
from agriuq.field.alignment.season import Alignment, align_flights
from agriuq.files import write_text
from agriuq.geo.grid import GeoGrid
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window
from agriuq.labelling.check_windows import place_windows
from agriuq.labelling.click_files import ClickLayers
from agriuq.labelling.edits import Edit
from agriuq.labelling.project import LabelFiles, Project
from agriuq.labelling.project_config import write_settings
from agriuq.labelling.season_folder import REFERENCE_FILE, folder_name, grid_on_globe, list_flights
from agriuq.labelling.stroke_files import StrokeLayers
from agriuq.labelling.window_files import WindowLayers
from agriuq.progress import warn
from agriuq.text_files import read_text

_BLOCK_LIMITS = 32, 512


class SeasonProject:
    """The flights of a folder, each of which is opened when it is first needed.

    A flight *joins* the season when it is first opened: it gets its folder, its place on the
    lattice, its draft and its check windows.
    """

    def __init__(self, folder: Path, settings: RawConfig) -> None:
        """List the flights, and write the config. No flight is opened yet."""
        self.folder, self.lock = folder, RLock()
        self._joining = Lock()
        """Held while a flight joins or is aligned. Whoever holds `lock` must not wait for it."""
        self.data = data = validate(settings, folder / CONFIG).data
        self.source, self._labels = flights_source(data), Path(data.root, data.flights or "")
        listed = list_flights(self.source, folder / MAPS)
        self._labels.mkdir(exist_ok=True)
        write_settings(folder, settings)
        paths = {flight.path for flight in listed}
        self.joined = {each.name: each for each in find_flights(data) if each.mosaic in paths}
        names = {each.mosaic: name for name, each in self.joined.items()}
        taken = {path.name.casefold() for path in self._labels.iterdir()}
        for flight in (flight for flight in listed if flight.path not in names):
            names[flight.path] = folder_name(flight, taken)
            taken.add(names[flight.path].casefold())
        self.flights = {names[flight.path]: flight for flight in listed}
        """The flights by the names of their folders, in order of date."""
        self.projects: dict[str, FlightProject] = {}
        """Those that are open. Like the others here, the dictionary is replaced, not altered."""
        self.alignments: dict[str, Alignment] = {}
        self.failures: dict[str, str] = {}
        """Why each flight that could not be opened is left out."""
        self.notes = lost_notes(data, list(self.joined.values()))
        self.reference = self._choose_reference()

    def title(self, name: str) -> str:
        """Return a flight's date or, where that does not tell it from the others, its file."""
        flight = self.flights[name]
        is_alone = sum(other.day == flight.day for other in self.flights.values()) == 1
        file = printable(flight.path.relative_to(self.source).as_posix())
        return str(flight.day) if flight.day and is_alone else file

    def open(self, name: str) -> "FlightProject":
        """Return a flight's project. A new flight joins first, which takes some seconds."""
        try:
            with explaining_os_errors():
                if name not in self.joined:
                    self.open_joined()  # Their windows and strokes decide where its windows lie.
                    with self._joining:
                        if name not in self.joined:
                            self.joined = self.joined | {name: self._join(name)}
                with self.lock:
                    if name not in self.projects:
                        project = FlightProject(self, self.joined[name])
                        self.projects = self.projects | {name: project}
        except UserError as error:
            self.failures = self.failures | {name: printable(str(error))}
            raise
        self.failures = {other: why for other, why in self.failures.items() if other != name}
        return self.projects[name]

    def open_joined(self) -> None:
        """Open all flights that have a folder, but for those that fail."""
        for name in self.joined:
            with suppress(UserError):
                self.open(name)

    def align(self, names: Sequence[str]) -> None:
        """Find the `alignments` of some flights with the reference."""
        with self._joining:
            self._align(names)

    def from_reference(self, name: str) -> Affine | None:
        """Return the transform from the reference's pixels to a flight's, once that is aligned."""
        if name == self.reference:
            return Affine.identity()
        alignments = self.alignments
        if name not in alignments:
            return None
        return _between(alignments[self.reference].grid, alignments[name].grid)

    def _align(self, names: Sequence[str]) -> None:
        """Align some flights or, if one of them needs the flights in between, all."""
        usable = [name for name in self.flights if name not in self.failures or name in names]
        for chosen in ([n for n in usable if n in (*names, self.reference)], usable):
            flights = [
                self.flights[name] for name in chosen if grid_on_globe(self.flights[name].path)
            ]
            reference, maps = self.flights[self.reference], self.folder / MAPS
            aligned = align_flights(flights, reference, self.data.nodata, maps)
            by_flight = dict(zip(flights, aligned, strict=True))
            found = {name: by_flight[f] for name, f in self.flights.items() if f in by_flight}
            if not any(alignment.doubt for alignment in aligned):
                break
        self.alignments = self.alignments | found

    def _join(self, name: str) -> SeasonFlight:
        """Give a flight its folder. The first one's blocks become the season's lattice."""
        mosaic = self.flights[name].path
        flight = SeasonFlight(self._labels / name, mosaic, Lattice(Affine.identity()), {})
        images = find_images(self.folder, flight.data(self.data))
        if not grid_on_globe(mosaic):
            raise UserError(f"{mosaic} has no CRS on the globe. Assign its CRS, or move it away.")
        if self.joined:
            order = list(self.flights)
            known = min(self.joined, key=lambda other: abs(order.index(other) - order.index(name)))
            _require_same_bands(mosaic, self.joined[known].mosaic)
            self._align([known, name])
            transform = _between(self.alignments[known].grid, self.alignments[name].grid)
            lattice = Lattice(transform @ self.joined[known].lattice.transform)
            side = self.joined[known].keys["block"] * abs(transform.determinant) ** 0.5
            side = int(np.clip(round(side), *_BLOCK_LIMITS))
        else:
            side = self.data.block or choose_side(images)
            lattice = Lattice.over(images[0].whole, side)
        flight = replace(flight, lattice=lattice, keys={"block": side})
        data = flight.data(self.data)
        sampled = WeakField.open(self.folder, data, lattice).sampled
        try:
            flight = replace(flight, keys={**flight.keys, **Draft.of(data, sampled).as_keys()})
        except NoDraftError as error:
            warn(str(error))
        flight.save(self.data)
        return flight

    def _choose_reference(self) -> str:
        """Return the earliest flight or, once there is a layout, the one that it was saved on."""
        file = self._labels / REFERENCE_FILE
        earliest = next((n for n, f in self.flights.items() if grid_on_globe(f.path)), None)
        if earliest is None:
            raise UserError(f"No raster in {self.source} has a CRS on the globe. Assign them one.")
        if not (file.exists() and (self.folder / PLOTS).exists()):
            write_text(file, f"{earliest}\n")
            return earliest
        saved = read_text(file).strip()
        if saved in self.flights:
            return saved
        self.notes.append(
            f"The plots were laid out on the flight {saved}, which is gone. They now lie on "
            f"{self.title(earliest)}, and may be some decimetres off. Save the layout again."
        )
        return earliest

    def note_layout(self) -> None:
        """Record that the layout has just been saved on the reference."""
        write_text(self._labels / REFERENCE_FILE, f"{self.reference}\n")
        self.notes = lost_notes(self.data, list(self.joined.values()))


class FlightProject(Project):
    """The labels of one flight. Its classes, its run and its held-out ground are the season's."""

    def __init__(self, season: SeasonProject, flight: SeasonFlight) -> None:
        self.season, self.flight = season, flight
        self._borrowed: tuple[object, list[CheckWindow]] = None, []
        settings = read_config(season.folder / CONFIG)
        super().__init__(flight.folder, settings, season.folder, season.lock)

    @property
    def other_flights(self) -> Sequence["FlightProject"]:
        """The season's other flights that are open, the nearest in date first."""
        order, projects = list(self.season.flights), self.season.projects
        own = order.index(self.flight.name)
        nearest = sorted(projects, key=lambda name: abs(order.index(name) - own))
        return [projects[name] for name in nearest if name != self.flight.name]

    @property
    def all_windows(self) -> list[CheckWindow]:
        """Its own check windows and, with the number 0, the ground of the other flights'."""
        known, borrowed = self._borrowed
        now = [(each.windows, each.count_windows) for each in self.flights]
        if known != now:
            cover = borrowed_windows(self.field, self.windows, self._squares())
            borrowed = [*cover, *self._borrowed_count_windows()]
            self._borrowed = now, borrowed
        return [*super().all_windows, *borrowed]

    def taught_elsewhere(self) -> list[tuple[str, Window]]:
        """Return the ground on which a person has taught in another flight."""
        self.refresh_others()
        (mosaic,), lattice = self.field.images, self.flight.lattice
        return [
            (mosaic.name, lattice.from_flight(other.flight.lattice, other.field.place_of(block)[1]))
            for other in self.other_flights
            for block in other.field.taught_blocks(other.strokes, other.dots, other.counted_areas)
        ]

    def is_counted_elsewhere(self) -> bool:
        """Tell whether another flight has a counted area."""
        others = (each for each in self.season.joined.values() if each.name != self.flight.name)
        return any(other.has_counted_areas(self.config.data) for other in others)

    def refresh_others(self) -> None:
        """Open the other flights that have labels, and read any changes to their files."""
        if self.flight.name in self.season.projects:  # Otherwise it is being opened itself.
            self.season.open_joined()
            for other in self.other_flights:
                other.refresh()

    def make(self, edit: Edit, window: int | None = None) -> Edit:
        """Make an edit. It may build on another flight's new class, which must then stay."""
        for other in self.other_flights:
            if other.history.reaches(self.shared_files):
                other.history.forget()
        return super().make(edit, window)

    def label_files(self) -> list[LabelFiles]:
        """List those of all folders, since a flight that is gone must follow the classes too."""
        data, (mosaic,) = self.config.data, self.field.images
        opened = {flight.folder: flight for flight in self.flights}
        files: list[LabelFiles] = []
        for folder in label_folders(self.season.data):
            if folder in opened:
                files += Project.label_files(opened[folder])
            elif (folder / LINES).exists():
                windows = WindowLayers(folder / (data.windows or ""), data, mosaic)
                strokes, clicks = (
                    StrokeLayers(folder, data, mosaic),
                    ClickLayers(folder, data, mosaic),
                )
                files.append((strokes, clicks, windows))
        return files

    def _validated(self, settings: RawConfig) -> Config:
        config = super()._validated(settings)
        return config.model_copy(update={"data": self.flight.data(config.data)})

    def _open_field(self) -> WeakField:
        return WeakField.open(self.folder, self.config.data, self.flight.lattice)

    def _place_windows(self, total: int) -> list[CheckWindow]:
        """Take the other flights' squares first, and then reserved ones that teach nowhere."""
        field, squares, square_at = self.field, self._squares(), self.flight.lattice.square_at
        own = field.taught_blocks(self.strokes, self.dots, self.counted_areas)
        taught = [*map(field.place_of, own), *self.taught_elsewhere()]
        shared = [b for b in field.blocks if square_at(field.place_of(b)[1]) in squares]
        reserved = (b for b in field.blocks if field.is_reserved(b) and b not in shared)
        free = [*outside_windows(reserved, [CheckWindow(0, *place) for place in taught]), *shared]
        barred = list(set(field.blocks) - set(free))
        return place_windows(field.images, [*barred, *free], barred, super().all_windows, total)

    def _borrowed_count_windows(self) -> list[CheckWindow]:
        """Return the ground of the other flights' count windows, where this one has none yet."""
        (mosaic,), known = self.field.images, [window.window for window in self.count_windows]
        for other in self.other_flights:
            for window in other.count_windows:
                moved = self.flight.lattice.from_flight(other.flight.lattice, window.window)
                shared = (moved.intersection(own).area for own in known if own.intersects(moved))
                if moved.intersects(mosaic.whole) and 2 * max(shared, default=0) < moved.area:
                    known.append(moved)
        new = known[len(self.count_windows) :]
        return [CheckWindow(0, mosaic.name, window, is_count=True) for window in new]

    def _squares(self) -> set[Square]:
        each = (window_squares(other.flight.lattice, other.windows) for other in self.other_flights)
        return set(chain.from_iterable(each))


def _require_same_bands(mosaic: Path, other: Path) -> None:
    with open_raster(mosaic) as raster, open_raster(other) as known:
        kinds = [f"{len(each.bands)} bands of {each.dataset.dtypes[0]}" for each in (raster, known)]
    if kinds[0] != kinds[1]:
        raise UserError(
            f"{mosaic} has {kinds[0]}, and {other} has {kinds[1]}. One model takes one kind of "
            "image. Export them alike, or move one to another folder."
        )


def _between(source: GeoGrid, target: GeoGrid) -> Affine:
    """Return the transform from one grid's pixels to another's. Over a trial it is affine."""
    return local_transform(source, target, (source.width / 2, source.height / 2))
