"""What a raster's bands mean: which are red, green, blue and alpha, and which value is white."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agriuq.errors import UserError
from agriuq.geo.source import Pixels

RGB = ("red", "green", "blue")


def find_alpha(sample: Pixels, tags: Sequence[str]) -> int | None:
    """From a sample `(bands, height, width)`. Tags alone will not do.

    Some writers leave alpha untagged, and others tag any fourth band so, near infrared too. An
    alpha band is nearly all clear or opaque.
    """
    tagged = "alpha" in tags
    if len(sample) < 4 and not (tagged and len(sample) == 2):
        return None
    index = tags.index("alpha") if tagged else len(sample) - 1
    band, opaque = sample[index], sample[index].max()
    extremes = ((band == 0) | (band == opaque)).mean()
    if tagged:
        # Leave the clear pixels out: near infrared is 0 too where nothing was flown.
        least = 0.5 if opaque in (1, 255, 65535) else 0.99
        return index if not opaque or (band[band != 0] == opaque).mean() > least else None
    return index if opaque in (255, 65535) and extremes > 0.99 else None


def find_colours(path: Path, tags: Sequence[str], alpha: int | None, eight_bit: bool) -> list[int]:
    """The indices of red, green and blue."""
    data = [index for index in range(len(tags)) if index != alpha]
    if len(data) < 3:
        raise UserError(f"{path} is not in colour. Give a raster with red, green and blue bands.")
    if len(data) > 3 and not (eight_bit and len(tags) == 4):
        raise UserError(
            f"{path} has {len(data)} bands, and multispectral files often tag them wrongly. "
            "Say which are red, green and blue, such as --bands 3,2,1."
        )
    return [tags.index(colour) for colour in RGB] if set(RGB) <= set(tags) else data[:3]


def find_white(values: Pixels) -> float:
    """For data that is not 8-bit: the top of the usual range that it fills, else its own top."""
    bright = float(np.percentile(values, 99.9)) if values.size else 0
    usual = (top for top in (1, 255, 65535) if top / 4 <= bright <= top)
    return next(usual, bright if bright > 0 else 1)
