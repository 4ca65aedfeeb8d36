"""The values that `--mean` and `--index` average over each class: another raster's, or an index."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio.warp
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling

from agriuq.errors import UserError, match_name, suggest
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.flight_rasters import FlightRaster, raster_of_flight
from agriuq.field.plots.flights import Season
from agriuq.field.plots.unmarked_nodata import LEAST_GAP, Markers, find_doubtful_fill
from agriuq.geo.band_roles import NAME_THE_BANDS, BandRoles
from agriuq.geo.bands import NIR, ROLES
from agriuq.geo.borders import KEEP_BORDER
from agriuq.geo.grid import (
    apply_affine,
    crs_name,
    is_local,
    metres_per_unit,
    reproject,
    window_box,
    window_transform,
)
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.source import Valid
from agriuq.geo.vegetation import INDICES
from agriuq.geo.windows import Window
from agriuq.shell import command_line
from agriuq.uncertainty import Floats

MAX_MEAN_BANDS = 64
_READ_SIDE = 1024
_ANY_CRS = CRS.from_epsg(3857)
"""The CRS that GDAL is told of where the rasters have none, or a local one."""


class ScaledBands:
    """A raster's selected bands in their true units, without any value that stands for no data."""

    def __init__(self, source: RasterSource, nodata: float | None = None) -> None:
        """Find each band's undeclared nodata values, among which may be the user's `nodata`."""
        self.source = source
        self.markers = [Markers.find(band, nodata) for band in source.values().T]

    def read(self, window: Window) -> Floats:
        """Return a window's bands `(bands, height, width)`, with NaN on nodata."""
        pixels, valid = self.source.read(window)
        with np.errstate(over="ignore"):  # The lowest float64 is a usual nodata value.
            values = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
        for own, band, markers in zip(values, self.source.bands, self.markers, strict=True):
            own[~valid | markers.held(own)] = np.nan
            own *= self.source.dataset.scales[band]
            own += self.source.dataset.offsets[band]
        return values


class IndexValues:
    """Vegetation indices from the orthomosaic's own bands, whose `roles` say what each band is."""

    def __init__(self, asked: Sequence[str], known: BandRoles) -> None:
        """Select the bands that the indices need, and raise `UserError` unless each is known."""
        self.names, mosaic = list(dict.fromkeys(map(_index_name, asked))), known.raster
        bands: dict[str, int] = {}
        for name in self.names:
            for role in INDICES[name].roles:
                band = known.find(role)
                if band is None:
                    raise UserError(
                        f"--index {name} needs {ROLES[role].title}, and no band of {mosaic.path} "
                        f"is known to be that. {NAME_THE_BANDS} Or give the index as a raster "
                        "with --mean."
                    )
                bands[role] = band
        mosaic.use(list(bands.values()))
        self.mosaic, self.roles = ScaledBands(mosaic), list(bands)

    @property
    def note(self) -> str:
        """A sentence that says which bands were taken for which."""
        pairs = zip(self.mosaic.source.bands, self.roles, strict=True)
        taken = ", ".join(f"band {band + 1} as {ROLES[role].title}" for band, role in pairs)
        return f"--index takes {taken}. If those are others, give --band-names."

    def read(self, window: Window) -> Floats:
        """Return a window's indices `(names, height, width)`."""
        bands = dict(zip(self.roles, self.mosaic.read(window), strict=True))
        with np.errstate(all="ignore"):
            indices = (INDICES[name] for name in self.names)
            return np.array([index.formula(*map(bands.get, index.roles)) for index in indices])


