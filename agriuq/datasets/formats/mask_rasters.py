"""Masks from a GIS, read through rasterio, which knows their nodata value and their grid."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from agriuq.config.schema import Colour
from agriuq.datasets.base import require_size
from agriuq.errors import UserError
from agriuq.geo.grid import apply_affine, reproject
from agriuq.geo.images import PHOTO_SUFFIXES, open_raster
from agriuq.geo.raster_reading import unreadable

NO_VALUE = -1
"""The value of an empty pixel whose stored value no class could have."""
_VALUES = range(2**16)
_WORLD_FILES = (".pgw", ".pngw", ".wld", ".png.aux.xml")
_LARGEST_SHIFT = 0.75
"""How many pixels two grids may differ by. Programs disagree by half a pixel on a corner."""


@dataclass(frozen=True, eq=False)
class MaskRaster:
    """The content of a mask in a GIS format, such as a GeoTIFF."""

    pixels: NDArray[np.integer]
    """Values `(height, width)` as int32, or colours `(height, width, 3 or 4)` as uint8."""
    nodata: int | None = None
    """The file's nodata value, if a class could have it."""
    palette: dict[int, Colour] | None = None


def read_mask_raster(path: Path) -> MaskRaster | None:
    """Read a mask of any number type, or return None for a paint program's TIFF.

    Those may have fewer than 8 bits, or white as 0, and Pillow gives the greys that they show.
    """
    with open_raster(path) as raster:
        file, tags = raster.dataset, raster.tags
        require_size(path, *file.shape)
        is_packed = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)) < 8
        is_inverted = "MINISWHITE" in file.tags(ns="IMAGE_STRUCTURE")
        if file.nodata is None and (is_packed or is_inverted):
            return None
        has_colours = file.count in (3, 4) and raster.dtype in ("uint8", "uint16")
        if not has_colours and tags[1:] not in ([], ["alpha"]):
            raise UserError(
                f"{path} has {file.count} bands of {raster.dtype}, where a mask has one band of "
                "classes, or colours. Export it so."
            )
        nodata = int(file.nodata) if _is_class_value(file.nodata) else None
        try:
            if has_colours:
                bands = file.read([1, 2, 3, 4] if tags[3:] == ["alpha"] else [1, 2, 3])
                eight_bits = bands >> 8 if raster.dtype == "uint16" else bands
                return MaskRaster(np.dstack(eight_bits.astype(np.uint8)), nodata)
            values = _read_values(file, path, nodata)
        except RasterioError as error:
            raise unreadable(path, error) from error
        if tags[0] != "palette":
            return MaskRaster(values, nodata)
        # Nodata has no colour of its own, unless it is the 0 that may stand for the background.
        palette = {n: rgba[:3] for n, rgba in file.colormap(1).items() if n == 0 or n != nodata}
        return MaskRaster(values, nodata, palette)


def _is_class_value(value: float | None) -> bool:
    return value is not None and float(value).is_integer() and int(value) in _VALUES


def _read_values(file: Any, path: Path, kept_nodata: int | None) -> NDArray[np.int32]:
    """Return the first band `(height, width)`, with `NO_VALUE` in its empty pixels.

    Pixels that hold `kept_nodata` keep that value.
    """
    values = file.read(1)
    empty = ~np.isfinite(values)
    flags = file.mask_flag_enums[0]
    if flags == [MaskFlags.per_dataset] or (MaskFlags.nodata in flags and kept_nodata is None):
        empty |= file.read_masks(1) == 0
    values[empty] = 0
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise UserError(f"{path} holds fractions, not classes. Export it with whole numbers.")
    for extreme in (values.min(), values.max()):
        if not _is_class_value(extreme):
            raise UserError(
                f"{path} holds the value {extreme}, where a class is from 0 to {_VALUES[-1]}. If "
                "it means unlabelled, make it the file's nodata value, as gdal_edit -a_nodata does."
            )
    return np.where(empty, NO_VALUE, values.astype(np.int32))


def require_same_ground(mask: Path, image: Path) -> None:
    """Raise `UserError` if a mask and its image are both georeferenced, but on other ground."""
    has_world_file = any(mask.with_suffix(suffix).exists() for suffix in _WORLD_FILES)
    if mask.suffix.lower() in PHOTO_SUFFIXES and not has_world_file:
        return
    with open_raster(mask) as labels, open_raster(image) as photo:
        drawn, seen = labels.dataset, photo.dataset
        if drawn.transform.is_identity or seen.transform.is_identity:
            return
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
        on_ground = apply_affine(drawn.transform, shapely.points(corners * drawn.shape[::-1]))
        on_image = apply_affine(~seen.transform, reproject(on_ground, drawn.crs, seen.crs))
        expected = shapely.points(corners * seen.shape[::-1])
    # A corner that the image's CRS cannot hold is empty, and its distance is NaN.
    shift = np.nan_to_num(shapely.distance(on_image, expected), nan=np.inf, posinf=np.inf).max()
    if shift > _LARGEST_SHIFT:
        raise UserError(
            f"{mask} and {image} do not cover the same ground: their corners lie up to "
            f"{shift:.0f} pixels apart. Export the mask with the image's extent and CRS."
        )
