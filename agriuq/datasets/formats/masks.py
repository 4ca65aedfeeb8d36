"""Reading mask files, and converting their values or colours to class indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from agriuq.config.schema import IGNORE, Colour, DataConfig
from agriuq.datasets.base import Labels, require_size
from agriuq.errors import UserError, abbreviate
from agriuq.geo.grid import apply_affine, reproject
from agriuq.geo.images import PHOTO_SUFFIXES, open_raster
from agriuq.geo.photos import open_picture
from agriuq.geo.raster_reading import unreadable

Code = int | Colour
"""A mask value or colour that stands for a class."""
LabelLookup = Mapping[object, int]
"""The label of each value or colour."""
_ORIENTATION = ExifTags.Base.Orientation
NO_VALUE = -1
"""The value of an empty pixel whose stored value no class could have."""
_VALUES = range(2**16)
_WORLD_FILES = (".pgw", ".pngw", ".wld", ".png.aux.xml")
_LARGEST_SHIFT = 0.75
"""How many pixels two grids may differ by. Programs disagree by half a pixel on a corner."""


@dataclass(frozen=True, eq=False)
class Mask:
    """A decoded mask, as its distinct entries and each pixel's index into them.

    A config can name an entry by its value or by its colour, so both are kept.
    """

    entries: NDArray[np.integer]
    """Each pixel's index into `values` and `colours`, as `(height, width)`."""
    values: Sequence[int | None]
    """Each entry's grey value or palette index, or None for a true colour that is not grey."""
    colours: Sequence[Colour | None]
    """Each entry's colour, or None for a value above 255."""
    is_palette: bool = False
    nodata: int | None = None
    """The value that the file declares as nodata, if a class could have it."""

    def codes(self, by_colour: bool) -> list[Code]:
        """Return each entry's value or, with `by_colour`, its colour.

        An entry that lacks the one gives the other.
        """
        codes: list[Code] = []
        for value, colour in zip(self.values, self.colours, strict=True):
            if colour and (by_colour or value is None):
                codes.append(colour)
            else:
                codes.append(value or 0)
        return codes


def read_mask(path: Path, image: Path, config: DataConfig) -> Mask:
    """Decode a grey, palette or colour mask, and turn it to match its upright `image`.

    Empty pixels that no class could stand for, such as NaN or -9999, get the value `NO_VALUE`.
    """
    is_picture = path.suffix.lower() in PHOTO_SUFFIXES
    mask = None if is_picture else _read_raster(path, image, config)
    if mask:
        return mask
    with open_picture(path) as stored:
        return _decode(stored, image, config)


def _decode(stored: Image.Image, image: Path, config: DataConfig) -> Mask:
    """Return a picture's distinct values or colours, and where each is on the upright `image`.

    The picture is turned by its own EXIF orientation if it has one, and otherwise like the image.
    """
    exif = stored.getexif()
    if exif.get(_ORIENTATION, 1) == 1:
        exif[_ORIENTATION] = label_orientation(stored.size, image, config.mask_orientation)
    picture = ImageOps.exif_transpose(stored)
    if Image.getmodebase(picture.mode) == "RGB":
        rgba = np.asarray(picture.convert("RGBA"))
        # What is transparent shows no colour, whatever is stored beneath.
        packed = np.where(rgba[..., 3] > 0, rgba.view("<u4")[..., 0] & 0xFFFFFF, 0)
        distinct, entries = _distinct(packed)
        colours = [(int(x) & 255, int(x) >> 8 & 255, int(x) >> 16) for x in distinct]
        return Mask(entries, [_grey(colour) for colour in colours], colours)
    distinct, entries = _distinct(np.asarray(picture.split()[0]))
    values = [int(value) for value in distinct]
    if picture.mode in ("P", "PA"):
        rgb = (picture.getpalette() or []) + [0] * 768
        colours = [(rgb[3 * v], rgb[3 * v + 1], rgb[3 * v + 2]) for v in values]
        return Mask(entries, values, colours, is_palette=True)
    greys = [255 * value if picture.mode == "1" else value for value in values]
    return Mask(entries, values, [(g, g, g) if 0 <= g < 256 else None for g in greys])


