"""Finding the ground under the plants, from the soil that a flight's map shows.

Each cell of about 25 cm gives one sample of the surface model, from its soil that is farthest from
the plants, since photogrammetry smears plants over the soil beside them. Without a terrain model,
the ground is a thin-plate spline through the samples. With one, it is that model plus a plane.
Either is fitted by hierarchical robust interpolation: first stiffly and from below, so that plants
that were taken for soil drop out, and then ever more closely.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import ndimage

from agriuq.calibration.conformal import Doubles
from agriuq.config.schema import IGNORE
from agriuq.field import map_reader
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.height.elevation_models import HeightModels
from agriuq.geo.windows import Window
from agriuq.progress import track
from agriuq.uncertainty import Floats

_CELL, _POINT_SPACING = 0.25, 0.015
"""The side of a cell, and the distance between the pixels that are looked at in it, in metres."""
_MOST_CELLS = 2_000_000
"""The number of cells, which is 12 ha, beyond which they grow so that memory does not."""
_LEAST_CLEARANCE, _FULL_CLEARANCE = 0.05, 0.25
"""The metres from the nearest plant at which soil begins to count, and counts fully."""
_NEIGHBOURHOOD = 9
"""The side, in cells, of the square in which samples are weighed against each other."""
_CLOSED_SHARE, _LEAST_DEPTH = 0.6, 0.03
"""Where plants cover more than this share, true soil lies at least these metres below them."""
_FEWEST_SAMPLES = 4
_STAGES = (1000, 0.15), (100, 0.1), (10, 0.06), (1, 0.04), (0.3, 0.03)
"""The spline's stiffness in each stage, and the least residual in metres that is then an outlier.

The first follows waves of over 12 m, and the last those of over 2 m, which leaves out ridges.
"""
_HALF_GAP, _REACH = 10, 2
"""The spline holds across gaps of twice the first number of cells, and the second beyond soil."""
_TILE, _TILE_MARGIN = 128, 32
"""The cells a side for which a spline is solved at once, and those around that it also sees."""
_LEAST_SPREAD = 0.1
"""A plane tilts only in directions in which the samples spread over this share of the plots."""
_MOST_PLANE_SAMPLES = 100_000

_Fit = Callable[[Doubles, float], Doubles]
"""A function from the samples' weights and a stiffness to the fitted ground at the samples."""


class _CellFigures(NamedTuple):
    """What the points of each cell show. All are 0 in a block without data."""

    elevation: Floats
    """The median of its clearest soil, which is that farthest from the plants."""
    row: Floats
    column: Floats
    """That soil's mean place in the cell, in points."""
    clearance: Floats
    """That soil's distance from the plants."""
    rise: Floats
    """How much higher the soil lies at about half that distance, or NaN if none does."""
    mapped: Floats
    plants: Floats
    """The shares of its points that have data, and that are plants."""
    tops: Floats
    """The plants' mean elevation."""


