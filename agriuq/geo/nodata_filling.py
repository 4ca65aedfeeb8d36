"""Filling an image's nodata with a mirror image of its data, before a network sees it.

A flat fill is something that training never shows, and changes what is mapped beside it. Mirrored
ground looks like more of the field.
"""

import numpy as np
import scipy

from agriuq.geo.source import Pixels, Valid

_STRETCHED = 16
"""The width in pixels over which the mirror image is drawn out to twice its depth.

That changes the maps less than a true mirror does. Further out, it would look blurred.
"""


def fill_nodata(pixels: Pixels, valid: Valid) -> Pixels:
    """Return an image `(height, width, bands)` whose nodata mirrors the data at its nearest edge.

    The result does not depend on what the nodata pixels held. An image with only data, or none, is
    returned as it is.
    """
    if valid.all() or not valid.any():
        return pixels
    nearest = scipy.ndimage.distance_transform_edt(
        ~valid, return_distances=False, return_indices=True
    )
    holes = np.nonzero(~valid)
    edges = nearest[:, *holes]
    distances = np.hypot(*(edges - holes))
    depths = distances - np.minimum(distances, _STRETCHED) / 2
    mirrored = np.rint(edges + (edges - holes) * depths / distances).astype(int)
    rows, columns = mirrored.clip(0, np.subtract(valid.shape, 1)[:, None])
    filled = pixels.copy()
    filled[holes] = pixels[*nearest[:, rows, columns]]  # The mirrored place may lack data too.
    return filled
