"""Recognising a run's training blocks in an orthomosaic that was cut, extended or resampled.

Such a mosaic has another grid, so none of its blocks is a copy of a training block, although they
show the same pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from agriuq.datasets.base import Sample
from agriuq.datasets.duplicates import find_similar, thumbnail
from agriuq.geo.grid import WGS84, GeoGrid, Shapes, apply_affine, reproject, window_box
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window

_COMPARED_BLOCKS = 10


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
