"""Telling a folder of flights from a folder of photos, and listing its flights by date."""

import re
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import numpy as np
import shapely

from agriuq.errors import UserError, printable
from agriuq.field.alignment.matching import grid_of
from agriuq.field.plots.flights import MAX_FLIGHTS, find_rasters, without_single_bands
from agriuq.geo.flight import Flight
from agriuq.geo.flight_order import LEAST_OVERLAP, date_order
from agriuq.geo.grid import GeoGrid, is_local
from agriuq.geo.images import PHOTO_SUFFIXES, list_images, open_raster
from agriuq.mapping.inputs import choose_stems

REFERENCE_FILE = "reference.txt"
"""The file beside the flights' labels that names the one on which the layout's plots lie."""
_LONGEST_NAME = 60
_LEAST_SHARED = 1 / 3
"""How much of the smaller one's extent two flights of one trial have in common, at least."""


def list_flights(folder: Path, maps: Path) -> list[Flight]:
    """Return a folder's flights in the order of `plots`, without any surface models among them."""
    paths = without_single_bands(find_rasters(folder, [maps]))
    stems = dict(zip(paths, choose_stems(paths, maps, folder), strict=True))
    flights = [Flight.of(path, folder) for path in paths]
    return sorted(flights, key=lambda flight: date_order(flight, stems[flight.path]))


def holds_season(folder: Path, maps: Path) -> bool:
    """Tell whether a folder holds orthomosaics of one trial, and not photos or a flight's tiles."""
    images = list_images(folder)
    rasters = sum(path.suffix.lower() not in PHOTO_SUFFIXES for path in images)
    if not max(2, len(images) - rasters) <= rasters <= MAX_FLIGHTS:
        return False
    flights = list_flights(folder, maps)
    grids = [grid for flight in flights if (grid := grid_on_globe(flight.path))]
    if len(grids) < max(2, len(flights)):
        return False
    boxes = np.concatenate(
        [g.to_crs(np.array([shapely.box(0, 0, g.width, g.height)]), grids[0].crs) for g in grids]
    )
    shared = shapely.area(shapely.intersection(boxes[:, None], boxes))
    smaller = np.minimum.outer(shapely.area(boxes), shapely.area(boxes))
    is_same_day = np.array([[one.day == other.day for one in flights] for other in flights])
    has_tiles = (is_same_day & (shared < LEAST_OVERLAP * smaller)).any()
    return bool(not has_tiles and (shared > _LEAST_SHARED * smaller).all(1).any())


def folder_name(flight: Flight, taken: set[str]) -> str:
    """Return a plain name for the folder of a flight's labels, with a number if it is taken."""
    plain = re.sub(r"[^\w-]+", "_", printable(str(flight.day or flight.path.stem)))[:_LONGEST_NAME]
    names = chain([plain], (f"{plain}_{number}" for number in count(2)))
    return next(name for name in names if name.casefold() not in taken)


def grid_on_globe(path: Path) -> GeoGrid | None:
    """Return a raster's grid, or None if it cannot be read or has no CRS on the globe."""
    with suppress(UserError), open_raster(path) as raster:
        if raster.ground_resolution and not is_local(raster.dataset.crs):
            return grid_of(raster)
    return None
