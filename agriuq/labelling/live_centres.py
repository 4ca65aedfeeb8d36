"""The live counter's classifier: a logistic regression from a cell's features to a centre map.

It learns from the cells whose plants are known: those in counted areas, and those close to a click.
Other ground is not known to be empty, so it has only a small weight, with the peaks of the
vegetation index for its plants. The fit is convex, so one more click moves few dots.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from agriuq.counting.lattice import place_noise
from agriuq.datasets.instances import Points
from agriuq.geo.windows import Window
from agriuq.labelling.live_features import CellFeatures, CellTile
from agriuq.uncertainty import Floats

PEAK_MARGIN = 6
"""The number of cells around a peak that decide whether and where it is one."""
_SIGMA = 1.1
"""The σ of a plant's Gaussian. Like all lengths here, it is in cells."""
_PEAK_BLUR, _LOWEST_PEAK, _RIPPLE = 0.6, 0.02, 1e-4
_DRAFT_BLUR, _DRAFT_THRESHOLD = 1.2, 0.25
_NEAR_CLICK, _MATCH = 2.5, 4
"""How far around a click the plants are known, and how far a peak may be from its plant."""
_CLICK_WEIGHT = 4.0
"""The weight of a cell near a click, where one in a counted area has 1."""
_GROUND_PLANTS, _GROUND_CELLS = 10, 1200
"""All unknown ground weighs as much as this many counted plants or, if it has none, cells."""
_GREEN, _BARE_WEIGHT = 0.05, 5.0
"""The vegetation below which ground is bare, and how much surer it then is to have no plant."""
_RIDGE, _NEWTON_STEPS = 25.0, 25
_GREEN_SHARE, _BARE_SHARE = 0.25, 0.1
"""The shares of the cells away from any plant or mark that are drawn, with and without leaves."""
_USUAL_THRESHOLD, _THRESHOLD_PRIOR = 0.18, 4.0
"""The height of a plant's peak before any click, and the cost in wrong dots of leaving it."""
_THRESHOLDS = np.geomspace(0.03, 0.7, 64)
_MISS_COST, _SHARPNESS = 1.3, 6
"""The cost of a missed plant against a false dot, and how sharply a threshold tells them apart."""


@dataclass(frozen=True)
class KnownPlants:
    """What a user has said about one class in and around a tile, in the image's pixels."""

    plants: tuple[tuple[float, float], ...] = ()
    marks: tuple[tuple[float, float], ...] = ()
    """The places that have no plant of this class."""
    counted: tuple[shapely.Geometry, ...] = ()
    """The areas in which `plants` is complete."""
    hidden: tuple[shapely.Geometry, ...] = ()
    """The check windows, from which nothing may be learnt."""


@dataclass(frozen=True, eq=False)
class TileLesson:
    """A tile with a centre map to learn, and each cell's weight. The arrays are `(cells,)`."""

    tile: CellTile
    features: CellFeatures
    plants: Points
    targets: NDArray[np.float64]
    weights: NDArray[np.float64]
    """It is 0 where the cell teaches nothing."""
    chances: NDArray[np.float64]
    """Each cell's chance to be drawn for the fit, which is low where most cells are alike."""

    @classmethod
    def of_clicks(cls, tile: CellTile, features: CellFeatures, known: KnownPlants) -> "TileLesson":
        """Return the lesson of the cells whose plants are known."""
        plants, marks = (np.reshape(points, (-1, 2)) for points in (known.plants, known.marks))
        is_near = _distances(tile, np.vstack([plants, marks])) <= _NEAR_CLICK
        weights = np.where(_within(tile, known.counted), 1, _CLICK_WEIGHT * is_near)
        return cls._of(tile, features, plants, weights * ~_within(tile, known.hidden), is_near)

    @classmethod
    def of_ground(
        cls, tile: CellTile, features: CellFeatures, known: KnownPlants, is_drafted: bool
    ) -> "TileLesson":
        """Return the lesson of the other cells: the vegetation's peaks if drafted, or no plants."""
        peaks, heights = find_peaks(features.vegetation, tile.cells, _DRAFT_BLUR)
        plants = tile.cell * peaks[(heights >= _DRAFT_THRESHOLD) & is_drafted]
        clicks = np.reshape([*known.plants, *known.marks], (-1, 2))
        is_unknown = _distances(tile, clicks) > _MATCH
        is_unknown &= ~_within(tile, [*known.counted, *known.hidden])
        is_near = _distances(tile, plants) <= _NEAR_CLICK
        is_bare = scipy.ndimage.gaussian_filter(features.vegetation, 1).ravel() < _GREEN
        weights = np.where(is_unknown, np.where(is_bare & is_drafted, _BARE_WEIGHT, 1.0), 0.0)
        return cls._of(tile, features, plants, weights, is_near)

    @classmethod
    def _of(
        cls,
        tile: CellTile,
        features: CellFeatures,
        plants: Points,
        weights: NDArray[np.float64],
        is_near: NDArray[np.bool_],
    ) -> "TileLesson":
        targets = np.exp(-((_distances(tile, plants) / _SIGMA) ** 2) / 2)
        is_green = features.vegetation.ravel() >= _GREEN
        chances = np.select([is_near, is_green], [1, _GREEN_SHARE], _BARE_SHARE)
        return cls(tile, features, plants, targets, weights * features.valid.ravel(), chances)

    @cached_property
    def drawn(self) -> NDArray[np.bool_]:
        """The mask of the cells that the fit uses, which are the same ones each time."""
        cells = self.tile.cells
        noise = place_noise(cells.shape, (cells.top, cells.left)).ravel()
        return np.asarray((self.weights > 0) & (noise < self.chances))


