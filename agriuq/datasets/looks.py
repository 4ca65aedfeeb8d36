"""Telling photos, masks and previews apart. In a preview, labels are drawn over a photo."""

import re
from collections.abc import Collection
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError

from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError
from agriuq.geo.images import open_raster
from agriuq.geo.source import Pixels

_PREVIEW_NAME = re.compile(r"preview|overlay|visuali[sz]|blend|(?<![a-z])vi[sz](?![a-z])")


class Look(IntEnum):
    """How much a picture looks like a mask."""

    PHOTO = 0
    ONE_BAND = 1
    FLAT = 2


def look_of(files: Collection[Path]) -> Look:
    """Return the look of the least mask-like among a few of the files that can be read."""
    looks = []
    for file in seeded_subset(sorted(files), 3):
        with suppress(UserError, RasterioError), open_raster(file) as raster:
            looks.append(_look(raster.dataset.read(out_shape=(48, 48))))
    return min(looks, default=Look.ONE_BAND)


def is_named_as_previews(folder: str) -> bool:
    """Tell whether a folder's name says that it holds previews."""
    return bool(_PREVIEW_NAME.search(folder.lower()))


def _look(bands: Pixels) -> Look:
    """Return the look of `(bands, height, width)`. A mask has few values, or is flat in most."""
    pixels = bands.reshape(len(bands), -1).T
    counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
    is_flat = (pixels[1:] == pixels[:-1]).all(1).mean() > 0.9
    if is_flat or counts[-16:].sum() > 0.97 * len(pixels):
        return Look.FLAT
    return Look.ONE_BAND if len(bands) == 1 else Look.PHOTO
