"""Which of a check window's shapes change when its labels do.

Each shape is one plant, so plants that touch stay apart, and a plant that is cut becomes two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from agriuq.datasets.base import Labels

PixelMask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class DrawnShapes:
    """The shapes in one check window."""

    topmost: NDArray[np.integer]
    """The number, counted from 1, of the shape that shows at each pixel `(height, width)`."""
    labels: Sequence[int]
    undrawn: int
    """The label where no shape is."""
    covers: Callable[[int, PixelMask], bool]
    """Whether the shape at an index holds any of some pixels, if only under another shape."""
    may_merge: Callable[[int], bool]
    """Whether the shape at an index has nothing that a user has added, and so may be merged."""


@dataclass(frozen=True, eq=False)
class ShapeChange:
    """What becomes of a shape, or what a new one is."""

    index: int | None
    """The index of the shape or, for a new one, of any shape that it was cut from."""
    is_new: bool
    label: int
    pixels: PixelMask | None
    """Its pixels, or None if its outline stays. A shape without any is deleted."""


def repaint(drawn: DrawnShapes, wanted: Labels) -> list[ShapeChange]:
    """Return the fewest changes that give a window the labels `wanted`."""
    plants = _Plants(drawn)
    plants.relabel_whole(wanted)
    changed = plants.painted() != wanted
    plants.take_away(changed)
    for label in np.unique(wanted[changed]).tolist():
        if label != drawn.undrawn:
            patches, count = ndimage.label(changed & (wanted == label))
            for patch in range(1, count + 1):
                plants.add(patches == patch, label)
    return plants.changes()


class _Plants:
    """The shapes as they change. A number is an index plus 1, and 0 stands for no shape."""

    def __init__(self, drawn: DrawnShapes) -> None:
        self.drawn = drawn
        self.numbers = drawn.topmost.astype(np.int32)
        self.labels = [drawn.undrawn, *drawn.labels]
        self.cut_from: dict[int, int] = {}

    def painted(self) -> NDArray[np.integer]:
        """Return the labels `(height, width)` that the shapes give."""
        return np.array(self.labels)[self.numbers]

    def relabel_whole(self, wanted: Labels) -> None:
        """Change only the class of each plant whose pixels all get the same new one."""
        undrawn = self.drawn.undrawn
        for number in np.unique(self.numbers[self.painted() != wanted]).tolist():
            label, *others = np.unique(wanted[self.numbers == number]).tolist()
            if not others and undrawn not in (label, self.labels[number]):
                self.labels[number] = label

    def take_away(self, pixels: PixelMask) -> None:
        """Take pixels from their shapes. Of a plant that falls apart, the largest part stays it."""
        before, self.numbers = self.numbers, np.where(pixels, 0, self.numbers)
        for number in np.unique(before[pixels & (before > 0)]).tolist():
            wholes, _ = ndimage.label(before == number)
            parts, _ = ndimage.label(self.numbers == number)
            for whole in np.unique(wholes[pixels & (wholes > 0)]):
                own, sizes = np.unique(parts[(wholes == whole) & (parts > 0)], return_counts=True)
                for part in own[np.argsort(-sizes, stable=True)[1:]]:
                    self.cut_from[len(self.labels)] = number
                    self._create(parts == part, self.labels[number])

    def add(self, pixels: PixelMask, label: int) -> None:
        """Give a patch to the plant of its class that it touches most, or make it a new plant.

        A patch that bridges the gap between two plants joins them.
        """
        around = self.numbers[ndimage.binary_dilation(pixels)]
        around = around[np.array(self.labels)[around] == label]
        if not len(around):
            self._create(pixels, label)
            return
        neighbours, contacts = np.unique(around, return_counts=True)
        first, *others = neighbours[np.argsort(-contacts, stable=True)].tolist()
        for other in filter(self._may_merge, others):
            if not self._touched_before(first, other):
                self.numbers[self.numbers == other] = first
        self.numbers[pixels] = first

    def changes(self) -> list[ShapeChange]:
        """Return how the shapes now differ from those that were drawn."""
        drawn, old = self.drawn, len(self.drawn.labels)
        moved = self.numbers != drawn.topmost
        # No shape may stay under a plant that grew, or it might come to lie over it.
        cleared = moved | np.isin(self.numbers, np.setdiff1d(self.numbers[moved], [0]))
        reshaped = {*self.numbers[moved].tolist(), *drawn.topmost[moved].tolist()}
        changes = []
        for number, label in enumerate(self.labels[1:], 1):
            pixels = self.numbers == number
            if number > old:
                source = self.cut_from.get(number)
                if pixels.any():
                    changes.append(ShapeChange(source and source - 1, True, label, pixels))
            elif number in reshaped or drawn.covers(number - 1, cleared & ~pixels):
                changes.append(ShapeChange(number - 1, False, label, pixels))
            elif label != drawn.labels[number - 1]:
                changes.append(ShapeChange(number - 1, False, label, None))
        return changes

    def _create(self, pixels: PixelMask, label: int) -> None:
        self.numbers[pixels] = len(self.labels)
        self.labels.append(label)

    def _may_merge(self, number: int) -> bool:
        return number > len(self.drawn.labels) or self.drawn.may_merge(number - 1)

    def _touched_before(self, one: int, other: int) -> bool:
        before = self.drawn.topmost
        return bool((ndimage.binary_dilation(before == one) & (before == other)).any())
