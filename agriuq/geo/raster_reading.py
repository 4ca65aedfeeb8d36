"""Windowed reading of GeoTIFFs and other GDAL rasters, such as orthomosaics."""

import math
import threading
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from agriuq.config.schema import MAX_BANDS
from agriuq.errors import UserError, abbreviate, first_line
from agriuq.geo.bands import described_colours, find_alpha, find_colours, find_white
from agriuq.geo.borders import KEEP_BORDER, Border, could_be_brightness, find_borders, holds_nodata
from agriuq.geo.grid import adopt_prj, is_local, metres_per_unit
from agriuq.geo.source import SAMPLE_SIDE, ImageSource, Pixels, Valid
from agriuq.geo.windows import Window

MAX_SIDE, MAX_GIGAPIXELS = 1_000_000, 100
"""The largest raster that is opened: its pixels a side, and in all."""
_CACHE_BYTES = 64 * 2**20
_EARTH_CENTRED_METRES = "EPSG:4978"
_warning_filters_lock = threading.Lock()
_last_sample: dict[object, tuple[Pixels, Valid | bool]] = {}
_known_borders: dict[object, list[Border]] = {}
_MOST_KNOWN_BORDERS = 64


class RasterSource(ImageSource):
    """An image source that reads a raster through GDAL, window by window.

    It reads every band but alpha, until `use` or `use_colours` selects others. Pixels that hold
    `nodata` in all bands are empty, besides those that the file marks. So is the flat border of an
    orthomosaic, unless `nodata` is `KEEP_BORDER`.
    """

    def __init__(self, path: Path, dataset: Any, nodata: float | None = None) -> None:
        if max(dataset.shape) > MAX_SIDE or math.prod(dataset.shape) > MAX_GIGAPIXELS * 1e9:
            raise UserError(
                f"{path} claims {dataset.width:,} × {dataset.height:,} pixels, and the limit is "
                f"{MAX_SIDE:,} a side and {MAX_GIGAPIXELS} gigapixels. If that is its true size, "
                "cut it into parts. Otherwise export it again."
            )
        prj = adopt_prj(path, dataset)
        super().__init__(
            height=dataset.height,
            width=dataset.width,
            files=[*map(Path, dataset.files), *prj],
            georeference=georeference(dataset),
            ground_resolution=_ground_resolution(dataset),
        )
        self.path = path
        self.dataset = dataset
        self._read_lock = threading.Lock()
        self.given_nodata = nodata
        self._file_nodata: Sequence[float | None] = dataset.nodatavals
        if not 0 < dataset.count <= MAX_BANDS or "complex" in dataset.dtypes[0]:
            dtypes = abbreviate(set(dataset.dtypes)) or "nothing"
            raise UserError(
                f"{path} has {dataset.count} bands of {dtypes}. "
                f"Export it with 1 to {MAX_BANDS} bands of real numbers."
            )
        self.dtype: str = dataset.dtypes[0]
        self.tags = [tag.name for tag in dataset.colorinterp]
        self.descriptions = [(text or "").strip().lower() for text in dataset.descriptions]

    @cached_property
    def alpha(self) -> int | None:
        """The index of the alpha band, or None if there is none."""
        return None if len(self.tags) in (1, 3) else find_alpha(self._sample[0], self.tags)

    @cached_property
    def bands(self) -> list[int]:
        """The indices of the bands that `read` returns, counted from 0."""
        return self._data_bands

    @property
    def is_plain(self) -> bool:
        """Whether the raster is 8-bit RGB, with or without a fourth band."""
        return self.dtype == "uint8" and self.dataset.count in (3, 4)

    def use(self, bands: Sequence[int]) -> None:
        """Select the bands to read, counted from 0. A selected band no longer serves as alpha."""
        if max(bands) >= len(self.tags):
            raise UserError(
                f"{self.path} has {len(self.tags)} bands, so no band {max(bands) + 1}. "
                "Mend --bands or data.bands."
            )
        self.bands = list(bands)
        if self.alpha in bands:
            self.alpha = None

    def use_colours(self, asked: Sequence[int] | None, by_description: bool = True) -> None:
        """Select red, green and blue, and find the white level, for a model of 8-bit photos.

        `asked` holds the user's band numbers, counted from 1 as in a GIS. Without
        `by_description`, the descriptions of an 8-bit RGB file only draw a warning.
        """
        described = described_colours(self.descriptions)
        if asked:
            self.use([band - 1 for band in asked])
        elif described and (by_description or not self.is_plain):
            self.use(described)
        else:
            self.use(find_colours(self.path, self.tags, self.alpha, self.dtype == "uint8"))
            descriptions = [self.descriptions[band] for band in self.bands]
            if described not in (None, self.bands):
                self.warnings.append(
                    f"The bands are described as {abbreviate(descriptions)}, but were read as red, "
                    "green and blue. Give an RGB export, or --bands."
                )
            elif self.alpha is None and len(self.tags) == 4:
                self.warnings.append(
                    "The fourth band does not look like alpha and was left out. If the first "
                    "three are not red, green and blue, give --bands."
                )
        if self.dtype != "uint8":
            self.white = find_white(self.values())
            self.warnings.append(
                f"The bands hold {self.dtype}, but the model learnt from other values. "
                f"{self.white:g} was taken as white; check the preview."
            )

    def values(self) -> Pixels:
        """Return a sample `(pixels, bands)` of the valid pixels, in the selected bands."""
        pixels, valid = self.sample()
        return pixels[valid]

    def border_warning(self) -> str | None:
        """Return a warning if a flat area at the rim may be a border, or part of the picture.

        That is so without a georeference, as for a leaf on black, and in one or two bands, as for
        the ground in a height model.
        """
        doubtful = [] if self._is_orthomosaic or self.given_nodata is not None else self._borders
        for border in doubtful:
            if border.share:
                return (
                    f"{border}, which may be a border that was not flown. Give --nodata "
                    f"{border.value:.9g} to leave it out, or --nodata {KEEP_BORDER} if it is field."
                )
        return None

    @property
    def borders(self) -> list[Border]:
        """The flat borders that are read as nodata."""
        return self._borders if self._is_orthomosaic and self.given_nodata != KEEP_BORDER else []

    @property
    def _is_orthomosaic(self) -> bool:
        return bool(self.georeference) and len(self._data_bands) >= 3

    @property
    def _data_bands(self) -> list[int]:
        return [index for index in range(len(self.tags)) if index != self.alpha]

    @property
    def _border_bands(self) -> list[int]:
        """The bands in which a border is flat. One that is not in use may be filled otherwise."""
        return sorted(self.bands) if len(self.bands) >= 3 else self._data_bands

    @property
    def _borders(self) -> list[Border]:
        """The flat areas along the rim, which are cached for several files."""
        key = self._state, *self._border_bands, self.given_nodata
        borders = _known_borders.get(key)
        if borders is None:
            data, mask = self._sample
            visible, unmarked = self._visible(data, mask), self._unmarked(data)
            found = find_borders(data[self._border_bands], visible, unmarked, self.whole.shape)
            # A nodata value marks its border, but for the noise that JPEG leaves in it.
            marks = *self._file_nodata, self.given_nodata
            borders = [border for border in found if border.tolerance or border.value not in marks]
            if len(_known_borders) >= _MOST_KNOWN_BORDERS:
                _known_borders.clear()
            _known_borders[key] = borders
        return borders

    @cached_property
    def _state(self) -> tuple[object, ...]:
        """What changes whenever the raster's files do."""
        stats = [file.stat() for file in (self.path, *self.files) if file.exists()]
        states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        return self.path.absolute(), self.dataset.shape, *states

    @cached_property
    def _sample(self) -> tuple[Pixels, Valid | bool]:
        """A downsampled copy `(bands, height, width)` of the whole raster, and its mask.

        The last file's sample is cached, because making one can take a pass over the file, and the
        file is reopened for each block.
        """
        sample = _last_sample.get(self._state)
        if sample is None:
            side = SAMPLE_SIDE // math.ceil((len(self.tags) / 8) ** 0.5)
            sample = self._read(out_shape=(min(self.height, side), min(self.width, side)))
            _last_sample.clear()
            _last_sample[self._state] = sample
        return sample

    def read(self, window: Window) -> tuple[Pixels, Valid]:
        """Return a window's pixels `(height, width, bands)` and its valid-data mask."""
        data, mask = self._read(window=((window.top, window.bottom), (window.left, window.right)))
        return np.moveaxis(data[self.bands], 0, -1), self._valid(data, mask, window)

    def read_reduced(self, window: Window, shape: tuple[int, int]) -> tuple[Pixels, Valid]:
        """Return a window as `read` does, but at a smaller shape, from any overviews."""
        spans = (window.top, window.bottom), (window.left, window.right)
        data, mask = self._read(window=spans, out_shape=shape)
        return np.moveaxis(data[self.bands], 0, -1), self._valid(data, mask, window)

    def sample(self) -> tuple[Pixels, Valid]:
        """Return the whole raster as `read` does, squeezed to about a thousand pixels a side."""
        data, mask = self._sample
        return np.moveaxis(data[self.bands], 0, -1), self._valid(data, mask, self.whole)

    def close(self) -> None:
        """Close the file, after any read that another thread has begun."""
        with self._read_lock:
            self.dataset.close()

    def _read(self, **where: Any) -> tuple[Pixels, Valid | bool]:
        """Return all bands `(bands, height, width)`, and the file's mask or True if it has none."""
        # GDAL's own mask is used only where it is a true mask: it misreads alpha and NaN.
        try:
            with self._read_lock, gdal_settings():
                has_mask = self.dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
                data = self.dataset.read(**where)
                mask = self.dataset.read_masks(1, **where) > 0 if has_mask else True
                return data, mask
        except (RasterioError, ValueError) as error:
            raise unreadable(self.path, error) from error

    def _valid(self, data: Pixels, mask: Valid | bool, window: Window) -> Valid:
        """Return which pixels of a window are visible, and neither nodata nor in a border."""
        valid = self._visible(data, mask) & self._unmarked(data)
        for border in self.borders:
            valid &= ~border.covers(data[self._border_bands], window, self.whole.shape)
        return valid

    def _visible(self, data: Pixels, mask: Valid | bool) -> Valid:
        """Return which pixels are finite, unmasked and not transparent."""
        visible = np.full(data.shape[1:], mask)
        if data.dtype.kind == "f":
            visible &= np.isfinite(data[self.bands]).all(0)
        if self.alpha is not None:
            visible &= data[self.alpha] > 0
        return visible

    def _unmarked(self, data: Pixels) -> Valid:
        """Return which pixels no nodata value marks."""
        marked = np.zeros(data.shape[1:], bool)
        for values, one_band_decides in self._nodata_rules:
            held = holds_nodata(data, values)
            marked |= held[self.bands].any(0) if one_band_decides else held[self._data_bands].all(0)
        return ~marked

    @cached_property
    def _nodata_rules(self) -> list[tuple[Sequence[float | None], bool]]:
        """Each set of the bands' nodata values, and whether one band at its value empties a pixel.

        The bands of a multispectral stack end at different places, so there one band decides. In a
        colour picture, a dark or saturated pixel can hold 0 or 255 in one band, so all must agree.
        """
        rules: list[tuple[Sequence[float | None], bool]] = []
        marks = {value for value in self._file_nodata if value is not None}
        if marks:
            is_stack = self.dtype != "uint8" and len(self.tags) - (self.alpha is not None) != 3
            rules.append((self._file_nodata, is_stack or any(map(self._is_no_brightness, marks))))
        given = self.given_nodata
        if given is not None:
            rules.append(([given] * len(self.tags), self._is_no_brightness(given)))
        return rules

    def _is_no_brightness(self, value: float) -> bool:
        return self.dtype != "uint8" and not could_be_brightness(value, self._sample[0])


