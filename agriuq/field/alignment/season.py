"""Aligning each flight of a season with the reference, directly or through other flights."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from rasterio import Affine

from agriuq.datasets.formats.label_files import read_json
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.field.alignment.matching import grid_of, local_transform, match_flights
from agriuq.files import write_json
from agriuq.geo.flight import Flight
from agriuq.geo.grid import GeoGrid, reproject
from agriuq.geo.images import open_raster
from agriuq.progress import track

UNALIGNED = "unaligned"
"""The flag of a flight that could not be matched with the reference."""
_MATCHES, _METHOD = ".matches.json", 1
"""The file of the matches that were found, and a number that changes with how they are found."""
_MOST_ANCHORS = 3
_NEGLIGIBLE = 0.2
"""The pixels by which a flight must lie off somewhere, for its plots to be moved."""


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

    A flight is matched with the anchor of the nearest aligned flight, so that errors add up over as
    few matches as can be. If the crop has changed too much since, the nearest flights are tried.
    """
    order = list(flights)
    if reference not in order:
        earlier = [f for f in order if f.day and reference.day and f.day <= reference.day]
        order.insert(len(earlier), reference)
    grids = {flight: _read_grid(flight) for flight in order}
    matches = _Matches(cache / _MATCHES, nodata, grids)
    placed, anchors = {reference: grids[reference]}, {reference: reference}

    def nearest(flight: Flight, among: Sequence[Flight]) -> list[Flight]:
        return sorted(among, key=lambda other: abs(order.index(other) - order.index(flight)))

    def place(flight: Flight) -> None:
        near = nearest(flight, list(placed))
        for anchor in list(dict.fromkeys([anchors[near[0]], *near]))[:_MOST_ANCHORS]:
            transform = matches.find(anchor, flight)
            if transform:
                placed[flight] = _placed(grids[flight], transform, placed[anchor])
                anchors[flight] = anchor
                return

    for flight in track("Aligning the flights", nearest(reference, order)[1:]):
        place(flight)
    for flight in nearest(reference, order)[::-1]:
        if flight not in placed:  # It may match a flight that was aligned after it.
            place(flight)
    return [
        Alignment(placed[flight], _shift(grids[flight], placed[flight], grids[reference]))
        if flight in placed
        else Alignment(grids[flight], None, _doubt(flight, reference))
        for flight in flights
    ]


class _Matches:
    """The matches of pairs of flights, each of which is searched for once and then kept."""

    def __init__(self, file: Path, nodata: float | None, grids: Mapping[Flight, GeoGrid]) -> None:
        self.file, self.nodata, self.grids = file, nodata, grids
        self.known: dict[str, list[float] | None] = {}
        with suppress(UserError, FileNotFoundError):
            self.known = read_json(file)

    def find(self, anchor: Flight, flight: Flight) -> Affine | None:
        """Return the transform from a flight's pixels to the anchor's, if they can be matched."""
        samples = [asdict(each.sample) for each in (anchor, flight)]
        systems = [self.grids[each].crs.to_wkt() for each in (anchor, flight)]
        key = digest(samples=samples, crs=systems, nodata=str(self.nodata), method=_METHOD)
        if key not in self.known:
            with (
                open_raster(anchor.path, self.nodata) as fixed,
                open_raster(flight.path, self.nodata) as moving,
            ):
                transform = match_flights(fixed, moving)
            self.known[key] = list(transform[:6]) if transform else None
            write_json(self.file, self.known, indent=None)
        numbers = self.known[key]
        return Affine(*numbers) if numbers else None


def _read_grid(flight: Flight) -> GeoGrid:
    with open_raster(flight.path) as raster:
        return grid_of(raster)


def _placed(own: GeoGrid, to_anchor: Affine, anchor: GeoGrid) -> GeoGrid:
    """Return a flight's grid, in its own CRS, with its pixels on those of an aligned anchor."""
    centre = to_anchor @ (own.width / 2, own.height / 2)
    correction = local_transform(anchor, own, centre) @ to_anchor
    corners = np.array([(0, 0, own.width, own.width), (0, own.height, 0, own.height)])
    if np.abs(correction @ corners - corners).max() < _NEGLIGIBLE:
        return own
    return replace(own, transform=own.transform @ correction)


def _shift(own: GeoGrid, placed: GeoGrid, reference: GeoGrid) -> tuple[float, float]:
    """Return the metres from where a flight's centre belongs to where its file puts it.

    They are measured along the axes of the reference's CRS.
    """
    centre = shapely.points([(own.width / 2, own.height / 2)])
    true, stated = (grid.to_crs(centre, reference.crs)[0] for grid in (placed, own))
    path = shapely.points([(true.x, true.y), (stated.x, true.y), (stated.x, stated.y)])
    if not reference.is_in_metres:
        path = reproject(path, reference.crs, reference.metric_crs)
    x, y = np.copysign(shapely.distance(path[:2], path[1:]), (stated.x - true.x, stated.y - true.y))
    return float(x), float(y)


def _doubt(flight: Flight, reference: Flight) -> str:
    return (
        f"{flight.path} could not be matched with {reference.path} or the flights nearest to it, "
        "so its plots stay where its own georeference puts them. Look at them in QGIS. If they "
        "fit, as with RTK, give --no-align. If they were drawn on another flight, give that as "
        "--reference. Otherwise georeference this one on the reference."
    )
