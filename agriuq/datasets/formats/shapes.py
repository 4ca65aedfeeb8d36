"""Shapes as labelling tools save them, and painting them into labels.

Coordinates are x and y from the image's top left corner, so the first pixel's centre is (0.5, 0.5).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from agriuq.datasets.base import Labels

Points = NDArray[np.float64]


class Shape(Protocol):
    def paint(self, labels: Labels, label: int) -> None: ...


def paint(shapes: Iterable[tuple[Shape, int]], height: int, width: int, undrawn: int) -> Labels:
    """Later shapes cover earlier ones."""
    labels = np.full((height, width), undrawn, np.uint8, order="F")
    for shape, label in shapes:
        shape.paint(labels, label)
    return np.ascontiguousarray(labels)


def as_points(numbers: Any) -> Points:
    points = np.array(numbers, float).reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a point is not a number")
    return points


@dataclass(frozen=True, eq=False)
class Polygon:
    points: Points

    @classmethod
    def box(cls, corners: Points) -> "Polygon":
        (left, top), (right, bottom) = corners
        return cls(as_points([left, top, right, top, right, bottom, left, bottom]))

    def paint(self, labels: Labels, label: int) -> None:
        """By COCO's own rule, within the polygon's bounds, so that many small ones cost little."""
        if len(self.points) < 3:
            return
        rows, columns = _bounds(self.points, labels)
        if (part := labels[rows, columns]).size:
            local = self.points - (columns.start, rows.start)
            inside = coco.decode(coco.frPyObjects([local.ravel().tolist()], *part.shape))
            part[inside[..., 0] > 0] = label


@dataclass(frozen=True, eq=False)
class Circle:
    centre: Points
    radius: float

    def paint(self, labels: Labels, label: int) -> None:
        rows, columns = _bounds(self.centre + np.array([[-self.radius], [self.radius]]), labels)
        y, x = np.ogrid[rows, columns]
        inside = np.hypot(x + 0.5 - self.centre[0], y + 0.5 - self.centre[1]) <= self.radius
        labels[rows, columns][inside] = label


@dataclass(frozen=True, eq=False)
class Bitmap:
    left: int
    top: int
    inside: NDArray[np.bool_]

    def paint(self, labels: Labels, label: int) -> None:
        y, x = np.nonzero(self.inside) + np.array([[self.top], [self.left]])
        seen = (y >= 0) & (x >= 0) & (y < labels.shape[0]) & (x < labels.shape[1])
        labels[y[seen], x[seen]] = label


@dataclass(frozen=True, eq=False)
class RleMask:
    """COCO's RLE: lengths down the columns, outside and inside by turns."""

    counts: str | Sequence[int]
    size: Sequence[int]

    def paint(self, labels: Labels, label: int) -> None:
        counts = np.array(
            _expand(self.counts) if isinstance(self.counts, str) else self.counts, int
        )
        if tuple(self.size) != labels.shape or counts.sum() != labels.size or (counts < 0).any():
            raise ValueError(f"an RLE mask does not fit its image of {labels.shape[::-1]}")
        inner = counts[1 : len(counts) // 2 * 2]
        inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
        labels.T.reshape(-1)[counts[0] : counts[0] + len(inside)][inside] = label


def _expand(text: str) -> list[int]:
    """Signed numbers in groups of five bits, most as a difference from the last of their kind."""
    counts: list[int] = []
    value = shift = 0
    for code in text.encode("ascii"):
        bits = code - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if shift > 60:
            raise ValueError("an RLE mask is garbled")
        if not bits & 32:
            value -= 1 << shift if bits & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _bounds(points: Points, labels: Labels) -> tuple[slice, slice]:
    """The rows and columns of the image that a shape may touch."""
    size = labels.shape[::-1]
    if np.abs(points).max() > 10 * max(size):
        raise ValueError(f"a shape lies far outside its image of {size}")
    left, top = np.floor(points.min(0)).clip(0, size).astype(int)
    right, bottom = np.ceil(points.max(0)).clip(0, size).astype(int)
    return slice(top, bottom), slice(left, right)
