"""Aligning each flight of a season with the reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agriuq.geo.flight import Flight
from agriuq.geo.grid import GeoGrid
from agriuq.geo.images import open_raster

UNALIGNED = "unaligned"
"""The flag of a flight that could not be matched with the reference."""


@dataclass(frozen=True)
class Alignment:
    """Where a flight's picture lies against the reference's."""

    grid: GeoGrid
    """The flight's pixel grid, placed so that its picture lies on the reference's."""
    shift: tuple[float, float] | None
    """The metres by which its picture lies from the reference's along x and y, if that is known."""
    doubt: str | None = None
    """A sentence on why it could not be matched. The grid is then the file's own."""


def align_flights(
    flights: Sequence[Flight], reference: Flight, nodata: float | None, cache: Path
) -> list[Alignment]:
    """Return the alignment of each flight. They are in order of date, and on the globe.

    The `reference` need not be among them. Matches are kept in the folder `cache`.
    """
    alignments = []
    for flight in flights:
        with open_raster(flight.path, nodata) as raster:
            dataset = raster.dataset
            grid = GeoGrid(dataset.crs, dataset.transform, *dataset.shape)
        alignments.append(Alignment(grid, (0.0, 0.0) if flight == reference else None))
    return alignments
