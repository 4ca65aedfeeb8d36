"""The flights that `plots` measures: one orthomosaic, or a folder of them in order of date."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import shapely

from agriuq.errors import UserError, abbreviate, printable
from agriuq.field.alignment.season import align_flights
from agriuq.field.orthomosaic import MapCache, Orthomosaic
from agriuq.geo.band_roles import require_stacked
from agriuq.geo.flight import Flight
from agriuq.geo.flight_order import LEAST_OVERLAP, date_order
from agriuq.geo.grid import GeoGrid
from agriuq.geo.images import PHOTO_SUFFIXES, open_raster
from agriuq.geo.vector_writing import Columns
from agriuq.mapping.inputs import choose_stems, find_inputs, usable_stem

MAX_FLIGHTS = 200
_JOIN_TILES = (
    "Join each flight's tiles, in QGIS with Raster > Miscellaneous > Build Virtual Raster, or with "
    "gdalbuildvrt. Save the .vrt beside them with the date in its name, and it stands for them."
)


@dataclass(frozen=True)
class Season:
    """The flights over one trial, and the name that their common files get."""

    source: Path
    stem: str
    flights: list[Orthomosaic]
    reference: Flight
    """The orthomosaic that the plots were drawn on. It need not be among the flights."""

    @classmethod
    def open(
        cls, map_cache: MapCache, source: Path, others: Collection[Path], reference: Path | None
    ) -> "Season":
        """Open an orthomosaic, or those in a folder that are not among the `others` or in them.

        Without a `reference`, that is the earliest flight.
        """
        for other in others:
            if source.is_dir() and source.resolve().is_relative_to(other.resolve()):
                raise UserError(
                    f"{other} holds the flights too. Put each kind of raster for --height, "
                    "--ground or --mean in a folder of its own, with the dates in their names."
                )
        paths = rasters = find_rasters(source, others) if source.is_dir() else [source]
        if source.exists() and map_cache.mapper.predictor.input_spec.channels > 1:
            require_stacked(rasters)
            paths = without_single_bands(rasters)
        if not source.is_dir():
            only = Orthomosaic(map_cache, Flight.of(source))
            return cls(source, only.stem, [only], _find_reference(map_cache, [only], reference))
        if len(paths) > MAX_FLIGHTS:
            raise UserError(
                f"{source} holds {len(paths):,} rasters, and the limit is {MAX_FLIGHTS} flights. "
                f"Give a folder with one orthomosaic for each flight. {_JOIN_TILES}"
            )
        stems = choose_stems(paths, map_cache.mapper.out, source)
        flights = [
            Orthomosaic(map_cache, Flight.of(path, source), stem)
            for path, stem in zip(paths, stems, strict=True)
        ]
        flights.sort(key=lambda each: date_order(each.flight, each.stem))
        _require_whole_flights(flights)
        if left_out := [path.relative_to(source) for path in rasters if path not in paths]:
            flights[0].note(
                "These have one band, as a surface model does, and so are no flights: "
                f"{abbreviate(left_out)}."
            )
        undated = [f.path.relative_to(source) for f in flights if not f.flight.day]
        if undated:
            flights[0].note(
                f"No date, or an ambiguous one, is in the name of {abbreviate(undated)}, so the "
                "name stands for it. Write dates as 2026-05-31."
            )
        for one, later in combinations(flights, 2):
            if one.flight.sample == later.flight.sample:
                one.note(
                    f"{later.path} shows the same pixels as {one.path}, and is measured as another "
                    "flight. If it is a copy, take it out of the folder."
                )
        stem = usable_stem(source.resolve().name)
        return cls(source, stem, flights, _find_reference(map_cache, flights, reference))

    @property
    def base(self) -> Orthomosaic:
        """The flight onto whose grid the plots are read: the reference, or else the earliest."""
        return next((f for f in self.flights if f.flight == self.reference), self.flights[0])

    @property
    def has_shifts(self) -> bool:
        """Whether the table has columns for the flights' shifts."""
        return self.is_folder or self.base.flight != self.reference

    def align(self) -> None:
        """Give each flight its alignment with the reference, and note those that have none."""
        if not self.has_shifts:
            return
        mapper, flights = self.base.mapper, [each.flight for each in self.flights]
        alignments = align_flights(flights, self.reference, mapper.nodata, mapper.out)
        for flight, alignment in zip(self.flights, alignments, strict=True):
            flight.alignment = alignment
            if alignment.doubt:
                flight.note(alignment.doubt)

    def grid_to_divide(self) -> GeoGrid:
        """Return the base's grid for `--grid`, and note if another flight shows much more."""
        grids = {f: f.require_grid("--grid", or_local=True) for f in self.flights}
        areas = {f: grid.width * grid.height * grid.pixel_area for f, grid in grids.items()}
        largest = max(areas, key=areas.__getitem__)
        if areas[self.base] < LEAST_OVERLAP * areas[largest]:
            largest.note(
                f"The grid covers only {self.base.path}, and {largest.path} shows much more. For a "
                "grid over that, give it as --reference."
            )
        return grids[self.base]

    def with_shift(self, flight: Orthomosaic, columns: Columns) -> Columns:
        """Return a flight's columns, with its shift before the flags if the table has shifts."""
        if not self.has_shifts:
            return columns
        shift = flight.alignment.shift if flight.alignment else None
        *measured, flags = columns.items()
        shifts = {
            f"shift_{axis}_m": np.ma.masked_invalid(np.full(len(flags[1]), metres).round(4))
            for axis, metres in zip("xy", shift or (np.nan, np.nan), strict=True)
        }
        return dict([*measured, *shifts.items(), flags])

    @property
    def is_folder(self) -> bool:
        """Whether the table is a long one, by plot and date."""
        return self.source.is_dir()

    def title_of(self, flight: Orthomosaic) -> str:
        """Return what tells a flight from the others: its label and, on a shared date, its name."""
        is_shared = sum(other.label == flight.label for other in self.flights) > 1
        name = printable(flight.stem)
        return f"{flight.label} ({name})" if is_shared else flight.label


