"""Fitting a class's threshold or splitting to labelled plants, and measuring its counts' errors."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy
import skimage
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.counting.centres import USUAL_THRESHOLD, Candidates
from agriuq.counting.matching import MATCH_SIGMAS, count_matches
from agriuq.counting.splitting import Splitting, find_basins, typical_radius
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.datasets.instances import CROWD, InstanceMask, Points, neighbour_distances

_THRESHOLDS = np.arange(15, 91) / 100
_THRESHOLD_DEVIATION = 0.08
"""How far a threshold is expected to lie from the usual one, before any plant is seen."""
_SOFTNESS = 0.02
"""The width of the step by which a candidate counts in a fit, so that no single one decides."""
_VARIANCE_PER_PLANT = 0.1
"""What each plant is taken to add to the variance of a count, in the fit of a threshold."""
_BLURS = 0.12, 0.18, 0.25, 0.35, 0.5, 0.7, 1.0
_LEAST_AREAS = 0.005, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.3, 0.4
_SLIVER = 0.5
"""The share of a typical plant's area below which one that the image's edge cuts is not counted."""
_SPECK, _FRAGMENT, _GAP = 0.05, 0.25, 3
"""In a corrected draft, the shares of a typical plant's area below which a patch is no plant: on
its own, and within that many pixels of a larger one."""

Mistakes = NDArray[np.int64]
"""The false and the missed plants, and all that are found, at each candidate: `(candidates, 3)`."""


@dataclass(frozen=True, eq=False)
class CountedImage:
    """One class's candidates and labelled points, in the area of an image where all are known."""

    candidates: Candidates
    points: Points
    pixels: int
    sigma: float
    """The σ of a plant's Gaussian, in the image's pixels."""

    @classmethod
    def of(
        cls, candidates: Candidates, points: Points, area: NDArray[np.bool_], sigma: float
    ) -> "CountedImage":
        """Keep what lies in an `area` `(height, width)`. Candidates may lie beyond its image."""
        inside = candidates.take(_is_in(candidates.points, area))
        return cls(inside, points[_is_in(points, area)], int(area.sum()), sigma)


def _is_in(points: Points, area: NDArray[np.bool_]) -> NDArray[np.bool_]:
    cells = np.floor(points).astype(int).clip(-1, area.shape[::-1]) + 1
    return np.asarray(np.pad(area, 1)[cells[:, 1], cells[:, 0]])


def fit_threshold(candidates_by_image: Sequence[Candidates], true_counts: Sequence[int]) -> float:
    """Return the threshold at which the images together have as many plants as are labelled.

    It lies within 0.15–0.9, and stays near the usual threshold where few plants speak against that.
    """
    return _best_threshold(_soft_counts(Candidates.join(candidates_by_image)), sum(true_counts))


def _soft_counts(candidates: Candidates) -> NDArray[np.float64]:
    """Return the number of plants at each of `_THRESHOLDS`."""
    above = (candidates.scores[:, None] - _THRESHOLDS) / _SOFTNESS
    return np.asarray(scipy.special.expit(above).sum(0))


def _best_threshold(found: NDArray[np.float64], true: int) -> float:
    """Return the most probable threshold under a normal prior, given the `_soft_counts`."""
    misfit = (found - true) ** 2 / (1 + _VARIANCE_PER_PLANT * true)
    prior = ((_THRESHOLDS - USUAL_THRESHOLD) / _THRESHOLD_DEVIATION) ** 2
    return float(_THRESHOLDS[np.argmin(misfit + prior)])