@dataclass(frozen=True, eq=False)
class CentreClassifier:
    """A logistic regression on standardised features, with the height of a plant's peak."""

    mean: Floats
    scale: Floats
    weights: NDArray[np.float64]
    """One for each feature, and then the bias."""
    threshold: float = _USUAL_THRESHOLD

    @classmethod
    def of_ground(cls, ground: Sequence[TileLesson]) -> "CentreClassifier":
        """Return the classifier before any click, which knows only the ground's lessons."""
        values = np.vstack([x.features.values[x.drawn] for x in ground]).astype(np.float32)
        scale = ground[0].features.gains / (values.std(0) + 1e-3)
        untaught = cls(values.mean(0), scale, np.append(np.zeros(len(scale)), -4))
        if not any(len(lesson.plants) for lesson in ground):
            return untaught
        return untaught._fitted(dict.fromkeys(ground, 1))

    def taught(
        self, clicked: Sequence[TileLesson], ground: Sequence[TileLesson]
    ) -> "CentreClassifier":
        """Return the classifier that has learnt the clicks, and otherwise stays near this one."""
        plants = sum(len(lesson.plants) for lesson in ground)
        cells = sum(lesson.weights.sum() for lesson in ground)
        share = min(_GROUND_PLANTS / plants if plants else _GROUND_CELLS / (cells + 1), 1)
        fitted = self._fitted(dict.fromkeys(clicked, 1.0) | dict.fromkeys(ground, share))
        return replace(fitted, threshold=fitted._best_threshold(clicked))

    def adopted(self, lesson: TileLesson, other: "CentreClassifier") -> TileLesson:
        """Return another flight's lesson, with its features as they would be in this one's light.

        Otherwise a fit would tell the flights apart by their tints, and learn nothing for its own.
        """
        values = (lesson.features.values - other.mean) * other.scale / self.scale + self.mean
        return replace(lesson, features=replace(lesson.features, values=values.astype(np.float16)))

    def centre_map(self, features: CellFeatures) -> Floats:
        """Return a tile's centre map `(rows, columns)`, which is 0 on nodata."""
        weights = (self.scale * self.weights[:-1]).astype(np.float32)
        logits = (features.values - self.mean) @ weights + np.float32(self.weights[-1])
        centres: Floats = scipy.special.expit(logits).reshape(features.valid.shape)
        return np.where(features.valid, centres, np.float32(0))

    def _fitted(self, lessons: Mapping[TileLesson, float]) -> "CentreClassifier":
        """Return the fit to lessons of those weights, with a ridge penalty on the way from here."""
        values = np.vstack([x.features.values[x.drawn] for x in lessons])
        targets = np.concatenate([x.targets[x.drawn] for x in lessons])
        weights = np.concatenate([(w * x.weights / x.chances)[x.drawn] for x, w in lessons.items()])
        design = np.ones((len(values), len(self.weights)), np.float32)
        design[:, :-1] = (values - self.mean) * self.scale
        return replace(self, weights=logistic_regression(design, targets, weights, self.weights))

    def _best_threshold(self, clicked: Sequence[TileLesson]) -> float:
        """Return the threshold with the fewest wrong dots where the plants are known."""
        costs = _THRESHOLD_PRIOR * np.log(_THRESHOLDS / _USUAL_THRESHOLD) ** 2
        for lesson in clicked:
            tile = lesson.tile
            peaks, heights = find_peaks(self.centre_map(lesson.features), tile.cells)
            columns, rows = (peaks.astype(int) - (tile.cells.left, tile.cells.top)).T
            is_known = lesson.weights.reshape(tile.cells.shape)[rows, columns] > 0
            peaks, heights = peaks[is_known], heights[is_known]
            is_plant = _stand_for_plants(peaks, heights, lesson.plants / tile.cell)
            shown = scipy.special.expit(_SHARPNESS * np.log(heights[:, None] / _THRESHOLDS))
            costs += _MISS_COST * (1 - shown[is_plant]).sum(0) + shown[~is_plant].sum(0)
        return float(_THRESHOLDS[costs.argmin()])


