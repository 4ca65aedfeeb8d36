"""Noticing that the plots of a flight may not lie on their own plants."""

import math

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.field.alignment.season import UNALIGNED
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.outlines import Plots
from agriuq.geo.grid import apply_affine, reproject
from agriuq.geo.windows import Window

OFF_ROWS = "off_rows"
"""The flag of a flight whose rows would fit the plots much better after a shift across them."""
_MOST_PLOTS, _LARGEST_READ = 40, 768
_STEPS, _EDGE = 40, 2
"""The steps into which a plot's width is divided, and those on each side that count as its edge."""
_MOST_PIECES, _FEWEST_PIECES, _LINES = 8, 10, 12
"""A plot's pieces along its length at most, all plots' at least, and the lines across each."""
_LEAST_FIT, _POOR_FIT, _LEAST_T = 0.5, 0.2, 6
"""The best fit as a share of the cover, the plots' own as a share of that, and the t statistic."""


def placement_flags(orthomosaic: Orthomosaic, plots: Plots, maps: MapReader) -> list[str]:
    """Return the flags that all plots of a flight get for where they lie, and note a miss."""
    flags = [UNALIGNED] if orthomosaic.alignment and orthomosaic.alignment.doubt else []
    grid = orthomosaic.aligned_grid
    if not (plots.layer and grid):
        return flags
    chosen = np.flatnonzero(shapely.area(plots.outlines) > 0)
    drawn = plots.shapes[chosen[:: math.ceil(max(len(chosen), 1) / _MOST_PLOTS)]]
    outlines = apply_affine(~grid.transform, reproject(drawn, plots.crs, grid.crs))
    pixels = miss_of_rows(outlines, maps)
    if pixels is None:
        return flags
    orthomosaic.note(
        f"The plots miss the rows of {orthomosaic.path} by about "
        f"{100 * pixels * grid.pixel_area**0.5:.0f} cm, since their long sides run through plants. "
        "Move them in QGIS, or give the orthomosaic that they were drawn on as --reference."
    )
    return [*flags, OFF_ROWS]


def miss_of_rows(outlines: NDArray[np.object_], maps: MapReader) -> float | None:
    """Return the pixels by which plots lie beside their rows, or None unless they clearly do.

    A plot *fits* by how much more cover it has inside than along its two long sides. The plots miss
    if they hardly fit, and one shift across their length makes most pieces of them fit well.
    """
    sides = [_sides(outline) for outline in outlines]
    if not sides:
        return None
    profiles = np.concatenate([_profiles(*own, sides[0][2], maps) for own in sides])
    profiles = profiles[np.isfinite(profiles[:, _STEPS : 2 * _STEPS]).all(1)]
    if len(profiles) < _FEWEST_PIECES:
        return None
    views = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(profiles), _STEPS, axis=1)
    inside = views.mean(2)
    fits = inside - np.concatenate([views[..., :_EDGE], views[..., -_EDGE:]], 2).mean(2)
    mean_fit, distance = fits.mean(0), np.abs(np.arange(fits.shape[1]) - _STEPS)
    peaks, count = scipy.ndimage.label(mean_fit > 0.8 * max(mean_fit.max(), 0))
    if not count:
        return None
    middles = [int(np.median(np.flatnonzero(peaks == peak + 1))) for peak in range(count)]
    best = min(middles, key=distance.__getitem__)
    gains = fits[:, best] - fits[:, _STEPS]
    is_miss = (
        mean_fit[best] > _LEAST_FIT * inside[:, best].mean()
        and mean_fit[_STEPS] < _POOR_FIT * mean_fit[best]
        and gains.mean() * math.sqrt(len(gains)) > _LEAST_T * gains.std(ddof=1)
    )
    width = np.median([np.linalg.norm(across) for _, _, across in sides])
    return float(distance[best] * width / _STEPS) if is_miss else None


def _sides(outline: shapely.Geometry) -> tuple[NDArray[np.float64], ...]:
    """Return the centre of the rectangle around a plot, and its long and short side as vectors."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(outline))[:4]
    across, along = sorted(np.diff(corners[:3], axis=0), key=lambda side: math.hypot(*side))
    return corners.mean(0), along, across


def _profiles(
    centre: NDArray[np.float64],
    along: NDArray[np.float64],
    across: NDArray[np.float64],
    heading: NDArray[np.float64],
    maps: MapReader,
) -> NDArray[np.float64]:
    """Return the cover `(pieces, steps)` across a plot and one width to each side of it.

    The steps go in the direction of `heading`, and are NaN where the map has no data.
    """
    pieces = min(round(math.hypot(*along) / math.hypot(*across)), _MOST_PIECES)
    lengthwise = (np.arange(pieces * _LINES) + 0.5) / (pieces * _LINES) - 0.5
    crosswise = ((np.arange(3 * _STEPS) + 0.5) / _STEPS - 1.5) * math.copysign(1, across @ heading)
    points = centre + lengthwise[:, None, None] * along + crosswise[:, None] * across
    (left, top), (right, bottom) = points.min((0, 1)).astype(int), points.max((0, 1)).astype(int)
    window = Window(int(top), int(left), int(bottom) + 1, int(right) + 1)
    if not window.intersects(maps.whole):
        return np.empty((0, 3 * _STEPS))
    window = window.intersection(maps.whole)
    height, width = np.minimum(window.shape, _LARGEST_READ).tolist()
    places = (points[..., ::-1] - (window.top, window.left)) * (height, width) / window.shape - 0.5
    labels = scipy.ndimage.map_coordinates(
        maps.classes(window, (height, width)),
        np.moveaxis(places, 2, 0),
        order=0,
        mode="grid-constant",
        cval=IGNORE,
    )
    cover = np.where(labels == IGNORE, np.nan, labels > 0)
    return np.asarray(cover.reshape(pieces, _LINES, -1).mean(1))