def forget_sample() -> None:
    """Drop the cached sample and borders of rasters, whose sources may have changed since."""
    _last_sample.clear()
    _known_borders.clear()


def open_gdal(path: Path, mode: str = "r", **profile: Any) -> Any:
    """Call `rasterio.open`, without its warning of a missing georeference, which no photo has."""
    ignoring = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with _warning_filters_lock, ignoring:
        return rasterio.open(path, mode, **profile)


def gdal_settings() -> Any:
    """Return a context with agriuq's GDAL options, which hold in the thread that enters it."""
    return rasterio.Env(
        GDAL_CACHEMAX=_CACHE_BYTES,  # Or it grows to 5% of the machine's memory.
        GDAL_PNG_WHOLE_IMAGE_OPTIM=False,  # That path reads a truncated file without an error.
    )


def unreadable(path: Path, error: Exception) -> UserError:
    """Return the `UserError` for a raster that GDAL failed to read."""
    cause = first_line(error.__cause__ or error)
    return UserError(f"{path} cannot be read as a raster ({cause}). Copy or export it again.")


def georeference(dataset: Any) -> dict[str, Any]:
    """Return a dataset's georeference as rasterio's keywords, or an empty dictionary.

    It is a CRS with a transform, a CRS with ground control points (GCPs), or RPCs.
    """
    points, points_crs = dataset.gcps
    if dataset.crs or not dataset.transform.is_identity:
        return {"crs": dataset.crs, "transform": dataset.transform}
    if points:
        return {"crs": points_crs, "gcps": points}
    return {"rpcs": dataset.rpcs} if dataset.rpcs else {}


def _ground_resolution(dataset: Any) -> float | None:
    """Return the ground sampling distance (GSD) in metres, or None if it is unknown.

    It is measured on the globe at the raster's centre, so that it is also true for a CRS in degrees
    and for Web Mercator. A local CRS is taken at its word.
    """
    if is_local(dataset.crs) and not dataset.transform.is_identity:
        unit = metres_per_unit(dataset.crs) or 0
        return unit * abs(dataset.transform.determinant) ** 0.5 or None
    if not (dataset.crs and (dataset.crs.is_projected or dataset.crs.is_geographic)):
        return None
    row, column = dataset.height // 2, dataset.width // 2
    xs, ys = dataset.xy([row, row + 1, row], [column, column, column + 1])
    try:
        moved = rasterio.warp.transform(dataset.crs, _EARTH_CENTRED_METRES, xs, ys, [0, 0, 0])
    except CPLE_BaseError:  # The coordinates lie outside their CRS.
        return None
    here, below, beside = np.transpose(moved)
    metres = float(np.linalg.norm(np.cross(below - here, beside - here)) ** 0.5)
    return metres if 0 < metres < np.inf else None
