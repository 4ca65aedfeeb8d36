"""Noticing that the plots of a flight may not lie on their own plants."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import shapely

from agriuq.calibration.conformal import Doubles
from agriuq.config.schema import IGNORE
from agriuq.field.alignment.season import UNALIGNED
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.outlines import Plots
from agriuq.geo.grid import Shapes, apply_affine, reproject
from agriuq.geo.windows import Window

OFF_ROWS = "off_rows"
"""The flag of a flight whose rows would fit the plots much better after a shift across them."""
_MOST_PLOTS, _LARGEST_READ = 40, 768
_STEPS, _EDGE = 40, 2
"""The steps into which a plot's width is divided, and those that count as beside it."""
_MOST_PIECES, _FEWEST_PIECES, _LINES = 8, 10, 12
"""A plot's pieces along its length at most, all plots' at least, and the lines across each."""
_LEAST_FIT, _POOR_FIT, _LEAST_T = 0.5, 0.2, 6
"""The best fit as a share of the cover, the plots' own as a share of that, and the t statistic."""
_LONG, _GAIN = 1.9, 1.2
"""The length of a long plot in widths, and the factor on the cover that other plots need."""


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
        f"{100 * pixels * grid.pixel_area**0.5:.0f} cm, since their sides run through plants. "
        "Move them in QGIS, or give the orthomosaic that they were drawn on as --reference."
    )
    return [*flags, OFF_ROWS]


def miss_of_rows(outlines: Shapes, maps: MapReader) -> float | None:
    """Return the pixels by which plots lie beside their rows, or None unless they clearly do."""
    rectangles = [shapely.get_coordinates(own)[:4] for own in shapely.oriented_envelope(outlines)]
    headings = np.diff(rectangles[0][:3], axis=0) if rectangles else ()
    return next(filter(None, (_miss_along(way, rectangles, maps) for way in headings)), None)


def _miss_along(heading: Doubles, rectangles: Sequence[Doubles], maps: MapReader) -> float | None:
    """Return the plots' miss in one direction.

    A plot *fits* by how much more cover it has inside than just beyond its greener side. The plots
    miss if they hardly fit, and one shift makes most pieces of them fit well. Unless that is across
    long plots, which follow the rows, it must also bring them more cover.
    """
    sides = [_sides(corners, heading) for corners in rectangles]
    length, width = np.median(np.linalg.norm(np.array(sides)[:, 1:], axis=2), 0)
    profiles = np.concatenate([_profiles(*own, maps) for own in sides])
    profiles = profiles[np.isfinite(profiles[:, _STEPS : 2 * _STEPS]).all(1)]
    if len(profiles) < _FEWEST_PIECES:
        return None
    span = _STEPS + 2 * _EDGE
    views = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(profiles), span, axis=1)
    inside, own = views[..., _EDGE:-_EDGE].mean(2), _STEPS - _EDGE
    before, after = views[..., :_EDGE].mean(2), views[..., -_EDGE:].mean(2)
    fits = inside - np.where(before.mean(0) > after.mean(0), before, after)
    mean_fit, distance = fits.mean(0), np.abs(np.arange(fits.shape[1]) - own)
    peaks, count = scipy.ndimage.label(mean_fit > 0.8 * max(mean_fit.max(), 0))
    if not count:
        return None
    middles = [int(np.median(np.flatnonzero(peaks == peak + 1))) for peak in range(count)]
    best = min(middles, key=distance.__getitem__)
    gains = fits[:, best] - fits[:, own]
    is_miss = (
        mean_fit[best] > _LEAST_FIT * inside[:, best].mean()
        and mean_fit[own] < _POOR_FIT * mean_fit[best]
        and gains.mean() * math.sqrt(len(gains)) > _LEAST_T * gains.std(ddof=1)
        and (length > _LONG * width or inside[:, best].mean() > _GAIN * inside[:, own].mean())
    )
    return float(distance[best] * width / _STEPS) if is_miss else None


def _sides(corners: Doubles, heading: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Return a rectangle's centre, and its sides as vectors. The last has about that `heading`."""
    edges = np.diff(corners[:3], axis=0)
    along, across = edges[np.argsort(np.abs(edges @ heading) / np.linalg.norm(edges, axis=1))]
    return corners.mean(0), along, across * np.sign(across @ heading)


def _profiles(centre: Doubles, along: Doubles, across: Doubles, maps: MapReader) -> Doubles:
    """Return the cover `(pieces, steps)` across a plot and one width to each side, or NaN."""
    pieces = int(np.clip(round(math.hypot(*along) / math.hypot(*across)), 1, _MOST_PIECES))
    lengthwise = (np.arange(pieces * _LINES) + 0.5) / (pieces * _LINES) - 0.5
    crosswise = (np.arange(3 * _STEPS) + 0.5) / _STEPS - 1.5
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
