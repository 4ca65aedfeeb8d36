"""Finding plants in a centre map, in which each plant is a Gaussian with a peak of 1.

The map is a density: its sum around a peak, over one Gaussian's sum, is the number of plants that
are expected there. Two plants that stand too close for two peaks are thus still counted as two.
Each step looks only at its surroundings, so any part of a map with a margin around it gives the
same plants as the whole.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from agriuq.counting.lattice import place_noise, sum_cells
from agriuq.datasets.instances import Points
from agriuq.geo.scaled_bytes import ByteScale
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

DENSITY_SCALE = ByteScale(1 / 64)
"""How a centre map is stored. Plants are always found in those bytes, also in memory."""
USUAL_THRESHOLD = 0.35
"""The threshold on a candidate's score where none was fitted.

It lies below a half, since a network gives two plants that touch less than twice one's density.
"""
_CELLS_PER_SIGMA = 2
_BLUR, _REACH = 0.5, 3.5
"""The blur before peaks are sought, and the radius of the density that is a peak's, both in σ."""
_SCORE_NOISE = 0.1
"""The scale of the logistic curve from a score to a probability, as maize's clicks bear it out."""
_LOWEST_PEAK = 0.02
_MOST_IN_A_PEAK = 4
_RIPPLE = 1e-4
"""The noise that breaks ties, between equal heights and between equally near peaks."""

