"""The values that `--mean` and `--index` average over each class: another raster's, or an index."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import rasterio.warp
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling

from agriuq.errors import UserError, abbreviate, match_name, printable, suggest
from agriuq.field.plots.dates import date_in_name
from agriuq.field.plots.flights import Flight, find_rasters
from agriuq.geo.band_roles import find_infrared, find_red
from agriuq.geo.bands import RGB, band_colour
from agriuq.geo.grid import apply_affine, reproject, window_box, window_transform
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

MAX_MEAN_BANDS = 64
_INFRARED, _RED_EDGE = "near infrared", "red edge"
_READ_SIDE = 1024
_ANY_CRS = CRS.from_epsg(3857)
"""The CRS that GDAL is told of where neither raster has one."""


def _normalised_difference(first: Floats, second: Floats) -> Floats:
    return (first - second) / (first + second)


INDICES: dict[str, tuple[Sequence[str], Callable[..., Floats]]] = {
    "exg": (RGB, lambda r, g, b: (2 * g - r - b) / (r + g + b)),
    "exgr": (RGB, lambda r, g, b: (3 * g - 2.4 * r - b) / (r + g + b)),
    "gli": (RGB, lambda r, g, b: _normalised_difference(2 * g, r + b)),
    "vari": (RGB, lambda r, g, b: (g - r) / (g + r - b)),
    "ngrdi": (("green", "red"), _normalised_difference),
    "ndvi": ((_INFRARED, "red"), _normalised_difference),
    "gndvi": ((_INFRARED, "green"), _normalised_difference),
    "ndre": ((_INFRARED, _RED_EDGE), _normalised_difference),
}
"""Each vegetation index's bands, and its formula on them."""


class PixelValues(Protocol):
    """Some named values for each pixel of an orthomosaic."""

    @property
    def names(self) -> Sequence[str]:
        """The values' names, as the columns carry them."""

    def read(self, window: Window) -> Floats:
        """Return a window's values `(names, height, width)`, which are not finite on nodata."""


@dataclass(frozen=True)
class IndexValues:
    """Vegetation indices from the orthomosaic's own bands."""

    names: Sequence[str]
    mosaic: RasterSource
    roles: Sequence[str]
    """What each of the orthomosaic's selected bands is."""

    @classmethod
    def of(
        cls, asked: Sequence[str], mosaic: RasterSource, rgb: Sequence[int] | None
    ) -> "IndexValues":
        """Select the bands that the indices need. `rgb` holds the user's numbers for those."""
        names = list(dict.fromkeys(map(_index_name, asked)))
        bands = _find_roles(mosaic, rgb)
        for name in names:
            if missing := [role for role in INDICES[name][0] if role not in bands]:
                possible = [key for key, (roles, _) in INDICES.items() if set(roles) <= set(bands)]
                raise UserError(
                    f"--index {name} needs {abbreviate(missing)}, and no band of {mosaic.path} is "
                    "known to be that. Describe its bands in the file, or give the index as a "
                    f"raster with --mean. Its bands allow: {', '.join(possible) or 'none'}."
                )
        roles = list(dict.fromkeys(role for name in names for role in INDICES[name][0]))
        mosaic.use([bands[role] for role in roles])
        return cls(names, mosaic, roles)

    @property
    def note(self) -> str:
        """A sentence that says which bands were taken for which."""
        pairs = zip(self.mosaic.bands, self.roles, strict=True)
        taken = ", ".join(f"band {band + 1} as {role}" for band, role in pairs)
        return f"--index takes {taken}. Check that against your camera."

    def read(self, window: Window) -> Floats:
        """Return a window's indices `(names, height, width)`."""
        bands = dict(zip(self.roles, _read_scaled(self.mosaic, window), strict=True))
        with np.errstate(all="ignore"):
            formulas = (INDICES[name] for name in self.names)
            return np.array([formula(*map(bands.get, roles)) for roles, formula in formulas])


