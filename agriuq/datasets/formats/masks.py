"""Reading mask files, and converting their values or colours to class indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from agriuq.config.schema import IGNORE, Colour, DataConfig
from agriuq.datasets.base import Labels
from agriuq.datasets.formats.mask_rasters import NO_VALUE, read_mask_raster, require_same_ground
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import PHOTO_SUFFIXES
from agriuq.geo.photos import open_picture

Code = int | Colour
"""A mask value or colour that stands for a class."""
LabelLookup = Mapping[object, int]
"""The label of each value or colour."""
_ORIENTATION = ExifTags.Base.Orientation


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
    raster = None if path.suffix.lower() in PHOTO_SUFFIXES else read_mask_raster(path)
    if raster is None:
        with open_picture(path) as stored:
            return _decode(upright(stored, image, config.mask_orientation))
    mask = _decode(upright(Image.fromarray(raster.pixels), image, config.mask_orientation))
    if raster.palette:
        colours = [raster.palette.get(value or 0) for value in mask.values]
        mask = replace(mask, colours=colours, is_palette=True)
    return replace(mask, nodata=raster.nodata)


def _decode(picture: Image.Image) -> Mask:
    """Return a picture's distinct values or colours, and where each is."""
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


def upright(mask: Image.Image, image: Path, mask_orientation: str) -> Image.Image:
    """Return the mask turned to match its photo, by its own EXIF orientation if it has one."""
    exif = mask.getexif()
    if exif.get(_ORIENTATION, 1) == 1:
        exif[_ORIENTATION] = label_orientation(mask.size, image, mask_orientation)
    return ImageOps.exif_transpose(mask)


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
