"""Reading the flights of a season as one dataset, whose samples are named `FLIGHT/...`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset, Sample
from agriuq.datasets.weak.clicks import clicks_name
from agriuq.datasets.weak.lattice import Lattice, Square
from agriuq.datasets.weak.reading import WeakField, read_field
from agriuq.datasets.weak.season_flights import find_flights, lost_notes
from agriuq.datasets.weak.strokes import read_strokes
from agriuq.datasets.weak.windows import CheckWindow, list_windows
from agriuq.errors import UserError


def read(season: DataConfig) -> Dataset:
    """List the blocks that a season trains on: each flight's strokes, clicks and draft."""
    if not (season.classes and season.strokes and season.points in (None, clicks_name(season))):
        raise UserError(
            "data.flights is for the config that agriuq label writes for a folder of flights, with "
            "its own data.classes, data.strokes and data.points. Restore those keys."
        )
    flights = find_flights(season)
    fields, windows, painted = {}, {}, set()
    for flight in flights:
        data = flight.data(season)
        if not flight.has_counted_areas(season):
            data = data.model_copy(update={"points": None})
        field = fields[flight.name] = WeakField.open(flight.folder, data, flight.lattice)
        windows[flight.name] = list_windows(flight.folder, data)
        if read_strokes(flight.folder, data, field.images)[0]:
            painted.add(flight.name)
    has_cover = bool(painted) or any(field.config.draft for field in fields.values())
    held_out = set[Square]().union(*(window_squares(f.lattice, windows[f.name]) for f in flights))
    parts, drafted = {}, set()
    for flight in flights:
        field, own = fields[flight.name], windows[flight.name]
        is_taught = flight.name in painted or bool(field.config.points)
        if is_taught or field.config.draft:
            hidden = [*own, *borrowed_windows(field, own, held_out)]
            parts[flight.name] = read_field(flight.folder, field, hidden, has_cover)
        if not is_taught:
            drafted.add(flight.name)
    notes = lost_notes(season, flights)
    if not parts:
        cause = f"No flight of {season.images} has labels yet. Paint some with agriuq label."
        raise UserError(" ".join([cause, *notes]))
    dataset = join_flights(parts)
    return replace(
        dataset,
        notes=[*notes, *dataset.notes],
        strokes=sum(part.strokes or 0 for part in parts.values()),
        clicked=sorted({label for part in parts.values() for label in part.clicked}),
        has_cover=has_cover,
        optional={s.name for s in dataset.samples if flight_of(s.name) in drafted},
    )


def join_flights(parts: Mapping[str, Dataset]) -> Dataset:
    """Return the samples, problems and notes of some flights, each under its flight's name."""
    splits: dict[str, list[Sample]] = {}
    for name, part in parts.items():
        for split, samples in part.splits.items():
            # Without the file's name, a renamed orthomosaic changes nothing for a run.
            splits.setdefault(split, []).extend(
                replace(sample, name=f"{name}/{sample.name.removeprefix(f'{sample.image.name} ')}")
                for sample in samples
            )
    return Dataset(
        classes=next(iter(parts.values())).classes,
        splits=splits,
        problems=[problem for part in parts.values() for problem in part.problems],
        notes=[f"{name}: {note}" for name, part in parts.items() for note in part.notes],
    )


def flight_of(sample_name: str) -> str:
    """Return the flight in the name of a season's sample, which is empty for any other block."""
    return sample_name.rpartition("/")[0]


def flight_sections(data: DataConfig) -> dict[str, DataConfig]:
    """Return each flight's own data section by its name, or `data` itself if it is no season's."""
    if not data.flights:
        return {"": data}
    return {flight.name: flight.data(data) for flight in find_flights(data)}


def window_squares(lattice: Lattice, windows: Iterable[CheckWindow]) -> set[Square]:
    """Return the squares of a season's lattice on which a flight has cover windows."""
    return {lattice.square_at(window.window) for window in windows if not window.is_count}


def borrowed_windows(
    field: WeakField, own: Sequence[CheckWindow], squares: set[Square]
) -> list[CheckWindow]:
    """Return a window on each of the squares in which only another flight has one."""
    (mosaic,), lattice = field.images, field.lattice
    assert lattice
    others = map(lattice.window, sorted(squares - window_squares(lattice, own)))
    within = (
        window.intersection(mosaic.whole) for window in others if window.intersects(mosaic.whole)
    )
    return [CheckWindow(0, mosaic.name, window) for window in within]
