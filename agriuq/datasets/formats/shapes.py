"""Shapes as labelling tools save them, and their rasterisation into labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.instances import Points

Canvas = NDArray[np.unsignedinteger]
"""An array `(height, width)` that shapes paint their numbers into."""
_HIDDEN_BELOW = 0.1
"""The visible share of a shape's area below which it counts as hidden."""
_LARGER = 1.25
"""How many times larger a shape must be to surround another, and not to redraw it."""


class Shape(Protocol):
    """A region of an image that can paint itself into a label array."""

    def paint(self, labels: Canvas, label: int) -> int:
        """Set the pixels of `labels` inside the shape to `label`, and return their number."""


def paint(shapes: Iterable[tuple[Shape, int]], height: int, width: int, undrawn: int) -> Labels:
    """Rasterise `(shape, label)` pairs into labels `(height, width)`.

    Later shapes cover earlier ones, and pixels outside all shapes get the label `undrawn`.
    """
    # Column-major order lets `RleMask` write its runs through a flat view.
    labels = np.full((height, width), undrawn, np.uint8, order="F")
    for shape, label in shapes:
        shape.paint(labels, label)
    return np.ascontiguousarray(labels)


def paint_nested(
    shapes: Sequence[tuple[Shape, int]], height: int, width: int, undrawn: int
) -> Labels:
    """Rasterise like `paint`, but keep a shape that a larger, later one would hide.

    A weed within a crop row thus stays, whichever was drawn first. What an ignored shape hides
    stays hidden.
    """
    label_of = np.array([undrawn, *(label for _, label in shapes)], np.uint8)
    return np.ascontiguousarray(label_of[number_nested(shapes, height, width)])


def number_nested(shapes: Sequence[tuple[Shape, int]], height: int, width: int) -> Canvas:
    """Return the number, counted from 1, of the shape that `paint_nested` shows at each pixel."""
    is_ignored = np.array([False, *(label == IGNORE for _, label in shapes)])
    top = np.zeros((height, width), np.min_scalar_type(len(shapes)), order="F")
    areas = np.array([0, *(shape.paint(top, n) for n, (shape, _) in enumerate(shapes, start=1))])
    visible = np.bincount(top.ravel("K"), minlength=len(areas))
    hidden = np.flatnonzero(visible < _HIDDEN_BELOW * areas).tolist()
    for number in sorted(hidden, key=lambda number: -areas[number]):
        own = np.zeros((height, width), np.uint8, order="F")
        shapes[number - 1][0].paint(own, 1)
        inside = own > 0
        gives_way = (areas > _LARGER * areas[number]) & ~is_ignored
        top[inside] = np.where(gives_way[top[inside]], number, top[inside])
    return top