@dataclass(frozen=True, eq=False)
class SoilSamples:
    """The elevation of the visible soil in each cell. The arrays are `(rows, columns)`."""

    side: int
    """A cell's side in pixels."""
    elevations: Floats
    places: Floats
    """Where each was taken, `(2, rows, columns)`, in cells from the top and from the left."""
    weights: Floats
    """How far each is trusted, from 1 down to 0 for a cell without a sample."""
    rise: float = 0
    """The metres by which the soil usually rises from a sample halfway to the plants."""

    @classmethod
    def take(cls, maps: MapReader, models: HeightModels) -> "SoilSamples":
        """Sample the DSM less any DTM."""
        assert models.surface
        pixel = models.pixel
        coarsest = max(models.surface.raster.ground_resolution or pixel, pixel)
        least = max(_LEAST_CLEARANCE, 1.5 * coarsest)
        full = max(_FULL_CLEARANCE, 2 * least)
        step = max(round(_POINT_SPACING / pixel), 1)
        wanted = max(_CELL / pixel, math.sqrt(maps.whole.area / _MOST_CELLS), 4)
        side = step * math.ceil(wanted / step)
        margin = step * (math.ceil(full / pixel / step) + 2)
        shape = [math.ceil(length / side) for length in maps.shape]
        cells = np.zeros((len(_CellFigures._fields), *shape), np.float32)
        span = side * max(map_reader.SIDE // side, 1)
        for block in track("Finding the ground", maps.whole.split(span, span)):
            wide = _grown(block, margin, maps.whole)
            labels = maps.classes(wide)[::step, ::step]
            if labels.min() == IGNORE:
                continue
            inner = tuple(
                slice(s.start // step, math.ceil(s.stop / step)) for s in block.within(wide)
            )
            clearance = np.minimum(_clearance(labels) * step * pixel, full)[inner]
            elevations = models.read(block)[1][::step, ::step]
            own = _sample_cells(labels[inner], elevations, clearance, side // step)
            own.clearance[own.clearance < least] = 0
            into = cells[:, block.top // side :, block.left // side :]
            into[:, : len(own.row), : own.row.shape[1]] = own
        found = _CellFigures(*cells)
        places = np.indices(shape, np.float32)
        places += (np.array([found.row, found.column]) * step + 0.5) / side
        weights = _trust(found)
        rises = found.rise[(weights > 0.5) & np.isfinite(found.rise)]
        rise = float(np.median(rises)) if rises.size else 0
        return cls(side, found.elevation, places, weights, rise)


@dataclass(frozen=True, eq=False)
class GroundLevel:
    """The level of the ground in the DSM less any DTM, where it is known."""

    side: int
    """A cell's side in pixels."""
    nodes: Floats
    """The level at every second corner of the cells. It is bilinear between them."""
    known: NDArray[np.bool_]
    """Whether it is known in each cell."""
    scatter: float = 0
    """The robust standard deviation of the soil about a plane, in metres. A spline has none."""

    @classmethod
    def interpolated(cls, soil: SoilSamples) -> "GroundLevel":
        """Return a spline through the samples, which is known between and close to them."""
        whole = Window(0, 0, *soil.weights.shape)
        nodes, known = np.zeros(_node_shape(whole), np.float32), np.zeros(whole.shape, bool)
        for tile in whole.split(_TILE, _TILE):
            wide = _grown(tile, _TILE_MARGIN, whole)
            has_soil = soil.weights[wide.slices] > 0
            if has_soil.sum() < _FEWEST_SAMPLES:
                continue
            elevations, weights, *places = (
                values[wide.slices][has_soil].astype(float)
                for values in (soil.elevations, soil.weights, *soil.places)
            )
            at = (np.array(places) - [[wide.top], [wide.left]]) / 2
            own, has_soil[has_soil] = _fit_spline(at, elevations, weights, _node_shape(wide))
            known[tile.slices] = _enclosed(has_soil)[tile.within(wide)]
            height, width = _node_shape(tile)
            top, left = (part.start // 2 for part in tile.within(wide))
            into = nodes[tile.top // 2 :, tile.left // 2 :]
            into[:height, :width] = own[top : top + height, left : left + width]
        return cls(soil.side, nodes, known)

    @classmethod
    def planar(cls, soil: SoilSamples, bounds: Doubles) -> "GroundLevel":
        """Return the offset and tilt of a DSM against its DTM, from soil anywhere in the flight.

        `bounds` are the plots' left, top, right and bottom in pixels.
        """
        shape = _node_shape(Window(0, 0, *soil.weights.shape))
        chosen = np.flatnonzero(soil.weights)
        if len(chosen) < _FEWEST_SAMPLES:
            return cls(soil.side, np.zeros(shape, np.float32), np.zeros(soil.weights.shape, bool))
        chosen = chosen[:: math.ceil(len(chosen) / _MOST_PLANE_SAMPLES)]
        elevations, prior = (a.flat[chosen].astype(float) for a in (soil.elevations, soil.weights))
        places = soil.places.reshape(2, -1)[:, chosen].T.astype(float)
        half_size = np.maximum((bounds[2:] - bounds[:2])[::-1] / soil.side / 2, 2 * _REACH)

        def plane(weights: Doubles, at: Doubles) -> Doubles:
            centre, level = (np.average(a, 0, weights) for a in (places, elevations))
            offsets, shares = (places - centre) / half_size, weights / weights.sum()
            spread = (offsets.T * shares) @ offsets
            inverse = scipy.linalg.pinvh(spread, atol=_LEAST_SPREAD**2)
            tilt = inverse @ (offsets.T * shares) @ (elevations - level)
            return np.asarray(level + (at - centre) @ (tilt / half_size))

        weights = _robust_weights(lambda own, _: plane(own, places), elevations, prior)
        scatter = _deviation(elevations - plane(weights, places), prior)
        nodes = plane(weights, np.moveaxis(np.indices(shape, np.float64) * 2, 0, -1))
        return cls(soil.side, nodes.astype(np.float32), np.ones(soil.weights.shape, bool), scatter)

    def read(self, window: Window) -> Floats:
        """Return the level under a window's pixels `(height, width)`, or NaN where unknown."""
        rows, columns = ((np.arange(s.start, s.stop) + 0.5) / self.side for s in window.slices)
        down, across = map(_linear_weights, (rows / 2, columns / 2), self.nodes.shape)
        level = (across @ (down @ self.nodes).T).T
        known = self.known[np.ix_(rows.astype(int), columns.astype(int))]
        return np.where(known, level, np.nan).astype(np.float32)


def _grown(window: Window, margin: int, whole: Window) -> Window:
    top, left = window.top - margin, window.left - margin
    return Window(top, left, window.bottom + margin, window.right + margin).intersection(whole)


def _node_shape(cells: Window) -> tuple[int, int]:
    height, width = (math.ceil(length / 2) + 1 for length in cells.shape)
    return height, width


def _clearance(labels: NDArray[np.uint8]) -> Doubles:
    """Return the distance from each point of soil to the plants, not counting specks of them."""
    plants = ndimage.uniform_filter(((labels > 0) & (labels != IGNORE)).astype(np.float32), 3) > 0.5
    distances = ndimage.distance_transform_edt(~plants) if plants.any() else np.inf
    return np.where(labels == 0, distances, 0)


def _sample_cells(
    labels: NDArray[np.uint8], elevations: Floats, clearance: Doubles, side: int
) -> _CellFigures:
    """Return the figures of each square of `side` points."""
    rows, columns = (math.ceil(length / side) for length in labels.shape)

    def by_cell(values: NDArray[np.generic], fill: float) -> Doubles:
        padded = np.full((rows * side, columns * side), fill, float)
        padded[: len(values), : values.shape[1]] = values
        return padded.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows, columns, -1)

    points = by_cell(elevations, np.nan)
    has_data = np.isfinite(points) & (by_cell(labels, IGNORE) != IGNORE)
    clear = by_cell(clearance, 0) * has_data
    widest = clear.max(2)
    chosen = clear > 0.8 * widest[..., None]
    halfway = abs(clear - 0.55 * widest[..., None]) < 0.15 * widest[..., None]
    elevation = _median(points, chosen)
    count = np.maximum(chosen.sum(2), 1)
    row, column = (chosen @ at / count for at in np.divmod(np.arange(side**2), side))
    plants = (by_cell(labels, 0) > 0) & has_data
    return _CellFigures(
        elevation=np.nan_to_num(elevation),
        row=row,
        column=column,
        clearance=widest,
        rise=_median(points, halfway) - elevation,
        mapped=has_data.mean(2),
        plants=plants.mean(2),
        tops=np.where(plants, points, 0).sum(2) / np.maximum(plants.sum(2), 1),
    )


def _median(points: Doubles, chosen: NDArray[np.bool_]) -> Floats:
    """Return the median of each cell's chosen points, or NaN. It is faster than `nanmedian`."""
    ordered, count = np.sort(np.where(chosen, points, np.nan)), chosen.sum(2)
    middles = np.stack([(count - 1) // 2, count // 2], 2)
    return np.asarray(np.take_along_axis(ordered, middles, 2).mean(2))


def _trust(cells: _CellFigures) -> Floats:
    """Return the weights of the cells' samples.

    A narrow gap counts for little beside a wide one. A gap in a closed canopy that is no lower than
    all plants around it is a shadow or a yellow leaf, or the DSM has not seen into it.
    """
    widest = np.maximum(ndimage.maximum_filter(cells.clearance, _NEIGHBOURHOOD), _LEAST_CLEARANCE)
    excess = ndimage.uniform_filter(cells.plants - _CLOSED_SHARE * cells.mapped, _NEIGHBOURHOOD)
    lowest = ndimage.minimum_filter(np.where(cells.plants > 0.25, cells.tops, np.inf), 5)
    is_canopy = (excess > 0) & (lowest < cells.elevation + _LEAST_DEPTH)
    return np.asarray(np.where(is_canopy, 0, cells.clearance / widest) ** 6)


def _robust_weights(fit: _Fit, elevations: Doubles, prior: Doubles) -> Doubles:
    """Return the samples' `prior` weights, lowered for outliers, and most for those above."""
    weights = prior
    for _ in range(4):  # These steps approach the stiff surface under three quarters of them.
        residuals = elevations - fit(weights, _STAGES[0][0])
        weights = prior * np.where(residuals > 0, 1, 3) * 0.02 / np.maximum(abs(residuals), 0.02)
    for stiffness, least in _STAGES:
        residuals = elevations - fit(weights, stiffness)
        below = residuals <= max(residuals.min(), 0)
        # Plants inflate the deviation of all residuals, and pits that of those below.
        deviation = min(_deviation(residuals, prior), _deviation(residuals[below], prior[below]))
        limit = max(4 * deviation, least)
        shares = residuals / np.where(below, 2 * limit, limit)
        weights = prior * np.square(np.maximum(1 - np.square(shares), 0))  # Tukey's biweight.
    return weights


def _deviation(residuals: Doubles, weights: Doubles) -> float:
    """Return a standard deviation about 0, from the weighted median of the residuals' sizes."""
    order = np.argsort(abs(residuals))
    totals = weights[order].cumsum()
    return 1.4826 * float(abs(residuals[order[np.searchsorted(totals, totals[-1] / 2)]]))


def _fit_spline(
    places: Doubles, elevations: Doubles, prior: Doubles, shape: tuple[int, int]
) -> tuple[Doubles, NDArray[np.bool_]]:
    """Return a robust thin-plate spline's nodes, and which samples it kept.

    `places` `(2, samples)` are in nodes. It minimises the weighted squared residuals plus the
    stiffness times the squared second differences.
    """
    sparse = scipy.sparse
    down, across = map(_linear_weights, places, shape)
    design = sparse.kron(down, np.ones((1, shape[1])), "csr").multiply(
        sparse.kron(np.ones((1, shape[0])), across, "csr")
    )

    def roughness(*orders: int) -> scipy.sparse.csr_array:
        parts = (np.diff(np.eye(n), order, axis=0) for n, order in zip(shape, orders, strict=True))
        return sparse.kron(*(sparse.csr_array(part.T @ part) for part in parts), "csr")

    bending = roughness(2, 0) + 2 * roughness(1, 1) + roughness(0, 2)
    tension = 1e-3 * (roughness(1, 0) + roughness(0, 1))  # It levels what the samples leave open.

    def solve(weights: Doubles, stiffness: float) -> Doubles:
        weighted = design.T @ sparse.diags_array(weights)
        lower = sparse.tril(weighted @ design + stiffness * bending + tension, format="coo")
        bands = np.zeros((2 * shape[1] + 1, math.prod(shape)))
        bands[lower.row - lower.col, lower.col] = lower.data
        return np.asarray(scipy.linalg.solveh_banded(bands, weighted @ elevations, lower=True))

    weights = _robust_weights(lambda *given: design @ solve(*given), elevations, prior)
    return solve(weights, _STAGES[-1][0]).reshape(shape), weights > 0


def _linear_weights(places: Doubles, nodes: int) -> "scipy.sparse.csr_array":
    """Return the matrix `(places, nodes)` that interpolates linearly between a line of nodes."""
    knots = np.arange(-1.0, nodes + 1)
    return scipy.interpolate.BSpline.design_matrix(places.clip(0, nodes - 1), knots, 1)


def _enclosed(has_soil: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the cells in narrow gaps between those with soil, or close to either.

    That is a morphological closing, and then a dilation.
    """
    pad = _HALF_GAP + 1
    is_far = ndimage.distance_transform_edt(~np.pad(has_soil, pad)) > _HALF_GAP
    is_enclosed = ndimage.distance_transform_edt(~is_far) > _HALF_GAP - _REACH
    return np.asarray(is_enclosed[pad:-pad, pad:-pad])