def read_labels(path: Path, image: Path, known: LabelLookup, config: DataConfig) -> Labels:
    """Read a mask as class indices `(height, width)`, refusing codes that are not `known`.

    The file's nodata value is ignored, unless it is `known` as a class: a GIS often declares the
    background's 0 as nodata.
    """
    require_same_ground(path, image)
    mask = read_mask(path, image, config)
    empty = [NO_VALUE] if mask.nodata is None else [NO_VALUE, mask.nodata]
    known = {**dict.fromkeys(empty, IGNORE), **known}
    ignore = [code for code, label in known.items() if label == IGNORE]
    by_colour = any(isinstance(code, tuple) and code not in ignore for code in known)
    greys = [_grey(colour) if colour else None for colour in mask.colours]

    def look_up(*readings: Sequence[Code | None]) -> list[int | None]:
        """Return, for each entry, the label of its first reading that the config knows."""
        entries = zip(*readings, strict=True)
        return [next((known[code] for code in codes if code in known), None) for codes in entries]

    table = look_up(mask.values, mask.colours)
    by_grey = look_up(greys)
    if by_colour:
        # A palette's index says nothing about a class that is given by its colour.
        indices = [v if v in ignore or not mask.is_palette else None for v in mask.values]
        table = look_up(mask.colours, indices, greys)
    elif not mask.is_palette:
        table = look_up(mask.values, mask.colours, greys)  # A 1-bit mask's 1 is also 255.
    elif None not in by_grey and len(set(greys)) == len(greys):
        # PNG optimisers turn a grey mask into a palette of greys, in an order of their own.
        if IGNORE in by_grey and by_grey != table and None not in look_up(mask.values):
            raise UserError(
                f"{path} has the palette indices {abbreviate(mask.values)} for the greys "
                f"{abbreviate(greys)}, and either could be the labels. "
                "Save it as a grey image of the class values."
            )
        table = by_grey
    labelled_codes = zip(mask.codes(by_colour), table, strict=True)
    unknown = [code for code, label in labelled_codes if label is None]
    if unknown:
        kind = "colour" if isinstance(unknown[0], tuple) else "value"
        blurred = " So many come from JPEG or smooth resizing: export masks as PNG, unsmoothed."
        raise UserError(
            f"{path} holds the {kind} {abbreviate(unknown, 3)}, which no class has. "
            f"Add it to data.classes or data.ignore.{blurred if len(unknown) > 10 else ''}"
        )
    # Indexing is faster than `take`, which first widens every entry to 64 bits.
    labels: Labels = np.array(table, np.uint8)[mask.entries]
    return labels


def _grey(colour: Colour) -> int | None:
    """Return a colour's grey level, or None if it is not grey."""
    return colour[0] if len(set(colour)) == 1 else None


def _distinct(values: NDArray[np.generic]) -> tuple[NDArray[np.generic], NDArray[np.integer]]:
    """Return the distinct values, and each pixel's index into them.

    This equals `np.unique` with its inverse, but sorts only the first pixel of each run.
    """
    flat = values.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    distinct, inverse = np.unique(flat[starts], return_inverse=True)
    index_type = np.min_scalar_type(len(distinct))
    entries = np.repeat(inverse.astype(index_type), np.diff(starts, append=flat.size))
    return distinct, entries.reshape(values.shape)


def label_orientation(size: tuple[int, int], image: Path, mask_orientation: str) -> int:
    """Return the EXIF orientation that turns labels of that width and height like their photo.

    Labelling tools differ on whether they turn a photo before it is drawn on. `mask_orientation`
    says which was done: `upright`, `stored`, or `auto` to tell from the size.
    """
    if image.suffix.lower() not in PHOTO_SUFFIXES:
        return 1
    with open_picture(image) as photo:
        orientation, stored_size = photo.getexif().get(_ORIENTATION, 1), photo.size
    drawn_upright = mask_orientation in ("upright", "label_studio")
    if orientation not in range(2, 9) or size != stored_size or drawn_upright:
        return 1
    if mask_orientation == "auto" and (orientation < 5 or size[0] == size[1]):
        raise UserError(
            f"{image} is to be shown turned (EXIF orientation {orientation}), and its mask's size "
            "does not tell whether that was drawn before or after turning. If the mask matches the "
            "photo in a viewer, set data.mask_orientation to upright; if not, to stored."
        )
    return int(orientation)


def _read_raster(path: Path, image: Path, config: DataConfig) -> Mask | None:
    """Read a GIS's mask of any number type, or return None for a paint program's TIFF.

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
                pixels = np.dstack(eight_bits.astype(np.uint8))
            else:
                pixels = _read_values(file, path, nodata)
        except RasterioError as error:
            raise unreadable(path, error) from error
        colour_map = file.colormap(1) if tags[0] == "palette" and not has_colours else {}
    mask = replace(_decode(Image.fromarray(pixels), image, config), nodata=nodata)
    # Nodata has no colour of its own, unless it is the 0 that may stand for the background.
    palette = {n: rgba[:3] for n, rgba in colour_map.items() if n == 0 or n != nodata}
    if not palette:
        return mask
    colours = [palette.get(value or 0) for value in mask.values]
    return replace(mask, colours=colours, is_palette=True)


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
