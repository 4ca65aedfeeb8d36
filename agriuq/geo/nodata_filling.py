"""Filling an image's nodata with mirror images of its data, before a network sees it.

A flat fill is something that training never shows, and changes what is mapped beside it. Mirrored
ground looks like more of the field.
"""

import numpy as np
from numpy.typing import NDArray

from agriuq.geo.source import Pixels, Valid

_Places = NDArray[np.signedinteger]


def fill_nodata(pixels: Pixels, valid: Valid) -> Pixels:
    """Return an image `(height, width, bands)` whose nodata pixels mirror the nearest data.

    Each is mirrored along its row or its column, whichever has data nearer. The result does not
    depend on what the nodata pixels held. An image with only data, or none, is returned as it is.
    """
    if valid.all() or not valid.any():
        return pixels
    rows, columns = np.nonzero(~valid)
    across, distance_across = _mirror_in_rows(valid, rows, columns)
    down, distance_down = _mirror_in_rows(valid.T, columns, rows)
    in_row = distance_across <= distance_down
    sources = np.where(in_row, rows, down), np.where(in_row, across, columns)
    filled = pixels.copy()
    filled[rows, columns] = pixels[sources]
    # A pixel with no data in its row or its column now has some.
    is_filled = valid.copy()
    is_filled[rows, columns] = valid[sources]
    return fill_nodata(filled, is_filled)


def _mirror_in_rows(valid: Valid, rows: _Places, columns: _Places) -> tuple[_Places, _Places]:
    """Return the column that each of some nodata pixels mirrors, and its distance from the data.

    The nearest stretch of data in its row is mirrored back and forth. In a row without data, the
    pixel mirrors itself, at a distance beyond any other.
    """
    width, far = valid.shape[1], sum(valid.shape)
    numbers = np.arange(width, dtype=np.int32)

    def last_before(mask: Valid, otherwise: int) -> _Places:
        return np.maximum.accumulate(np.where(mask, numbers, np.int32(otherwise)), axis=1)

    def first_after(mask: Valid, otherwise: int) -> _Places:
        places = np.where(mask, numbers, np.int32(otherwise))
        return np.minimum.accumulate(places[:, ::-1], axis=1)[:, ::-1]

    left = last_before(valid, -far)[rows, columns]
    right = first_after(valid, width + far)[rows, columns]
    edge = np.where(columns - left <= right - columns, left, right)
    distance = np.abs(edge - columns)
    has_data = distance < far
    edge = np.where(has_data, edge, columns)
    start = last_before(~valid, -1)[rows, edge] + 1
    length = np.maximum(first_after(~valid, width)[rows, edge] - start, 1)
    phase = (columns - start) % (2 * length)
    mirrored = start + np.minimum(phase, 2 * length - 1 - phase)
    return np.where(has_data, mirrored, columns), distance