@dataclass(frozen=True)
class RasterValues:
    """The bands of another raster, on any grid, at the orthomosaic's pixels."""

    names: Sequence[str]
    raster: RasterSource
    mosaic: RasterSource

    @classmethod
    def of(cls, name: str, raster: RasterSource, mosaic: RasterSource) -> "RasterValues":
        """Name the raster's bands, and raise `UserError` unless it lies on the orthomosaic."""
        if len(raster.bands) > MAX_MEAN_BANDS:
            raise UserError(
                f"--mean {raster.path} has {len(raster.bands)} bands, and the limit is "
                f"{MAX_MEAN_BANDS}. Export those that you need."
            )
        described = [re.sub(r"\W+", "_", raster.descriptions[b]).strip("_") for b in raster.bands]
        if not all(described) or len(set(described)) < len(described):
            described = [f"b{band + 1}" for band in raster.bands]
        names = [f"{name}_{band}" for band in described] if len(described) > 1 else [name]
        values = cls(names, raster, mosaic)
        same_kind = bool(raster.dataset.crs) == bool(mosaic.dataset.crs)
        if not (same_kind and values._source_window(mosaic.whole)):
            raise UserError(
                f"--mean {raster.path} ({raster.dataset.crs or 'no CRS'}) does not lie on "
                f"{mosaic.path} ({mosaic.dataset.crs or 'no CRS'}). Check its georeference."
            )
        return values

    def read(self, window: Window) -> Floats:
        """Return the value under each pixel's centre or, of a finer raster, the mean over it."""
        values = np.full((len(self.names), *window.shape), np.nan, np.float32)
        source = self._source_window(window)
        if source is None:
            return values
        if source.area > 4 * _READ_SIDE**2 and window.area > 1:
            height, width = (math.ceil(length / 2) for length in window.shape)
            for part in window.split(height, width):
                values[:, *part.within(window)] = self.read(part)
            return values
        is_finer = self._footprint(window).area > 1.5 * window.area
        rasterio.warp.reproject(
            _read_scaled(self.raster, source),
            values,
            src_transform=_georeference(self.raster, source),
            src_crs=self.raster.dataset.crs or _ANY_CRS,
            dst_transform=_georeference(self.mosaic, window),
            dst_crs=self.mosaic.dataset.crs or _ANY_CRS,
            src_nodata=np.nan,
            dst_nodata=np.nan,
            resampling=Resampling.average if is_finer else Resampling.nearest,
        )
        return values

    def _footprint(self, window: Window) -> shapely.Geometry:
        """Return a window of the orthomosaic in the raster's pixel coordinates."""
        own, other = self.mosaic.dataset, self.raster.dataset
        on_ground = apply_affine(own.transform, np.array([window_box(window)]))
        return apply_affine(~other.transform, reproject(on_ground, own.crs, other.crs))[0]

    def _source_window(self, window: Window) -> Window | None:
        """Return the raster's pixels that a window of the orthomosaic lies on, if there are any."""
        footprint = self._footprint(window)
        if not footprint.intersects(window_box(self.raster.whole)):
            return None
        left, top, right, bottom = map(math.floor, footprint.bounds)
        return Window(top - 1, left - 1, bottom + 2, right + 2).intersection(self.raster.whole)


@contextmanager
def open_values(
    flight: Flight, rasters: Sequence[Path], indices: Sequence[str]
) -> Iterator[list[PixelValues]]:
    """Open what `--mean` and `--index` name for one flight.

    A folder stands for the raster in it that has the flight's date.
    """
    orthomosaic = flight.orthomosaic
    mapper, values = orthomosaic.map_cache.mapper, list[PixelValues]()
    with ExitStack() as stack:
        mosaic = stack.enter_context(open_raster(orthomosaic.path, mapper.nodata))
        if indices:
            rgb = mapper.bands if orthomosaic.predictor.input_spec.is_rgb else None
            own = IndexValues.of(indices, mosaic, rgb)
            if not mosaic.is_plain or _INFRARED in own.roles:
                orthomosaic.note(own.note)
            values.append(own)
        for path in rasters:
            if file := _of_same_date(path, flight) if path.is_dir() else path:
                name = printable(path.resolve().name if path.is_dir() else path.stem)
                values.append(RasterValues.of(name, stack.enter_context(open_raster(file)), mosaic))
        names = Counter(name for each in values for name in each.names)
        if twice := [name for name, count in names.items() if count > 1]:
            raise UserError(
                f"Two of --mean and --index would give columns named {twice[0]}. Rename a raster."
            )
        yield values


def _of_same_date(folder: Path, flight: Flight) -> Path | None:
    """Return a folder's raster with the flight's date, or None after a note that it has none."""
    files = [f for f in find_rasters(folder) if flight.day and date_in_name(f.stem) == flight.day]
    if len(files) > 1:
        raise UserError(
            f"--mean {folder} has {abbreviate(file.name for file in files)} of {flight.label}. "
            "Keep each kind of raster in a folder of its own."
        )
    if not files:
        flight.orthomosaic.note(
            f"No raster in {folder} has the date {flight.label} in its name, so that flight has "
            "no mean of it."
        )
    return files[0] if files else None


def _index_name(word: str) -> str:
    name = match_name(word, INDICES)
    if not name:
        raise UserError(f"--index {word} is unknown. {suggest(word, INDICES)}")
    return name


def _find_roles(mosaic: RasterSource, rgb: Sequence[int] | None) -> dict[str, int]:
    """Return the index of each band whose role is known, by its description or else its place."""
    roles = {}
    for band, description in enumerate(mosaic.descriptions):
        if "edge" in description:
            roles[_RED_EDGE] = band
        elif band_colour(description) in RGB:
            roles[band_colour(description)] = band
    infrared = find_infrared(mosaic)
    if infrared is not None:
        roles[_INFRARED] = infrared
    if rgb or not any(map(band_colour, mosaic.descriptions)):
        try:
            mosaic.use_colours(rgb)
            roles |= dict(zip(RGB, mosaic.bands, strict=True))
        except UserError:  # It is a stack whose bands have no names.
            if infrared is not None:
                roles["red"] = find_red(mosaic, infrared)
    return roles


def _read_scaled(raster: RasterSource, window: Window) -> Floats:
    """Return the selected bands `(bands, height, width)` in true units, with NaN on nodata."""
    pixels, valid = raster.read(window)
    values = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    for own, band in zip(values, raster.bands, strict=True):
        own *= raster.dataset.scales[band]
        own += raster.dataset.offsets[band]
    values[:, ~valid] = np.nan
    return values


def _georeference(raster: RasterSource, window: Window) -> Affine:
    return raster.dataset.transform @ window_transform(window)