def logistic_regression(
    design: Floats,
    targets: NDArray[np.float64],
    weights: NDArray[np.float64],
    prior: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Minimise the weighted cross-entropy plus a ridge around `prior`, by Newton's method."""
    ridge = np.append(np.full(len(prior) - 1, _RIDGE), 1)

    def loss(solution: NDArray[np.float64]) -> float:
        logits = design @ solution.astype(np.float32)
        entropy = weights @ (np.logaddexp(0, logits) - targets * logits)
        return float(entropy + ridge @ (solution - prior) ** 2 / 2)

    solution, lowest = prior, loss(prior)
    for _ in range(_NEWTON_STEPS):
        p = scipy.special.expit(design @ solution.astype(np.float32))
        gradient = (weights * (p - targets)).astype(np.float32) @ design
        gradient = gradient + ridge * (solution - prior)
        # The floor keeps the products out of the slow, subnormal range of float32.
        scaled = design * np.sqrt(weights * p * (1 - p) + 1e-12).astype(np.float32)[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(ridge), gradient)
        if gradient @ step < 0.01:
            break
        for length in 0.5 ** np.arange(12):
            reached = loss(solution - length * step)
            if reached < lowest:
                solution, lowest = solution - length * step, reached
                break
    return solution


def find_peaks(
    values: Floats, cells: Window, blur: float = _PEAK_BLUR
) -> tuple[Points, NDArray[np.float64]]:
    """Return the x and y, in cells, and the height of each peak in a map of those cells.

    A peak is one plant. Sums of this map are too rough to tell two plants from a large one.
    """
    terrain = scipy.ndimage.gaussian_filter(values.astype(float), blur)
    terrain *= 1 + _RIPPLE * place_noise(cells.shape, (cells.top, cells.left))
    is_peak = (terrain == scipy.ndimage.maximum_filter(terrain, 3)) & (terrain > _LOWEST_PEAK)
    rows, columns = np.nonzero(is_peak)
    padded, heights = np.pad(terrain, 1, "edge"), terrain[is_peak]
    points = np.column_stack([columns + cells.left, rows + cells.top]) + 0.5
    for axis, (down, across) in enumerate([(0, 1), (1, 0)]):
        before, after = (padded[rows + 1 + s * down, columns + 1 + s * across] for s in (-1, 1))
        # The top of the parabola through three cells.
        shift = (after - before) / (2 * (2 * heights - before - after) + 1e-12)
        points[:, axis] += shift.clip(-0.45, 0.45)
    return np.asarray(points, float), heights


def _stand_for_plants(
    peaks: Points, heights: NDArray[np.float64], plants: Points
) -> NDArray[np.bool_]:
    """Return which peaks have a plant of their own, where the higher ones choose first."""
    distances = scipy.spatial.distance.cdist(peaks, plants)
    is_plant = np.zeros(len(peaks), bool)
    for peak in np.argsort(-heights):
        if distances[peak].min(initial=np.inf) <= _MATCH:
            is_plant[peak] = True
            distances[:, distances[peak].argmin()] = np.inf
    return is_plant


def _distances(tile: CellTile, points: Points) -> NDArray[np.float64]:
    """Return each cell's distance in cells to the nearest point, or infinity if that is far."""
    tree = scipy.spatial.KDTree(points)
    distances, _ = tree.query(tile.centres, distance_upper_bound=PEAK_MARGIN * tile.cell)
    return np.asarray(distances / tile.cell)


def _within(tile: CellTile, areas: Sequence[shapely.Geometry]) -> NDArray[np.bool_]:
    return np.asarray(shapely.intersects_xy(shapely.union_all(areas), *tile.centres.T))
