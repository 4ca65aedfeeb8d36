"""Finding copies of an image by its thumbnail, even if resized, saved again, flipped or turned."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

from agriuq.geo.source import Pixels, visible

_SIDE = 32
"""The side of a thumbnail in pixels."""
_NOISE = 1.0
"""The contrast in grey levels that rounding and compression alone can give a thumbnail's pixel."""
_MIN_DETAILED_SHARE = 0.05
"""The share of a thumbnail that must have more contrast than that, for it to be compared."""
_MIN_SIMILARITY = 0.8
"""The cosine similarity of two signatures above which they show the same photo."""
_COMPARED_AT_ONCE = 256


def thumbnail(pixels: Pixels) -> bytes:
    """Return the grey, square thumbnail of an 8-bit image `(height, width, bands)`."""
    grey = Image.fromarray(np.ascontiguousarray(visible(pixels))).convert("L")
    return grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).tobytes()


def is_blank(thumbnail: bytes) -> bool:
    """Tell whether a thumbnail is of one flat colour, which identifies no photo."""
    return min(thumbnail) == max(thumbnail)


def find_similar(thumbnails: Sequence[bytes], originals: Sequence[bytes]) -> list[int | None]:
    """Return for each thumbnail the position of an original that shows the same, if one does."""
    if not originals:
        return [None] * len(thumbnails)
    known = _signatures(originals).reshape(len(originals), -1)
    positions: list[int | None] = []
    for start in range(0, len(thumbnails), _COMPARED_AT_ONCE):
        upright = _signatures(thumbnails[start : start + _COMPARED_AT_ONCE])
        similarity = np.zeros((len(upright), len(known)), np.float32)
        for side in (upright, upright[:, ::-1]):
            for turns in range(4):
                turned = np.rot90(side, turns, axes=(1, 2)).reshape(len(side), -1)
                np.maximum(similarity, turned @ known.T, out=similarity)
        positions += [int(r.argmax()) if r.max() > _MIN_SIMILARITY else None for r in similarity]
    return positions


def _signatures(thumbnails: Sequence[bytes]) -> NDArray[np.float32]:
    """Return each thumbnail's fine detail as a unit vector `(images, side, side)`, or as zeros.

    What different photos of one camera or field share must not make them alike. So vignetting and
    lines across the whole image, as of black bars, are filtered out, and a strong edge weighs like
    a faint one.
    """
    grey = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, _SIDE, _SIDE)
    values = grey.astype(np.float32)
    contrast = (values - uniform_filter(values, (1, 3, 3)))[:, 1:-1, 1:-1]
    for axis in (1, 2):
        contrast -= contrast.mean(axis, keepdims=True)
    detail = np.tanh(contrast / _NOISE)
    detail[(abs(contrast) > _NOISE).mean((1, 2)) < _MIN_DETAILED_SHARE] = 0
    lengths = np.linalg.norm(detail, axis=(1, 2), keepdims=True)
    return np.asarray(detail / np.maximum(lengths, 1), np.float32)