@dataclass(frozen=True, eq=False)
class CountCalibration:
    """One class's fitted splitting or threshold, with its errors on the labelled images.

    The fields' names are the saved tensors' names.
    """

    splitting: Splitting | None
    """The watershed's sizes, or None for a class that is counted by its centres."""
    errors: NDArray[np.int64]
    """Each image's true count less the found one, with a fit on the other images."""
    mistakes: NDArray[np.int64]
    """Each image's false and missed plants together, with that same fit."""
    counts: NDArray[np.int64]
    """The plants that were found in each image."""
    pixels: NDArray[np.int64]
    """The pixels of each image in which all plants are labelled."""
    variances: NDArray[np.float64] | None = None
    """Each image's sum of `Candidates.variances`, or 0 for a watershed, unless `NOT_MEASURED`."""
    threshold: float | None = None
    """The score from which a candidate counts, for a class that is counted by its centres."""

    @classmethod
    def of_splitting(
        cls, radius: float, mistakes: Sequence[Mistakes], pixels: Sequence[int]
    ) -> "CountCalibration":
        """Choose the splitting that is best over the images whose `count_mistakes` are given."""
        total = np.sum(mistakes, axis=0)
        false, missed, found = np.transpose([own[_best(total - own)] for own in mistakes])
        blur, least_area = list(product(_BLURS, _LEAST_AREAS))[_best(total)]
        splitting, variances = Splitting(radius, blur, least_area), np.zeros(len(mistakes))
        return cls(splitting, missed - false, missed + false, found, np.array(pixels), variances)

    @classmethod
    def of_centres(cls, images: Sequence[CountedImage]) -> "CountCalibration":
        """Fit the threshold that takes the bias out of the images' counts."""
        soft = np.array([_soft_counts(image.candidates) for image in images])
        true = np.array([len(image.points) for image in images])
        found, matches = np.zeros((2, len(images)), np.int64)
        for place, image in enumerate(images):
            threshold = _best_threshold(soft.sum(0) - soft[place], true.sum() - true[place])
            plants = image.candidates.plants(threshold).points
            found[place] = len(plants)
            matches[place] = count_matches(plants, image.points, MATCH_SIGMAS * image.sigma)
        return cls(
            splitting=None,
            errors=true - found,
            mistakes=true + found - 2 * matches,
            counts=found,
            pixels=np.array([image.pixels for image in images]),
            variances=np.array([image.candidates.variances.sum() for image in images]),
            threshold=_best_threshold(soft.sum(0), true.sum()),
        )


def _best(mistakes: Mistakes) -> int:
    """Return the candidate with the fewest false or missed plants, whichever are more.

    That also balances the two, so that they cancel in a large plot. Of equal candidates, the one
    whose neighbours do best is taken, since it has most room for other ground.
    """
    worse = mistakes[:, :2].max(1).reshape(len(_BLURS), -1).astype(float)
    around = scipy.ndimage.gaussian_filter(worse, 1.5, mode="constant", cval=worse.max())
    return int(np.lexsort([around.ravel(), worse.ravel()])[0])


class CountFitter:
    """A collector of the watershed's mistakes in labelled images, as their predictions come in."""

    def __init__(
        self, samples: Sequence[Sample], labels: Collection[int], from_drafts: bool = False
    ) -> None:
        """Measure the typical plant of each class in `labels`, where it is outlined or clicked.

        `from_drafts` says that the labels are a model's with corrections, which leave specks.
        """
        self.from_drafts = from_drafts
        areas: dict[int, list[int]] = defaultdict(list)
        spacings: dict[int, list[float]] = defaultdict(list)
        for found in map(Sample.read_all_labels, samples):
            if not found.instances:
                continue
            for label in labels:
                mask, points = found.instances.mask, found.instances.points_of(label)
                numbers = mask[(mask > 0) & (found.labels == label)]
                if len(numbers):
                    areas[label] += np.unique_counts(numbers).counts.tolist()
                elif found.instances.are_clicked and len(points) > 1:
                    spacings[label] += neighbour_distances(points).tolist()
        self.clicked = set(spacings)
        self.radii = {label: float(np.median(own)) / 3 for label, own in spacings.items()}
        self.radii |= {label: typical_radius(own, own) for label, own in areas.items()}
        self.mistakes: dict[int, list[Mistakes]] = defaultdict(list)
        self.pixels: dict[int, list[int]] = defaultdict(list)

    def add(self, example: Example, predicted: NDArray[np.integer]) -> None:
        """Compare one image's predicted classes `(height, width)` with its instances."""
        instances = example.instances
        if not instances:
            return
        for label, radius in self.radii.items():
            labels, plants, area = example.labels, instances.mask, example.counted_area_of(label)
            if not area.any():
                continue
            if instances.are_clicked and label in self.clicked:
                plants = _discs(instances.points_of(label), radius, area.shape)
                labels = np.where(area, label * (plants > 0), IGNORE).astype(np.uint8)
            elif self.from_drafts:
                plants = _without_specks(plants, radius)
            pixels = int(np.count_nonzero(labels != IGNORE))
            mistakes = count_mistakes(predicted == label, labels, plants, label, radius)
            if pixels and mistakes is not None:
                self.mistakes[label].append(mistakes)
                self.pixels[label].append(pixels)

    def fit(self) -> dict[int, CountCalibration]:
        """Return the calibration of each class that could be counted, by its index."""
        return {
            label: CountCalibration.of_splitting(self.radii[label], mistakes, self.pixels[label])
            for label, mistakes in self.mistakes.items()
        }


