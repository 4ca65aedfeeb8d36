"""Detection of a raster's red, green, blue and alpha bands, and of its white level."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agriuq.errors import UserError
from agriuq.geo.source import Pixels

RGB = ("red", "green", "blue")
_INITIALS = {colour[0]: colour for colour in RGB}
_INFRARED = {"nir", "infrared", "infra", "edge", "rededge"}


def find_alpha(sample: Pixels, tags: Sequence[str]) -> int | None:
    """Return the index of the alpha band in a sample `(bands, height, width)`, or None.

    The colour interpretation `tags` are not enough: some writers leave alpha untagged, and others
    tag any fourth band as alpha, even near infrared. So the values are tested too. An untagged band
    must be over 99% transparent or opaque. Of a tagged band's visible pixels, over half must be
    opaque if its maximum is 1, 255 or 65535, and otherwise over 99%.
    """
    tagged = "alpha" in tags
    if len(sample) < 4 and not (tagged and len(sample) == 2):
        return None
    index = tags.index("alpha") if tagged else len(sample) - 1
    band = sample[index]
    opaque = band.max()
    if tagged:
        if not opaque:
            return index
        # Leave the transparent pixels out: near infrared is 0 too where nothing was flown.
        min_opaque_share = 0.5 if opaque in (1, 255, 65535) else 0.99
        return index if (band[band != 0] == opaque).mean() > min_opaque_share else None
    extreme_share = ((band == 0) | (band == opaque)).mean()
    return index if opaque in (255, 65535) and extreme_share > 0.99 else None


def band_colour(description: str) -> str:
    """Return the colour that a description such as `blue (475 nm)` names, or else `""`.

    It is `red`, `green`, `blue` or `infrared`. The description is in lower case.
    """
    words = set(re.findall(r"[a-z]+", _INITIALS.get(description, description)))
    if words & _INFRARED:
        return "infrared"
    colours = words & set(RGB)
    return colours.pop() if len(colours) == 1 else ""


def described_colours(descriptions: Sequence[str]) -> list[int] | None:
    """Return the indices of the bands described as red, green and blue, if there is one of each."""
    colours = [band_colour(description) for description in descriptions]
    if all(colours.count(colour) == 1 for colour in RGB):
        return [colours.index(colour) for colour in RGB]
    return None


def find_colours(path: Path, tags: Sequence[str], alpha: int | None, eight_bit: bool) -> list[int]:
    """Return the indices of red, green and blue by the tags, refusing a file that is ambiguous."""
    data_bands = [index for index in range(len(tags)) if index != alpha]
    if len(data_bands) < 3:
        raise UserError(f"{path} is not in colour. Give a raster with red, green and blue bands.")
    if len(data_bands) > 3 and not (eight_bit and len(tags) == 4):
        raise UserError(
            f"{path} has {len(data_bands)} bands, and multispectral files often tag them wrongly. "
            "Say which are red, green and blue, such as --bands 3,2,1."
        )
    return [tags.index(colour) for colour in RGB] if set(RGB) <= set(tags) else data_bands[:3]


def find_white(values: Pixels) -> float:
    """Return the value of full brightness, for data that is not 8-bit.

    It is 1, 255 or 65535 if the 99.9th percentile lies between a quarter of that and all of it.
    Otherwise it is the percentile itself, or 1 if that is not positive.
    """
    bright = float(np.percentile(values, 99.9)) if values.size else 0
    usual_ranges = (top for top in (1, 255, 65535) if top / 4 <= bright <= top)
    return next(usual_ranges, bright if bright > 0 else 1)
