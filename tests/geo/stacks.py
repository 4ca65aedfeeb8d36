"""Multispectral rasters of round plants, whose NDVI is 0.8 and whose NDRE is 0.2."""

import numpy as np
import rasterio

from tests import tiny

_ROWS, _COLUMNS = np.indices((120, 150)) % 30 - 14.5
PLANTS = np.hypot(_ROWS, _COLUMNS) < 9
SPECTRA = {
    "blue": (0.07, 0.04),
    "green": (0.11, 0.12),
    "red": (0.16, 0.05),
    "low_edge": (0.17, 0.15),
    "red_edge": (0.19, 0.3),
    "nir": (0.22, 0.45),
    "pan": (0.14, 0.19),
    "thermal": (0.94, 0.91),
}
"""Each band's value on soil and on plants."""


def write_stack(path, bands, descriptions=None):
    """`bands` are names in `SPECTRA`, with commas between them."""
    spectra = np.transpose([SPECTRA[band] for band in bands.split(",")])
    light = np.random.default_rng(0).normal(1, 0.02, (*PLANTS.shape, 1))
    pixels = np.uint16(30_000 * spectra[PLANTS.astype(int)] * light)
    with rasterio.open(tiny.write_raster(path, pixels), "r+") as raster:
        raster.descriptions = descriptions or raster.descriptions
    return path
