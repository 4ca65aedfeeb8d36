"""Finding which of a raster's bands are near infrared and red, and which to show as a picture."""

import re
from collections.abc import Sequence

import numpy as np

from agriuq.geo.bands import band_colour, described_colours, find_white
from agriuq.geo.images import is_photo
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.vegetation import ndvi


def use_display_colours(raster: RasterSource, asked: Sequence[int] | None) -> None:
    """Select up to three bands to show as red, green and blue, and the value to show as white.

    `asked` holds band numbers from 1. No raster is refused, since a wrong guess only looks odd.
    """
    given = [number - 1 for number in asked or ()]
    tagged = described_colours(raster.tags)
    raster.use((given or described_colours(raster.descriptions) or tagged or raster.bands)[:3])
    raster.white = 255 if raster.dtype == "uint8" else find_white(raster.values())


def find_infrared(raster: RasterSource) -> int | None:
    """Return the band that is described as near infrared or, with no descriptions, the last."""
    if is_photo(raster):
        return None
    if any(map(band_colour, raster.descriptions)):
        described = (
            band
            for band, description in enumerate(raster.descriptions)
            if band_colour(description) == "infrared"
            and not re.search("edge|thermal|long|lwir|short|swir", description)
        )
        return next(described, None)
    values = raster.values()
    varying = [band for band, row in zip(raster.bands, values.T, strict=True) if row.std() > 0]
    return varying[-1] if len(varying) > 3 else None


def find_red(raster: RasterSource, infrared: int) -> int:
    """Return the one of the first three bands with which NDVI varies most.

    Soil reflects much red and leaves hardly any. Multispectral files often tag their bands wrongly.
    """
    values = raster.values().astype(np.float32)
    pairs = (values[:, [place, raster.bands.index(infrared)]] for place in range(3))
    return raster.bands[int(np.argmax([ndvi(pair).std() for pair in pairs]))]
