"""Opening and checking a flight's digital surface model (DSM) and digital terrain model (DTM)."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agriuq.errors import UserError, printable
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.band_means import RasterValues
from agriuq.field.plots.flight_rasters import FlightRaster, date_beside, raster_of_flight
from agriuq.field.plots.flights import Season
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.windows import Window
from agriuq.shell import command_line
from agriuq.uncertainty import Floats

_METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "meter", "metres", "meters"), 1.0),
    **dict.fromkeys(("cm", "centimetre", "centimeter", "centimetres", "centimeters"), 0.01),
    **dict.fromkeys(("mm", "millimetre", "millimeter", "millimetres", "millimeters"), 0.001),
    **dict.fromkeys(("ft", "foot", "feet", "international foot"), 0.3048),
    **dict.fromkeys(("us survey foot", "us-ft", "ftus", "foot_us"), 1200 / 3937),
}
_COARSEST = 100
"""How many of the orthomosaic's pixels a side a DSM's pixel may measure."""
_NOTABLY_COARSE = 0.105
"""The metres above which a DSM's pixel is wide beside a crop's rows."""


class Elevations(RasterValues):
    """A DSM or a DTM in metres, at the orthomosaic's pixels."""

    fill_gap = 2

    def __init__(
        self, given: FlightRaster, raster: RasterSource, mosaic: RasterSource, nodata: float | None
    ) -> None:
        """Raise `UserError` unless the raster holds elevations whose unit can be told."""
        if len(raster.bands) > 1:
            raise UserError(
                f"{given} has {len(raster.bands)} bands, as a picture does. Give the elevation "
                "model itself, which has one band of heights."
            )
        super().__init__(given, raster, mosaic, nodata)
        dataset, (band,) = raster.dataset, raster.bands
        self.unit = (dataset.units[band] or "").strip().lower()
        """The unit that the file names, which GDAL also takes from a vertical CRS."""
        if self.unit and self.unit not in _METRES_PER_UNIT:
            raise self.unit_error(f"is in {printable(self.unit)}, which is no known unit of height")
        if not self.unit and np.dtype(raster.dtype).kind != "f" and dataset.scales[band] == 1:
            raise self.unit_error("holds whole numbers, which are too coarse for metres")
        if not self.unit and not dataset.crs.is_geographic and dataset.crs.units_factor[1] != 1:
            raise self.unit_error(f"has a CRS whose unit is the {dataset.crs.units_factor[0]}")

    def metres(self, window: Window, coarser: str = "nearest") -> Floats:
        """Return a window's elevations `(height, width)`, with NaN on nodata."""
        return np.asarray(self.read(window, coarser)[0] * _METRES_PER_UNIT.get(self.unit, 1))

    def unit_error(self, cause: str) -> UserError:
        """Return the error that asks for the raster's unit."""
        declare = command_line("rio", "edit-info", self.given.path, "--bidx", "1", "--units", "m")
        return UserError(
            f"{self.given} {cause}. If it is an elevation model, name the unit of its heights, "
            f"with m, cm, mm or ft at the end of:\n  {declare}"
        )


@dataclass(frozen=True)
class HeightModels:
    """The elevation models of one flight."""

    pixel: float
    """The orthomosaic's ground sampling distance (GSD), in metres."""
    surface: Elevations | None
    """None if the flight lacks a model that the options ask for."""
    terrain: Elevations | None = None
    lacks_terrain: bool = False
    """Whether the DTM is the one that it lacks."""

    def read(self, window: Window) -> tuple[Floats, Floats]:
        """Return a window of the DSM, and of the DSM less any DTM, in metres."""
        assert self.surface
        surface = self.surface.metres(window)
        if not self.terrain:
            return surface, surface
        # The steps of a coarse DTM on a slope would become height.
        return surface, surface - self.terrain.metres(window, "bilinear")


@contextmanager
def open_height_models(
    flight: Orthomosaic, season: Season, height: Path | None, ground: Path | None
) -> Iterator[HeightModels | None]:
    """Open what `--height` and `--ground` name for one flight. Without `height`, yield None."""
    if ground and not height:
        raise UserError(f"--ground {ground} needs a surface model above it. Add --height.")
    if not height:
        yield None
        return
    flight.require_cover("--height")
    pixel = math.sqrt(flight.require_grid("--height", or_local=True).pixel_area)
    dsm = _surface_of(flight, season, height)
    dtm = raster_of_flight("--ground", ground, flight, season, True) if ground else None
    if not dsm or (ground and not dtm):
        yield HeightModels(pixel, None, lacks_terrain=bool(dsm))
        return
    nodata = flight.mapper.nodata
    with ExitStack() as stack:
        mosaic = stack.enter_context(open_raster(flight.path, nodata))

        def open_model(given: FlightRaster, asked: Path | None) -> Elevations:
            model = Elevations(given, stack.enter_context(given.open(nodata)), mosaic, nodata)
            if not model.unit:
                flight.note(f"{given.option} {asked} names no unit, so it is read as metres.")
            return model

        surface = open_model(dsm, height)
        size = surface.raster.ground_resolution or pixel
        if size > _COARSEST * pixel:
            raise UserError(
                f"{dsm} has pixels of {size:.3g} m, which is too coarse to show the plants of "
                f"{flight.path}. Give the DSM of that flight."
            )
        if size > max(_NOTABLY_COARSE, 2 * pixel):
            flight.note(
                f"--height {height} has pixels of {100 * size:.0f} cm, so plants that are narrower "
                "than three of them come out too low."
            )
        yield HeightModels(pixel, surface, open_model(dtm, ground) if dtm else None)


def _surface_of(flight: Orthomosaic, season: Season, path: Path) -> FlightRaster | None:
    """Return a flight's DSM. One file serves only one flight, since the crop grows."""
    day = date_beside(path, season) if path.is_file() else None
    if path.is_file() and len(season.flights) > 1:
        if not (day and any(other.flight.day == day for other in season.flights)):
            raise UserError(
                f"--height {path} is one surface model for {len(season.flights)} flights, and has "
                "the date of none. Give a folder with one for each flight, named by its date."
            )
        if day != flight.flight.day:
            flight.note(f"--height {path} is of {day}, so the other flights have no heights.")
            return None
    elif day and flight.flight.day not in (None, day):
        flight.note(
            f"--height {path} has the date {day}, and {flight.path} has {flight.label}. The "
            "heights are right only if both are of one flight."
        )
    return raster_of_flight("--height", path, flight, season, False)
