"""Finding the raster that `--mean`, `--height` or `--ground` gives a flight, and where it lies.

A raster that was made from a flight shares that flight's error of georeference, and so moves with
it. A raster that serves several flights lies as the reference does.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from rasterio import Affine

from agriuq.dates import date_of
from agriuq.errors import UserError, abbreviate, printable
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.flights import Season, find_rasters
from agriuq.geo.borders import KEEP_BORDER
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource


@dataclass(frozen=True)
class FlightRaster:
    """The raster that an option gives for one flight. As text, it is the option and the file."""

    option: str
    path: Path
    name: str
    """What columns call it: the name of the file or folder that the user gave."""
    mosaic_transform: Affine
    """The transform that lays the flight's pixels on the same ground in this raster."""

    def __str__(self) -> str:
        return f"{self.option} {self.path}"

    def open(self, nodata: float | None) -> AbstractContextManager[RasterSource]:
        """Open the file, with its flat border if the orthomosaic's `nodata` keeps that."""
        return open_raster(self.path, KEEP_BORDER if nodata == KEEP_BORDER else None)


def raster_of_flight(
    option: str, path: Path, flight: Orthomosaic, season: Season, is_shared: bool
) -> FlightRaster | None:
    """Return a flight's raster, or None after a note that it has none.

    A folder stands for the raster in it that has the flight's date. A file is the flight's own,
    unless it `is_shared` with other flights.
    """
    if not path.is_dir():
        transform = _shared_transform(path, flight, season) if is_shared else flight.transform
        return FlightRaster(option, path, printable(path.stem), transform)
    day = flight.flight.day
    files = [file for file in find_rasters(path) if day and date_of(file, path) == day]
    if len(files) > 1:
        raise UserError(
            f"{option} {path} has {abbreviate(file.name for file in files)} of {flight.label}. "
            "Keep each kind of raster in a folder of its own."
        )
    if not files:
        flight.note(
            f"No raster in {path} has the date {flight.label} in its name or its folder's, so "
            f"the columns of {option} are empty for that flight."
        )
        return None
    if sum(other.flight.day == day for other in season.flights) > 1:
        flight.note(
            f"{option} {files[0]} serves all flights of {day}, and lies right only on the one that "
            "it was made from. Keep only that one in the folder, or measure each by itself."
        )
    return FlightRaster(option, files[0], printable(path.resolve().name), flight.transform)


def date_beside(path: Path, season: Season) -> date | None:
    """Return the date in a file's name, or in its folders that the flights do not all share."""
    file, flights = path.absolute(), season.source.absolute()
    return date_of(file, next(filter(flights.is_relative_to, file.parents), Path(file.anchor)))


def _shared_transform(path: Path, flight: Orthomosaic, season: Season) -> Affine:
    """Return the transform that lays a flight on the reference, or on the flight of a file's date.

    So the model of the bare field stays with its own flight, whichever is the reference.
    """
    if not flight.alignment:
        return flight.transform
    on_reference, day = flight.alignment.grid.transform, date_beside(path, season)
    for owner in (flight, *season.flights):
        if day and owner.flight.day == day and owner.alignment and owner.crs == flight.crs:
            return owner.transform @ ~owner.alignment.grid.transform @ on_reference
    return on_reference