ReadMaps = Callable[[Window], tuple[Floats, Floats]]
"""A reader of one class's centre map in a window, and of the members' variance of that map."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """The possible plants of one class. Each array has an entry for each of them."""

    points: Points
    """Their x and y in the map's pixels, where the first pixel's centre is (0.5, 0.5)."""
    scores: NDArray[np.float64]
    """A candidate counts as a plant if its score reaches the threshold, which lies within 0–1."""
    probabilities: NDArray[np.float64]
    """An estimate of how probably each one is a plant, which follows from its score."""
    deviations: NDArray[np.float64]
    """The members' standard deviation at each one's peak, in plants (epistemic uncertainty)."""

    @classmethod
    def join(cls, parts: Iterable["Candidates"]) -> "Candidates":
        """Return the candidates of all parts, from the top of the map down."""
        none = cls(np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros(0))
        arrays = zip(*(vars(part).values() for part in (none, *parts)), strict=True)
        joined = cls(*map(np.concatenate, arrays))
        return joined.take(np.lexsort([-joined.scores, *joined.points.T]))

    def __len__(self) -> int:
        return len(self.points)

    def take(self, chosen: NDArray[np.integer] | NDArray[np.bool_]) -> "Candidates":
        """Return the candidates at those indices, or within that mask."""
        return Candidates(*(array[chosen] for array in vars(self).values()))

    def within(self, area: NDArray[np.bool_]) -> "Candidates":
        """Return those that lie in an area `(height, width)` of their map."""
        columns, rows = self.points.astype(int).T
        return self.take(area[rows, columns])

    def plants(self, threshold: float) -> "Candidates":
        """Return those that count as plants."""
        return self.take(self.scores >= threshold)

    @property
    def variances(self) -> NDArray[np.float64]:
        """What each one adds to the variance of a count, whether or not it counts as a plant."""
        return self.probabilities * (1 - self.probabilities)


@dataclass(frozen=True)
class CentreFinder:
    """The way from one class's centre map to its plants."""

    sigma: float
    """The σ of a plant's Gaussian, in the map's pixels."""
    threshold: float = USUAL_THRESHOLD
    """The score from which a candidate counts as a plant."""

    @property
    def step(self) -> int:
        """The side of a lattice cell, in pixels."""
        return max(int(self.sigma / _CELLS_PER_SIGMA), 1)

    @property
    def margin(self) -> int:
        """The number of pixels around a block that decide which plants it has."""
        return math.ceil((2 * _REACH + 4 * _BLUR) * self.sigma) + 3 * self.step

    def find(self, centres: Floats, variance: Floats | None = None) -> Candidates:
        """Return the candidates in a whole map `(height, width)`, which may be NaN on nodata."""
        spread = np.zeros_like(centres) if variance is None else variance
        whole = Window(0, 0, *centres.shape)
        return self.find_in(
            lambda part: (centres[part.slices], spread[part.slices]), whole, [whole]
        )

    def find_in(self, read: ReadMaps, whole: Window, blocks: Sequence[Window]) -> Candidates:
        """Return the candidates whose peaks lie in some blocks of a map, which must not overlap."""
        return Candidates.join(self._find_in_block(read, whole, block) for block in blocks)

    def _find_in_block(self, read: ReadMaps, whole: Window, block: Window) -> Candidates:
        step, margin = self.step, self.margin
        top, left = (max(edge - margin, 0) // step for edge in (block.top, block.left))
        around = Window(top * step, left * step, block.bottom + margin, block.right + margin)
        centres, variance = read(around.intersection(whole))
        codes = DENSITY_SCALE.encode(np.nan_to_num(centres))
        if not codes.any():
            return Candidates.join([])
        density = sum_cells(codes, step).astype(float) * DENSITY_SCALE.scale / step**2
        sigma = self.sigma / step
        terrain = scipy.ndimage.gaussian_filter(density, _BLUR * sigma, mode="constant")
        ripple = _RIPPLE * place_noise(terrain.shape, (top, left))
        terrain *= 1 + ripple
        is_peak = (terrain > _LOWEST_PEAK) & (terrain == scipy.ndimage.maximum_filter(terrain, 3))
        peaks = np.argwhere(is_peak)
        nudged = peaks + ripple[is_peak][:, None] * np.array([1, math.e])
        mass, centroids, axes = _moments(density, nudged, _REACH * sigma)
        rows, columns = (step * (peaks + np.array([top, left]))).T
        is_own = (block.top <= rows) & (rows < block.bottom)
        is_own &= (block.left <= columns) & (columns < block.right)
        expected = np.where(is_own, mass / (2 * math.pi * sigma**2), 0)
        owners, ranks = np.nonzero(expected[:, None] > np.arange(_MOST_IN_A_PEAK))
        scores = np.asarray(expected[owners] - ranks, float)
        # Plants that share a peak are spread along its longer axis.
        is_shared = (ranks > 0) | (expected[owners] > 1 + USUAL_THRESHOLD)
        sides = np.where(is_shared, np.take([-1, 1, 0, 2], ranks), 0)
        cells = centroids[owners] + sides[:, None] * axes[owners] + np.array([top, left])
        points = ((cells + 0.5) * step)[:, ::-1].clip(0.5, np.array(whole.shape[::-1]) - 0.5)
        corner = np.array([around.left, around.top])
        points = corner + _onto_data(points - corner, centres)
        spread = sum_cells(np.nan_to_num(variance), step)[*peaks[owners].T] / step**2
        probabilities = scipy.special.expit((scores - USUAL_THRESHOLD) / _SCORE_NOISE)
        return Candidates(points, scores, probabilities, np.sqrt(spread.astype(float)))


def _onto_data(points: Points, centres: Floats) -> Points:
    """Move each point that lies in a hole of a map to the nearest pixel with data."""
    is_nodata = np.isnan(centres)
    pixels = points[:, ::-1].astype(int).clip(0, np.subtract(centres.shape, 1))
    in_hole = is_nodata[*pixels.T]
    if in_hole.any():
        rim = np.argwhere(scipy.ndimage.binary_dilation(is_nodata) & ~is_nodata)[:, ::-1] + 0.5
        points[in_hole] = rim[scipy.spatial.KDTree(rim).query(points[in_hole])[1]]
    return points


def _moments(
    density: NDArray[np.float64], peaks: Points, reach: float
) -> tuple[NDArray[np.float64], Points, Points]:
    """Return the sum, the centroid and half the longer axis of the density around each peak.

    A cell belongs to its nearest peak, within `reach`. The axis is as long as two Gaussians would
    stand apart, to make the density that much longer than it is wide.
    """
    cells = np.argwhere(density > 0)
    distances, owners = scipy.spatial.KDTree(peaks).query(cells, distance_upper_bound=reach)
    is_near = np.isfinite(distances)
    cells, owners = cells[is_near], owners[is_near]
    weights = density[*cells.T]
    mass = np.bincount(owners, weights, len(peaks))
    down, across = (cells - peaks[owners]).T
    y, x, yy, xx, xy = (
        np.bincount(owners, weights * values, len(peaks)) / mass.clip(1e-12)
        for values in (down, across, down**2, across**2, down * across)
    )
    difference, product = (xx - x**2) - (yy - y**2), 2 * (xy - x * y)
    angle, length = np.arctan2(product, difference) / 2, np.hypot(product, difference) ** 0.5
    axes = length[:, None] * np.column_stack([np.sin(angle), np.cos(angle)])
    return mass.astype(float), peaks + np.column_stack([y, x]), axes