def _find_reference(
    map_cache: MapCache, flights: Sequence[Orthomosaic], given: Path | None
) -> Flight:
    """Return the flight that `--reference` names, or else the first."""
    if given is None:
        return flights[0].flight
    if not given.is_file():
        raise UserError(f"--reference {given} is no file. Give the orthomosaic of one flight.")
    for flight in flights:
        flight.require_grid("--reference")
        if flight.path.samefile(given):
            return flight.flight
    reference = Flight.of(given)
    Orthomosaic(map_cache, reference, "reference").require_grid("--reference")
    return reference


def find_rasters(folder: Path, others: Collection[Path] = ()) -> list[Path]:
    """List a folder's rasters, without photos, agriuq's own maps, and those in the `others`.

    A VRT stands for the rasters that it is made of.
    """
    rasters = [
        path
        for path in find_inputs([folder])
        if path.suffix.lower() not in PHOTO_SUFFIXES
        and not any(path.resolve().is_relative_to(other.resolve()) for other in others)
    ]
    parts = {part for path in rasters if path.suffix.lower() == ".vrt" for part in _parts_of(path)}
    rasters = [path for path in rasters if path.resolve() not in parts]
    if not rasters:
        raise UserError(f"{folder} holds no GeoTIFFs. Give a folder with one for each flight.")
    return rasters


def without_single_bands(rasters: list[Path]) -> list[Path]:
    """Leave out the rasters of one band, such as surface models, unless all have one.

    A file that cannot be read stays, so that opening it names the cause.
    """
    bands = {}
    for path in rasters:
        with suppress(UserError), open_raster(path) as raster:
            bands[path] = len(raster.bands)
    has_pictures = max(bands.values(), default=0) > 1
    return [path for path in rasters if not (has_pictures and bands.get(path) == 1)]


def _parts_of(vrt: Path) -> set[Path]:
    with open_raster(vrt) as raster:
        return {file.resolve() for file in raster.files} - {vrt.resolve()}


def _require_whole_flights(flights: Sequence[Orthomosaic]) -> None:
    """Refuse rasters that are not on the globe, or lie side by side with the same date or none."""
    grids = [flight.require_grid("a folder of flights") for flight in flights]
    extents = {
        flight: grid.to_crs(np.array([shapely.box(0, 0, grid.width, grid.height)]), grids[0].crs)[0]
        for flight, grid in zip(flights, grids, strict=True)
    }
    for (one, first), (other, second) in combinations(extents.items(), 2):
        least = LEAST_OVERLAP * min(first.area, second.area)
        if one.flight.day == other.flight.day and first.intersection(second).area < least:
            raise UserError(
                f"{one.path} and {other.path} lie side by side, and have "
                f"{'the same' if one.flight.day else 'no'} date, so they are tiles of one flight. "
                f"{_JOIN_TILES} If they are of different fields, give each its own folder."
            )