def as_points(numbers: Any) -> Points:
    """Return x and y coordinates as an array `(points, 2)`, refusing NaN and infinity."""
    points = np.array(numbers, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a point is not a number")
    return points


@dataclass(frozen=True, eq=False)
class Polygon:
    """A polygon, given by its vertices `(points, 2)`."""

    points: Points

    @classmethod
    def box(cls, corners: Points) -> "Polygon":
        """Return the axis-aligned rectangle with these two opposite corners."""
        (left, top), (right, bottom) = corners
        return cls(as_points([left, top, right, top, right, bottom, left, bottom]))

    @property
    def is_box(self) -> bool:
        """Whether it is a rectangle, at any angle and however its axes were scaled."""
        is_closed = len(self.points) == 5 and (self.points[0] == self.points[4]).all()
        if len(self.points) != 4 and not is_closed:
            return False
        a, b, c, d = self.points[:4]
        # The diagonals of a parallelogram halve each other.
        return bool(np.abs(a + c - b - d).max() <= 0.02 * np.ptp(self.points, axis=0).max())

    def paint(self, labels: Canvas, label: int) -> int:
        """Set the pixels inside the polygon to `label`, by COCO's own rasterisation rule.

        Only the polygon's bounding box is rasterised, so that many small polygons cost little.
        """
        if len(self.points) < 3:
            return 0
        rows, columns = _bounds(self.points, labels)
        part = labels[rows, columns]
        if not part.size:
            return 0
        local = self.points - (columns.start, rows.start)
        inside = coco.decode(coco.frPyObjects([local.ravel().tolist()], *part.shape))[..., 0] > 0
        part[inside] = label
        return int(np.count_nonzero(inside))


@dataclass(frozen=True, eq=False)
class NormalisedPolygon(Polygon):
    """A polygon whose coordinates run from 0 to 1 across the image's width and height."""

    def paint(self, labels: Canvas, label: int) -> int:
        """Scale the polygon to the size of `labels`, and set the pixels inside it to `label`."""
        return Polygon(self.points * labels.shape[::-1]).paint(labels, label)


@dataclass(frozen=True, eq=False)
class Circle:
    """A circle, given by its centre `(x, y)` and its radius in pixels."""

    centre: Points
    radius: float

    def paint(self, labels: Canvas, label: int) -> int:
        """Set the pixels whose centres lie in the circle to `label`."""
        rows, columns = _bounds(self.centre + np.array([[-self.radius], [self.radius]]), labels)
        y, x = np.ogrid[rows, columns]
        inside = np.hypot(x + 0.5 - self.centre[0], y + 0.5 - self.centre[1]) <= self.radius
        labels[rows, columns][inside] = label
        return int(np.count_nonzero(inside))


@dataclass(frozen=True, eq=False)
class Bitmap:
    """A binary mask `(height, width)`, with the position of its top left corner in the image."""

    left: int
    top: int
    inside: NDArray[np.bool_]

    def paint(self, labels: Canvas, label: int) -> int:
        """Set the mask's pixels to `label`, skipping those outside the image."""
        y, x = np.nonzero(self.inside) + np.array([[self.top], [self.left]])
        in_image = (y >= 0) & (x >= 0) & (y < labels.shape[0]) & (x < labels.shape[1])
        labels[y[in_image], x[in_image]] = label
        return int(np.count_nonzero(in_image))


@dataclass(frozen=True, eq=False)
class RleMask:
    """A mask in COCO's run-length encoding (RLE).

    The runs go down the columns, and alternate between outside and inside.
    """

    counts: str | Sequence[int]
    size: Sequence[int]

    def paint(self, labels: Canvas, label: int) -> int:
        """Set the pixels of the inside runs to `label`. `labels` must be column-major."""
        counts = np.array(
            _decode_rle_counts(self.counts) if isinstance(self.counts, str) else self.counts, int
        )
        if tuple(self.size) != labels.shape or counts.sum() != labels.size or (counts < 0).any():
            raise ValueError(f"an RLE mask does not fit its image of {labels.shape[::-1]}")
        inner = counts[1 : len(counts) // 2 * 2]
        inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
        labels.T.reshape(-1)[counts[0] : counts[0] + len(inside)][inside] = label
        return int(inner[::2].sum())


def _decode_rle_counts(text: str) -> list[int]:
    """Decode COCO's compressed RLE text into run lengths.

    Each is a signed number in groups of five bits. From the fourth on, it is stored as the
    difference from the run two before it.
    """
    counts: list[int] = []
    value = shift = 0
    for code in text.encode("ascii"):
        bits = code - 48
        value |= (bits & 31) << shift
        shift += 5
        if shift > 60:
            raise ValueError("an RLE mask is garbled")
        if not bits & 32:  # This is the number's last character.
            if bits & 16:  # The number is negative.
                value -= 1 << shift
            if len(counts) > 2:
                value += counts[-2]
            counts.append(value)
            value = shift = 0
    return counts


def _bounds(points: Points, labels: Canvas) -> tuple[slice, slice]:
    """Return the rows and columns of the image that a shape with these points may touch."""
    size = labels.shape[::-1]
    if np.abs(points).max() > 10 * max(size):
        raise ValueError(f"a shape lies far outside its image of {size}")
    left, top = np.floor(points.min(0)).clip(0, size).astype(int)
    right, bottom = np.ceil(points.max(0)).clip(0, size).astype(int)
    return slice(top, bottom), slice(left, right)
