"""Crop row detection: finding the rows of one plot from its plants' positions alone.

Pairs of neighbouring plants vote for the rows' direction. The plot is turned to it, and the bend
that its rows share is taken out. A row is then a peak of the plants' density across that direction,
which is followed from one stretch of the plot to the next. All lengths are in the unit of the
points, and every tolerance is a multiple of the plants' own distances.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from agriuq.counting.spacing import usual_spacing
from agriuq.datasets.instances import Points

Lengths = NDArray[np.float64]
Indices = NDArray[np.intp]

_FEWEST_PLANTS = 6
"""Fewer plants than this lie on lines by chance."""
_FEWEST_IN_A_ROW = 3
_NEIGHBOURS = 12
_ANGLES = 360
_RIVAL = 0.7
"""A direction with this share of the most votes is tried too, as on a lattice of plants."""
_TIE = 1.02
"""Two directions whose spacings differ by less than this factor are equally good."""

# These are in units of the distance from a plant to its second nearest neighbour.
_VOTING_WIDTH = 0.2
_WIDTHS = 0.08 * 1.3 ** np.arange(11)
"""How far across two plants of one row may lie apart. The least that fits the plot is taken."""
_BEND_LENGTH, _STRETCH_LENGTH = 8, 40
"""The lengths over which the rows' common slope, and one row's offset, count as constant."""
_LEAST_REACH = 0.5
"""How far beside even the straightest row a plant belongs to it, as the twin of a double may."""
_MOST_ROOM = 3
"""The breadth beside a row beyond which empty ground says no more for it."""
_LEAST_APART = 2.0
"""How far from a plot's only full row a thin one must lie."""
_SPARSEST_ROW = 4
"""The largest median spacing of a row. Sparser plants on a line are strays."""

_MOST_BESIDE = 0.2
"""How many pairs may lie one to two widths apart across the rows, for each within one width."""
_LEAST_IN_ROWS = 0.7
"""The share of a plot's plants that must stand in its rows."""
_MOST_SCATTER = 0.4
"""The largest root mean square distance of plants from their row, in usual spacings."""
_LEAST_EVIDENCE = 9.0
"""Minus the logarithm of the chance that scattered plants would lie as close to such rows."""


@dataclass(frozen=True, eq=False)
class CropRows:
    """The rows of one plot, as the pairs of plants that follow each other in them."""

    count: int
    pairs: Indices
    """The indices of each pair's two plants, `(pairs, 2)`. A stray plant is in no pair."""
    spacings: Lengths
    """Each pair's distance along its row."""
    usual_spacing: float


def find_rows(points: Points, outline: Points) -> CropRows | None:
    """Return the rows in which plants `(plants, 2)` stand, or None if they show none.

    `outline` holds the plot's corners, since in a narrow plot any plants lie near a line. Where
    plants line up in several directions, the rows are the lines in which they stand closest.
    On a square lattice, they are the longest.
    """
    if len(points) < _FEWEST_PLANTS:
        return None
    origin = points.mean(0)
    distances, neighbours = scipy.spatial.KDTree(points).query(
        points, min(_NEIGHBOURS + 1, len(points))
    )
    unit = float(np.median(distances[:, 2]))
    if not unit:
        return None
    pairs = np.column_stack([np.arange(len(points)).repeat(neighbours.shape[1]), neighbours.flat])
    pairs = pairs[distances.ravel() > 0]
    points, outline = (points - origin) / unit, (outline - origin) / unit
    tried = (_rows_along(points, outline, pairs, angle) for angle in _directions(points, pairs))
    found = [rows for rows in tried if rows]
    if not found:
        return None
    closest = min(rows.usual_spacing for rows in found)
    best = min((r for r in found if r.usual_spacing <= _TIE * closest), key=lambda r: r.count)
    return CropRows(best.count, best.pairs, unit * best.spacings, unit * best.usual_spacing)


