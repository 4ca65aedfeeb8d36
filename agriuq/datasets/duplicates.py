"""Finding copies of an image by its thumbnail, even if resized, saved again, flipped or turned.

An orthomosaic that was cut, extended or resampled has another grid, so none of its blocks is a copy
of a training block, although they show the same pixels. Their footprints on the ground tell that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter

from agriuq.datasets.base import Sample
from agriuq.geo.grid import WGS84, GeoGrid, Shapes, apply_affine, reproject, window_box
from agriuq.geo.images import open_raster
from agriuq.geo.source import Pixels, visible
from agriuq.geo.windows import Window

_SIDE = 32
"""The side of a thumbnail in pixels."""
_NOISE = 1.0
"""The contrast in grey levels that rounding and compression alone can give a thumbnail's pixel."""
_MIN_DETAILED_SHARE = 0.05
"""The share of a thumbnail that must have more contrast than that, for it to be compared."""
_MIN_SIMILARITY = 0.8
"""The cosine similarity of two signatures above which they show the same photo."""
_COMPARED_AT_ONCE = 256
_COMPARED_BLOCKS = 10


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


def footprint(sample: Sample) -> str | None:
    """Return a block's outline on the ground as WKT in WGS 84, or None if it has none."""
    grid = _grid(sample.image) if sample.window else None
    if not (grid and sample.window):
        return None
    (outline,) = grid.to_crs(np.array([window_box(sample.window)]), WGS84)
    return None if outline.is_empty else str(shapely.to_wkt(outline, rounding_precision=10))


def find_overlaps(blocks: Sequence[Sample], originals: Mapping[str, bytes]) -> dict[Sample, str]:
    """Return the blocks of one orthomosaic that share pixels with an original, each with its key.

    `originals` holds thumbnails by their `footprint`. Another flight over the same ground shows
    other pixels there, and so shares none.
    """
    grid = _grid(blocks[0].image) if blocks and originals else None
    if not grid:
        return {}
    keys = list(originals)
    outlines = apply_affine(~grid.transform, reproject(shapely.from_wkt(keys), WGS84, grid.crs))
    # Half a pixel less all round, so that touching only the border does not count.
    boxes = shapely.buffer([window_box(block.window) for block in blocks if block.window], -0.5)
    pairs = shapely.STRtree(outlines).query(boxes, predicate="intersects").T
    if not len(pairs) or not _shows(blocks[0], grid, outlines, list(originals.values())):
        return {}
    return {blocks[block]: keys[original] for block, original in pairs}


def _shows(block: Sample, grid: GeoGrid, outlines: Shapes, thumbnails: Sequence[bytes]) -> bool:
    """Tell whether a block's orthomosaic shows one of the thumbnails within its outline."""
    whole = shapely.box(-0.5, -0.5, grid.width + 0.5, grid.height + 0.5)
    inside = np.flatnonzero(shapely.contains(whole, outlines))
    for position in inside[:: max(len(inside) // _COMPARED_BLOCKS, 1)]:
        left, top, right, bottom = (round(edge) for edge in outlines[position].bounds)
        window = Window(top, left, min(bottom, grid.height), min(right, grid.width))
        if window.area:
            blank = np.zeros(window.shape, np.uint8)
            pixels = replace(block, window=window, read=blank.copy).load().pixels
            if find_similar([thumbnail(pixels)], [thumbnails[position]]) == [0]:
                return True
    return False


def _grid(path: Path) -> GeoGrid | None:
    with open_raster(path) as raster:
        dataset = raster.dataset
        return GeoGrid(dataset.crs, dataset.transform, *dataset.shape) if dataset.crs else None
