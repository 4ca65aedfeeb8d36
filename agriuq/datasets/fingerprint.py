"""A dataset's fingerprint: the sizes of its images, and its objects' sizes, spacing and colours."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.datasets.instances import Instances, neighbour_distances
from agriuq.errors import UserError

_MOST_IMAGES, _FEWEST_IMAGES, _MOST_PIXELS = 200, 8, 100e6
_SEARCHED_PIXELS, _KEPT_PIXELS = 500_000, 32
"""How many pixels of an image are looked at, and how many of each class are kept."""
_TOUCHING = 2
"""The distance in pixels at which two outlines count as touching."""
_BLACK_OFFSET = 8
"""What is added to a band before its logarithm, so that the noise in a shadow is not a colour."""
_FEWEST_COLOURS, _LEAST_SEPARATION = 8, 2
"""What two classes need for colour to tell them apart: examples, and deviations between them."""

_Colours = NDArray[np.float32]


@dataclass(frozen=True)
class Stand:
    """How the single plants of one class stand in some images, in pixels."""

    plants: int
    spacing: float | None
    """The median distance to the nearest neighbour, or None if no image has two plants."""
    radius: float | None
    """The radius of a disc with their median area, or None if they have no outlines."""
    touching: int = 0
    """The number of outlines that touch another of the class."""

    @classmethod
    def of(cls, images: Sequence["_ImageStand"]) -> "Stand":
        """Pool the measurements of some images."""
        distances = np.concatenate([image.distances for image in images])
        areas = np.concatenate([image.areas for image in images])
        return cls(
            plants=sum(image.plants for image in images),
            spacing=float(np.median(distances)) if distances.size else None,
            radius=math.sqrt(np.median(areas) / math.pi) if areas.size else None,
            touching=sum(image.touching for image in images),
        )


@dataclass(frozen=True, eq=False)
class _ImageStand:
    """One class's plants in one image, with their distances to a neighbour and their areas."""

    plants: int
    distances: NDArray[np.float64]
    areas: NDArray[np.intp]
    touching: int

    @classmethod
    def of(cls, instances: Instances, labels: Labels, label: int) -> "_ImageStand":
        points = instances.points_of(label)
        numbers = np.where(labels == label, instances.mask.clip(0), 0)
        areas = np.unique_counts(numbers[numbers > 0]).counts
        touching: set[int] = set()
        for own in (numbers, numbers.T) if len(areas) > 1 else ():
            one, other = own[_TOUCHING:], own[:-_TOUCHING]
            meet = (one != other) & (one > 0) & (other > 0)
            touching.update(np.union1d(one[meet], other[meet]).tolist())
        return cls(len(points), neighbour_distances(points), areas, len(touching))


@dataclass(frozen=True)
class Fingerprint:
    """What the labels of some training images say about a dataset, in the images' own pixels."""

    shape: tuple[int, int]
    """The median of the images' shorter sides, and that of their longer sides."""
    widths: Sequence[float | None]
    """The typical width of each class's objects, or None if no image shows their borders."""
    stands: Mapping[int, Stand] = field(default_factory=dict)
    """The single plants of each class that has any, by its index."""

    @classmethod
    def of(
        cls, samples: Sequence[Sample], classes: int, clicked: Collection[int] = ()
    ) -> "Fingerprint | None":
        """Measure a seeded subset of the samples, or return None if none of those can be read.

        The subset grows until it shows each class that is `clicked`.
        """
        shapes: list[list[int]] = []
        widths = []
        plants: dict[int, list[_ImageStand]] = defaultdict(list)
        for index in np.random.default_rng(0).permutation(len(samples)):
            with suppress(UserError):  # The check of the dataset names each bad file.
                found = samples[index].read_all_labels()
                labels, instances = found.labels, found.instances
                shapes.append(sorted(labels.shape))
                widths.append(object_widths(labels, classes))
                if instances:
                    for label in np.intersect1d(instances.classes, range(classes)).tolist():
                        plants[label].append(_ImageStand.of(instances, labels, label))
            is_enough = len(shapes) >= _MOST_IMAGES or (
                len(shapes) >= _FEWEST_IMAGES and np.prod(shapes, 1).sum() > _MOST_PIXELS
            )
            if is_enough and all(label in plants for label in clicked):
                break
        if not shapes:
            return None
        short, long = np.median(shapes, 0).astype(int).tolist()
        known = [column[np.isfinite(column)] for column in np.transpose(widths)]
        stands = {label: Stand.of(own) for label, own in sorted(plants.items())}
        return cls((short, long), [float(np.median(w)) if w.size else None for w in known], stands)