class RasterValues:
    """The bands of another raster, on any grid, at the orthomosaic's pixels."""

    fill_gap: float = LEAST_GAP
    """How far from all other values a value such as 0 must lie, to be suspected as a fill."""

    def __init__(
        self, given: FlightRaster, raster: RasterSource, mosaic: RasterSource, nodata: float | None
    ) -> None:
        """Name the raster's bands, and raise `UserError` unless it lies on the orthomosaic.

        `nodata` is the orthomosaic's. It marks this raster too, unless it is a true value there.
        """
        self.given, name = given, given.name
        if len(raster.bands) > MAX_MEAN_BANDS:
            raise UserError(
                f"{given} has {len(raster.bands)} bands, and the limit is "
                f"{MAX_MEAN_BANDS}. Export those that you need."
            )
        described = [re.sub(r"\W+", "_", raster.descriptions[b]).strip("_") for b in raster.bands]
        if not all(described) or len(set(described)) < len(described):
            described = [f"b{band + 1}" for band in raster.bands]
        self.names = [f"{name}_{band}" for band in described] if len(described) > 1 else [name]
        self.raster, self.mosaic, self.bands = raster, mosaic, ScaledBands(raster, nodata)
        same_kind = bool(raster.dataset.crs) == bool(mosaic.dataset.crs)
        if not (same_kind and self._source_window(mosaic.whole)):
            raise UserError(
                f"{given} ({crs_name(raster.dataset.crs)}) does not lie on "
                f"{mosaic.path} ({crs_name(mosaic.dataset.crs)}). Check its georeference."
            )
        if nodata != KEEP_BORDER:
            self._leave_out_fill(nodata)

    def _leave_out_fill(self, nodata: float | None) -> None:
        """Leave out a fill such as 0 if it is the user's `nodata`, and otherwise ask about it."""
        pixels, valid = self.raster.sample()
        is_settled = self.raster.dataset.nodata is not None
        for index, band in enumerate(np.moveaxis(pixels, 2, 0)):
            own = self.bands.markers[index]
            fill = find_doubtful_fill(band, valid & ~own.held(band), self.fill_gap)
            if fill and fill[0] == nodata:
                self.bands.markers[index] = replace(own, values=(*own.values, fill[0]))
            elif fill and not is_settled and self._lies_on_field(fill[1]):
                value, path = f"{fill[0]:g}", self.raster.path
                declare = "rio", "edit-info", path, "--nodata"
                raise UserError(
                    f"{self.given} has an area that is filled with {value}, and does not say "
                    "whether that stands for no data. If it does, run:\n"
                    f"  {command_line(*declare, value)}\n"
                    f"If {value} is a true value, declare another as nodata in that way, or give "
                    f"--nodata {KEEP_BORDER}."
                )

    def _lies_on_field(self, area: Valid) -> bool:
        """Tell whether an area of the raster's sample lies on the orthomosaic's data."""
        field = self.mosaic.sample()[1]
        placed = np.zeros(field.shape, np.float32)
        self._warp(area.astype(np.float32), self.raster.whole, placed, self.mosaic.whole, "nearest")
        return bool((placed[field] > 0).any())

    def read(self, window: Window, coarser: str = "nearest") -> Floats:
        """Return the value under each pixel's centre or, of a finer raster, the mean over it.

        `coarser` names the resampling of a raster that is not finer.
        """
        values = np.full((len(self.names), *window.shape), np.nan, np.float32)
        source = self._source_window(window)
        if source is None:
            return values
        if source.area > 4 * _READ_SIDE**2 and window.area > 1:
            height, width = (math.ceil(length / 2) for length in window.shape)
            for part in window.split(height, width):
                values[:, *part.within(window)] = self.read(part, coarser)
            return values
        is_finer = self._footprint(window).area > 1.5 * window.area
        method = "average" if is_finer else coarser
        self._warp(self.bands.read(source), source, values, window, method)
        return values

    def _warp(self, pixels: Floats, source: Window, out: Floats, window: Window, how: str) -> None:
        """Resample `pixels`, which span a window of the raster, to one of the orthomosaic."""
        source_crs, source_transform = _georeference(
            self.raster, self.raster.dataset.transform, source, pixels
        )
        crs, transform = _georeference(self.mosaic, self.given.mosaic_transform, window, out)
        rasterio.warp.reproject(
            pixels,
            out,
            src_transform=source_transform,
            src_crs=source_crs,
            dst_transform=transform,
            dst_crs=crs,
            src_nodata=np.nan,
            dst_nodata=np.nan,
            resampling=Resampling[how],
        )

    def _footprint(self, window: Window) -> shapely.Geometry:
        """Return a window of the orthomosaic in the raster's pixel coordinates."""
        own, other = self.mosaic.dataset, self.raster.dataset
        on_ground = apply_affine(self.given.mosaic_transform, np.array([window_box(window)]))
        return apply_affine(~other.transform, reproject(on_ground, own.crs, other.crs))[0]

    def _source_window(self, window: Window) -> Window | None:
        """Return the raster's pixels that a window of the orthomosaic lies on, if there are any."""
        footprint = self._footprint(window)
        if not footprint.intersects(window_box(self.raster.whole)):
            return None
        left, top, right, bottom = map(math.floor, footprint.bounds)
        return Window(top - 1, left - 1, bottom + 2, right + 2).intersection(self.raster.whole)


PixelValues = IndexValues | RasterValues
"""Named values for each pixel, read as `(names, height, width)`, and not finite on nodata."""


@contextmanager
def open_values(
    orthomosaic: Orthomosaic,
    season: Season,
    rasters: Sequence[Path],
    indices: Sequence[str],
    band_names: Sequence[str] | None,
) -> Iterator[list[PixelValues]]:
    """Open what `--mean` and `--index` name for one flight of a season."""
    mapper, values = orthomosaic.mapper, list[PixelValues]()
    with ExitStack() as stack:
        mosaic = stack.enter_context(open_raster(orthomosaic.path, mapper.nodata))
        roles = BandRoles.of(mosaic, band_names)
        if indices:
            if not band_names:
                roles = roles.as_in_run(orthomosaic.predictor.input_spec, mapper.bands)
            own = IndexValues(indices, roles.completed())
            if not band_names and (not mosaic.is_plain or NIR in own.roles):
                orthomosaic.note(own.note)
            values.append(own)
        for path in rasters:
            given = raster_of_flight("--mean", path, orthomosaic, season, season.is_folder)
            if given:
                raster = stack.enter_context(given.open(mapper.nodata))
                values.append(RasterValues(given, raster, mosaic, mapper.nodata))
        names = Counter(name for each in values for name in each.names)
        if twice := [name for name, count in names.items() if count > 1]:
            raise UserError(
                f"Two of --mean and --index would give columns named {twice[0]}. Rename a raster."
            )
        yield values


def _index_name(word: str) -> str:
    name = match_name(word, INDICES)
    if not name:
        raise UserError(f"--index {word} is unknown. {suggest(word, INDICES)}")
    return name


def _georeference(
    raster: RasterSource, whole: Affine, window: Window, pixels: Floats
) -> tuple[CRS, Affine]:
    """Return the CRS and the transform of `pixels` `(..., height, width)` that span a window.

    `whole` is the transform of the whole raster. GDAL cannot warp between local CRSs, so their
    coordinates are given as metres in another.
    """
    crs = raster.dataset.crs
    rows, columns = np.divide(window.shape, pixels.shape[-2:])
    transform = whole @ window_transform(window) @ Affine.scale(columns, rows)
    if is_local(crs):
        return _ANY_CRS, Affine.scale(metres_per_unit(crs) or 1) @ transform
    return crs or _ANY_CRS, transform