def _directions(points: Points, pairs: Indices) -> list[float]:
    """Return the angles along which the most pairs of neighbours lie, at most three.

    A pair votes for each direction across which its plants are close, so a far pair for few.
    """
    x, y = (points[pairs[:, 1]] - points[pairs[:, 0]]).T
    angle = np.arctan2(y, x) % np.pi + np.pi
    slack = np.arcsin((_VOTING_WIDTH / np.hypot(x, y)).clip(None, 1))
    starts, ends = (
        np.bincount(np.ceil(edge * _ANGLES / np.pi).astype(int), minlength=3 * _ANGLES)
        for edge in (angle - slack, angle + slack)
    )
    votes = np.cumsum(starts - ends).reshape(3, _ANGLES).sum(0).astype(float)
    votes = scipy.ndimage.gaussian_filter1d(votes, _ANGLES / 90, mode="wrap")
    is_peak = votes == scipy.ndimage.maximum_filter1d(votes, _ANGLES // 4, mode="wrap")
    peaks = np.flatnonzero(is_peak & (votes >= _RIVAL * votes.max()))
    return [np.pi * peak / _ANGLES for peak in peaks[np.argsort(-votes[peaks])][:3]]


def _rows_along(
    points: Points, outline: Points, neighbours: Indices, angle: float
) -> CropRows | None:
    """Return the rows at about that angle, or None if the plants form none."""
    along = points @ [math.cos(angle), math.sin(angle)]
    across, sides = (each @ [-math.sin(angle), math.cos(angle)] for each in (points, outline))
    width = _VOTING_WIDTH
    for _ in range(2):  # The bend and the rows' width are each needed to find the other.
        straight, slopes = _straightened(along, across, neighbours, max(width, _VOTING_WIDTH))
        fitting = _row_width(straight, neighbours)
        if fitting is None:
            return None
        width = fitting
    rows, offsets, row_distance = _trace(along, straight, width)
    reach = min(max(2 * width, _LEAST_REACH), row_distance / 3)
    members = np.flatnonzero(np.abs(offsets) <= reach)
    members = members[np.lexsort([along[members], rows[members]])]
    pairs = np.column_stack([members[:-1], members[1:]])
    pairs = pairs[_step(rows, pairs) == 0]
    slope = slopes[pairs].mean(1)
    spacings = np.abs(_step(along, pairs) + slope * _step(across, pairs)) / np.hypot(1, slope)

    owners = rows[pairs[:, 0]]
    sizes = np.bincount(owners) + 1
    close = np.bincount(owners, spacings <= _SPARSEST_ROW)
    is_row = (sizes >= _FEWEST_IN_A_ROW) & (2 * close >= sizes - 1)
    pairs, spacings = pairs[is_row[owners]], spacings[is_row[owners]]
    members, count = np.unique(pairs), int(is_row.sum())
    if len(members) < _LEAST_IN_ROWS * len(points) or not spacings.any():
        return None
    usual = usual_spacing(spacings)
    scatter = math.sqrt(np.square(offsets[members]).sum() / (len(members) - count))
    if scatter > _MOST_SCATTER * usual:
        return None
    room = min(row_distance, np.ptp(sides) / count, _MOST_ROOM)
    if _evidence(len(points), len(members), count, scatter, room) < _LEAST_EVIDENCE:
        return None
    return CropRows(count, pairs, spacings, usual)


def _step(values: NDArray[np.number], pairs: Indices) -> Lengths:
    """Return by how much a value of each pair's second plant exceeds that of its first."""
    return np.asarray(values[pairs[:, 1]] - values[pairs[:, 0]], float)


def _straightened(
    along: Lengths, across: Lengths, neighbours: Indices, width: float
) -> tuple[Lengths, Lengths]:
    """Return the plants' places across the rows without the rows' common bend, and its slopes.

    The slope at each knot is a least-squares fit to the nearby pairs within about `width` across.
    """
    knots, spacing = np.linspace(
        along.min(), along.max(), math.ceil(np.ptp(along) / _BEND_LENGTH) + 1, retstep=True
    )
    nearest = np.rint((along[neighbours].mean(1) - knots[0]) / spacing).astype(int)
    run = _step(along, neighbours)
    straight, slopes = across, np.zeros(len(knots))
    for _ in range(3):
        rise = _step(straight, neighbours)
        weights = run * np.exp(-0.5 * np.square(rise / width))
        products, squares = (np.bincount(nearest, weights * v, len(knots)) for v in (rise, run))
        # Where pairs are few, as in an alley, the slope of the whole plot takes over.
        prior = _BEND_LENGTH**2
        slopes += (products + prior * products.sum() / (squares.sum() + 1e-9)) / (squares + prior)
        bend = scipy.integrate.cumulative_trapezoid(slopes, knots, initial=0)
        straight = across - np.interp(along, knots, bend)
    return straight, np.interp(along, knots, slopes)


def _row_width(across: Lengths, neighbours: Indices) -> float | None:
    """Return the least width across the rows that holds many pairs and has few beside it."""
    apart = np.sort(np.abs(_step(across, neighbours)))
    within, within_twice = np.searchsorted(apart, [_WIDTHS, 2 * _WIDTHS])
    fits = (within_twice - within <= _MOST_BESIDE * within) & (within >= len(across))
    return float(_WIDTHS[fits.argmax()]) if fits.any() else None


def _trace(along: Lengths, across: Lengths, width: float) -> tuple[Indices, Lengths, float]:
    """Return each plant's nearest line, its offset from that, and the distance between rows.

    That distance is infinite for a single row.
    """
    count = max(round(np.ptp(along) / _STRETCH_LENGTH), 1)
    order = np.argsort(along)
    cuts = np.searchsorted(along[order], np.linspace(along.min(), along.max(), count + 1)[1:-1])
    stretches = [plants for plants in np.split(order, cuts) if len(plants)]
    peaks = [_density_peaks(across[plants], width) for plants in stretches]
    between = np.concatenate([np.diff(at[heights > heights.max() / 3]) for at, heights in peaks])
    row_distance = usual_spacing(between) if len(between) else math.inf
    least_apart = 0.65 * row_distance if len(between) else _LEAST_APART

    lines, offsets = np.zeros(len(along), np.intp), np.zeros(len(along))
    latest = np.zeros(0)
    for plants, (places, heights) in zip(stretches, peaks, strict=True):
        places = _strongest(places, heights, least_apart)
        own = _nearest(places, across[plants])
        offsets[plants] = across[plants] - places[own]
        numbers = np.full(len(places), -1)
        if len(latest):
            nearest = _nearest(latest, places)
            numbers = np.where(np.abs(latest[nearest] - places) < least_apart / 2, nearest, -1)
        is_new = numbers < 0
        numbers[is_new] = len(latest) + np.arange(is_new.sum())
        latest = np.append(latest, places[is_new])
        latest[numbers] = places
        lines[plants] = numbers[own]
    return lines, offsets, row_distance


def _density_peaks(values: Lengths, width: float) -> tuple[Lengths, Lengths]:
    """Return the places and the heights of the peaks of the values' kernel density, in order."""
    cell = width / 4
    start = values.min() - width
    counts = np.bincount(np.rint((values - start) / cell).astype(int)).astype(float)
    density = scipy.ndimage.gaussian_filter1d(np.pad(counts, (0, 4)), 4, mode="constant")
    peaks = np.flatnonzero((density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:])) + 1
    before, heights, after = density[peaks - 1], density[peaks], density[peaks + 1]
    between_cells = (after - before) / (2 * (2 * heights - before - after))
    return start + cell * (peaks + between_cells), heights


def _strongest(places: Lengths, heights: Lengths, least_apart: float) -> Lengths:
    """Return the sorted places that are left by non-maximum suppression within that distance."""
    starts, ends = np.searchsorted(places, [places - least_apart, places + least_apart])
    is_kept = np.zeros(len(places), bool)
    for peak in np.argsort(-heights):
        is_kept[peak] = not is_kept[starts[peak] : ends[peak]].any()
    return places[is_kept]


def _nearest(places: Lengths, values: Lengths) -> Indices:
    """Return the index of the place that is nearest to each value."""
    order = np.argsort(places)
    return order[np.searchsorted((places[order][:-1] + places[order][1:]) / 2, values)]


def _evidence(plants: int, members: int, rows: int, scatter: float, room: float) -> float:
    """Return minus the logarithm of the chance that scattered plants fit so many rows as well.

    `room` is the breadth of ground that each row has. The direction and each row can be laid
    through a plant, so those plants prove nothing.
    """
    band = math.sqrt(12) * max(scatter, 0.01)
    share = band / room
    choices = math.lgamma(plants + 1) - math.lgamma(members + 1) - math.lgamma(plants - members + 1)
    return -(members - rows - 1) * math.log(share) - choices - rows