def object_widths(labels: Labels, classes: int) -> NDArray[np.float64]:
    """Return each class's 4 × area / perimeter in pixels, or NaN where it has no border.

    That is a disc's diameter, and twice the width of a long leaf. It needs no outlines, and
    touching plants change it little. Only borders with another class count.
    """
    crossings = np.zeros(IGNORE + 1)
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = one != other
        pairs = np.stack([one[differ], other[differ]])
        crossings += np.bincount(pairs[:, (pairs != IGNORE).all(0)].ravel(), minlength=IGNORE + 1)
    # Steps along rows and columns overstate an outline of random directions by 4/π.
    perimeters = np.where(crossings, crossings * np.pi / 4, np.nan)[:classes]
    return np.asarray(4 * count_labels(labels, classes) / perimeters)


def count_labels(labels: Labels, classes: int) -> NDArray[np.int64]:
    """Return how many pixels, or photos, each class has."""
    # Pillow counts bytes as they are, where NumPy would first widen each to 64 bits.
    return np.array(Image.fromarray(np.atleast_2d(labels)).histogram()[:classes], np.int64)


@dataclass(frozen=True)
class ColourPair:
    """Two classes that colour tells apart."""

    distance: float
    """The distance between their median colours, in logarithms of the bands."""
    labels: tuple[int, int]


class ClassColours:
    """An accumulator of each class's colours, which tell whether the labels are about colour."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)
        self._by_image: dict[str, dict[int, _Colours]] = {}
        self._has_background = True

    def add(self, sample: Sample, example: Example) -> None:
        """Keep some pixels of each class, or a classified photo's mean. Threads may call this."""
        if sample.name not in self._names:
            return
        step = math.ceil(math.sqrt(example.valid.size / _SEARCHED_PIXELS))
        pixels = example.pixels[::step, ::step]
        if example.task == "classification":
            self._has_background = False
            found = {int(example.labels): pixels[example.valid[::step, ::step]].mean(0)[None]}
        else:
            labels, found = example.labels[::step, ::step], {}
            for label in np.flatnonzero(np.bincount(labels.ravel())[:IGNORE]).tolist():
                rows, columns = np.nonzero(labels == label)
                kept = slice(None, None, math.ceil(len(rows) / _KEPT_PIXELS))
                found[label] = pixels[rows[kept], columns[kept]]
        self._by_image[sample.name] = {label: _chroma(own) for label, own in found.items()}

    def closest_pair(self) -> ColourPair | None:
        """Return the nearest two classes that colour tells apart, if there are any.

        A class that is greener than the background does not pair with it. That is a plant on soil,
        which its shape gives away in any light.
        """
        parts: dict[int, list[_Colours]] = {}
        for _, found in sorted(self._by_image.items()):
            for label, own in found.items():
                parts.setdefault(label, []).append(own)
        joined = {label: np.concatenate(own) for label, own in sorted(parts.items())}
        colours = {label: own for label, own in joined.items() if len(own) >= _FEWEST_COLOURS}
        medians = {label: np.median(own, 0) for label, own in colours.items()}
        pairs = []
        for one, other in combinations(colours, 2):
            difference = medians[other] - medians[one]
            distance = float(np.linalg.norm(difference))
            if not distance or (one == 0 and self._has_background and _is_greener(difference)):
                continue
            spreads = [np.var(colours[label] @ difference / distance) for label in (one, other)]
            if distance >= _LEAST_SEPARATION * np.sqrt(np.mean(spreads)):
                pairs.append(ColourPair(distance, (one, other)))
        return min(pairs, key=lambda pair: pair.distance, default=None)


def _chroma(pixels: NDArray[np.number]) -> _Colours:
    """Return colours `(pixels, bands)` without their brightness, so that a cast adds to them."""
    logs = np.log(pixels.astype(np.float32) + _BLACK_OFFSET)
    return np.asarray(logs - logs.mean(1, keepdims=True))


def _is_greener(difference: _Colours) -> bool:
    """Tell whether a difference in colour has more green, or any further band, than red."""
    return bool(max([difference[1], *difference[3:]]) > difference[0])
