"""GeoTIFFs and whatever else GDAL reads, window by window."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from agriuq.errors import UserError, first_line
from agriuq.rasters.bands import find_alpha, find_colours, find_white
from agriuq.rasters.source import Pixels, Source, Valid
from agriuq.rasters.tiling import Window

_SAMPLE_SIDE = 1024
_EARTH_CENTRED_METRES = "EPSG:4978"


class Mosaic(Source):
    def __init__(self, path: Path, dataset: Any, bands: Sequence[int] | None = None) -> None:
        super().__init__(
            height=dataset.height,
            width=dataset.width,
            georeference=georeference(dataset),
            ground_resolution=_ground_resolution(dataset),
        )
        self.path, self.dataset = path, dataset
        tags = [tag.name for tag in dataset.colorinterp]
        eight_bit = dataset.dtypes[0] == "uint8"
        self.alpha: int | None = None
        if eight_bit and dataset.count <= 3:
            self.colours = find_colours(path, tags, None, eight_bit, bands)
            return
        shape = min(self.height, _SAMPLE_SIDE), min(self.width, _SAMPLE_SIDE)
        sample, mask = self._read(out_shape=shape)
        self.alpha = find_alpha(sample, tags)
        self.colours = find_colours(path, tags, self.alpha, eight_bit, bands)
        if self.alpha in self.colours:
            self.alpha = None
        elif self.alpha is None and dataset.count == 4 and not bands:
            self.warnings.append(
                "The fourth band does not look like alpha and was left out. If the first three "
                "are not red, green and blue, give --bands."
            )
        if not eight_bit:
            self.white = find_white(sample[self.colours][:, self._valid(sample, mask)])
            self.warnings.append(
                f"The bands hold {dataset.dtypes[0]}, but the model learnt from 8-bit photos. "
                f"{self.white:g} was taken as white; check the preview."
            )

    def read(self, window: Window) -> tuple[Pixels, Valid]:
        data, mask = self._read(window=((window.top, window.bottom), (window.left, window.right)))
        return np.moveaxis(data[self.colours], 0, -1), self._valid(data, mask)

    def _read(self, **where: Any) -> tuple[Pixels, Valid | bool]:
        # GDAL's own mask is used only where it is a true mask: it misreads alpha and NaN.
        masked = self.dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        try:
            return self.dataset.read(**where), not masked or self.dataset.read_masks(1, **where) > 0
        except RasterioError as error:
            raise unreadable(self.path, error) from error

    def _valid(self, data: Pixels, mask: Valid | bool) -> Valid:
        valid = np.asarray(np.isfinite(data[self.colours]).all(0) & mask)
        if self.alpha is not None:
            valid &= data[self.alpha] > 0
            data = np.delete(data, self.alpha, axis=0)
        if self.dataset.nodata is not None:
            valid &= (data != self.dataset.nodata).any(0)
        return valid


def unreadable(path: Path, error: Exception) -> UserError:
    cause = first_line(error.__cause__ or error)
    return UserError(f"{path} cannot be read as a raster ({cause}). Copy or export it again.")


def georeference(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    if dataset.crs or not dataset.transform.is_identity:
        return {"crs": dataset.crs, "transform": dataset.transform}
    if points:
        return {"crs": points_crs, "gcps": points}
    return {"rpcs": dataset.rpcs} if dataset.rpcs else {}


def _ground_resolution(dataset: Any) -> float | None:
    """Measured on the globe at the centre, so that it is true in degrees and in Web Mercator."""
    if not dataset.crs or not (dataset.crs.is_projected or dataset.crs.is_geographic):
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