def count_mistakes(
    predicted: NDArray[np.bool_], labels: Labels, instances: InstanceMask, label: int, radius: float
) -> Mistakes | None:
    """Compare the plants in one image's `predicted` mask of a class with its true instances.

    A found plant stands for the instance that it overlaps most, and a second one on the same
    instance is false. The result is None if a crowd leaves the true count unknown.
    """
    truth = np.where(labels == label, instances, 0)
    if (truth == CROWD).any():
        return None
    typical = Splitting(radius)
    predicted = predicted & (labels != IGNORE)
    slivers = _slivers(truth, labels, _SLIVER * typical.typical_area)
    true_count = len(np.setdiff1d(truth[truth > 0], slivers))
    rows, columns = np.nonzero(predicted)
    beneath, pixels = truth[rows, columns], typical.on_lattice(predicted)
    mistakes = []
    for blur in _BLURS:
        basins = find_basins(Splitting(radius, blur).terrain(pixels))
        owners = basins[rows // typical.step, columns // typical.step]
        areas = np.bincount(owners, minlength=1)
        matches = _largest_overlaps(owners, beneath, len(areas))
        for least_area in _LEAST_AREAS:
            found = matches[areas >= least_area * typical.typical_area]
            found = found[~np.isin(found, slivers)]
            hits = np.count_nonzero(np.unique(found))
            mistakes.append((len(found) - hits, true_count - hits, len(found)))
    return np.array(mistakes)


def scraps(example: Example, label: int, radius: float) -> NDArray[np.bool_]:
    """Return the mask of a class's outlines in a check window that are no plants of that window.

    A corrected draft has specks, and slivers of plants that stand beyond its edge.
    """
    assert example.instances
    outlines = np.where(example.labels == label, example.instances.mask, 0)
    plants = _without_specks(outlines, radius)
    slivers = _slivers(plants, example.labels, _SLIVER * Splitting(radius).typical_area)
    is_scrap = (plants != outlines) | np.isin(plants, slivers)
    # The centroid of a bent outline may lie beside it.
    return np.asarray(scipy.ndimage.maximum_filter(is_scrap, 2 * _GAP + 1))


def _discs(points: Points, radius: float, shape: tuple[int, ...]) -> InstanceMask:
    """Number each pixel by the nearest point within `radius`, as if that plant were outlined."""
    seeds = np.zeros(shape, np.int32)
    columns, rows = points.astype(int).T
    seeds[rows, columns] = 1 + np.arange(len(points))
    return np.asarray(skimage.segmentation.expand_labels(seeds, radius))


def _without_specks(instances: InstanceMask, radius: float) -> InstanceMask:
    """Return the instances without those that are specks, or fragments of a larger plant."""
    numbers = instances.clip(0)
    areas = np.where(numbers, np.bincount(numbers.ravel())[numbers], 0)
    shares = areas / Splitting(radius).typical_area
    beside_larger = np.unique(numbers[scipy.ndimage.maximum_filter(areas, 2 * _GAP + 1) > areas])
    least = np.where(np.isin(numbers, beside_larger), _FRAGMENT, _SPECK)
    return np.where((numbers > 0) & (shares < least), 0, instances)


def _slivers(truth: InstanceMask, labels: Labels, least_pixels: float) -> InstanceMask:
    """Return the small instances at the edge of the labelled area, which mostly lie beyond it."""
    at_edge = scipy.ndimage.maximum_filter(labels == IGNORE, 3, mode="constant", cval=True)
    numbers, areas = np.unique_counts(truth[truth > 0])
    return np.intersect1d(numbers[areas < least_pixels], truth[at_edge])


def _largest_overlaps(owners: InstanceMask, beneath: InstanceMask, count: int) -> InstanceMask:
    """Return the instance that most pixels of each of `count` basins lie on, or 0 for none."""
    base = int(beneath.max(initial=0)) + 1
    pairs, overlaps = np.unique_counts((owners.astype(np.int64) * base + beneath)[beneath > 0])
    basins, instances = np.divmod(pairs[np.argsort(-overlaps, stable=True)], base)
    first = np.unique(basins, return_index=True)[1]
    matches = np.zeros(count, np.int32)
    matches[basins[first]] = instances[first]
    return matches
