"""The flights that `plots` measures: one orthomosaic, or a folder of them in order of date."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from agriuq.errors import UserError, abbreviate, printable
from agriuq.field.orthomosaic import MapCache, Orthomosaic
from agriuq.field.plots.dates import date_in_name
from agriuq.geo.images import PHOTO_SUFFIXES
from agriuq.mapping.inputs import choose_stems, find_inputs, usable_stem

MAX_FLIGHTS = 200


@dataclass(frozen=True)
class Flight:
    """An orthomosaic, with its date if its name gives one."""

    orthomosaic: Orthomosaic
    day: date | None

    @property
    def label(self) -> str:
        """The value of the column `date`: the date as in ISO 8601, or else the name."""
        return self.day.isoformat() if self.day else printable(self.orthomosaic.stem)


@dataclass(frozen=True)
class Season:
    """The flights over one trial, and the name that their common files get."""

    source: Path
    stem: str
    flights: list[Flight]

    @classmethod
    def open(cls, map_cache: MapCache, source: Path, others: Collection[Path]) -> "Season":
        """Open an orthomosaic, or those in a folder that are not among the `others` or in them."""
        if not source.is_dir():
            only = Orthomosaic(map_cache, source)
            return cls(source, only.stem, [Flight(only, date_in_name(source.stem))])
        paths = find_rasters(source, others)
        if len(paths) > MAX_FLIGHTS:
            raise UserError(
                f"{source} holds {len(paths):,} rasters, and the limit is {MAX_FLIGHTS} flights. "
                "Give a folder with one orthomosaic for each flight."
            )
        flights = [
            Flight(Orthomosaic(map_cache, path, stem), date_in_name(stem))
            for path, stem in zip(paths, choose_stems(paths, map_cache.mapper.out), strict=True)
        ]
        flights.sort(key=lambda flight: flight.day or date.max)
        for flight in flights:
            flight.orthomosaic.require_grid("a folder of flights")
        if undated := [flight.orthomosaic.path.name for flight in flights if not flight.day]:
            flights[0].orthomosaic.note(
                f"No date, or an ambiguous one, is in the name of {abbreviate(undated)}, so the "
                "name stands for it. Write dates as 2026-05-31."
            )
        return cls(source, usable_stem(source.resolve().name), flights)

    @property
    def is_folder(self) -> bool:
        """Whether the table is a long one, by plot and date."""
        return self.source.is_dir()


def find_rasters(folder: Path, others: Collection[Path] = ()) -> list[Path]:
    """List a folder's rasters, without photos, agriuq's own maps, and those in the `others`."""
    rasters = [
        path
        for path in find_inputs([folder])
        if path.suffix.lower() not in PHOTO_SUFFIXES
        and not any(path.resolve().is_relative_to(other.resolve()) for other in others)
    ]
    if not rasters:
        raise UserError(f"{folder} holds no GeoTIFFs. Give a folder with one for each flight.")
    return rasters
