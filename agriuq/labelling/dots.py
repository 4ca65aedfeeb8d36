"""The geometry of the Count tool: which of a model's dots show, and the square to work in."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy

from agriuq.datasets.instances import Points
from agriuq.datasets.weak.blocks import FieldImage, parts_beside
from agriuq.datasets.weak.clicks import DECIMALS, Dot, DotSource, positions
from agriuq.geo.windows import Window

SAME_PLACE = 0.5
"""The distance in pixels within which two dots are one."""


def as_dots(
    image: str,
    window: Window,
    points: Mapping[int, Points],
    names: Sequence[str],
    source: DotSource,
) -> list[Dot]:
    """Return those of a model's points, by class index, that lie in a window of an image.

    A class that is not among the `names`, since it was taken back a moment ago, is left out.
    """
    dots = (
        Dot(image, x, y, names[label], source)
        for label, own in points.items()
        if 0 < label < len(names)
        for x, y in np.asarray(own, float).reshape(-1, 2).round(DECIMALS).tolist()
    )
    return [dot for dot in dict.fromkeys(dots) if dot.is_in(image, window)]


def unanswered(proposed: Sequence[Dot], saved: Sequence[Dot], reach: float) -> list[Dot]:
    """Return the proposed dots for which no saved dot or mark stands.

    Each of those stands for one proposal within `reach`, the nearest pairs first. So a click beside
    a plant that the model has found does not hide its neighbour too.
    """
    near = scipy.spatial.KDTree(positions(proposed)).sparse_distance_matrix(
        scipy.spatial.KDTree(positions(saved)), reach, output_type="ndarray"
    )
    answers: dict[int, int] = {}
    answered = set()
    for proposal, answer, _ in np.sort(near, order="v").tolist():
        if answer not in answers and proposal not in answered:
            answers[answer] = proposal
            answered.add(proposal)
    return [dot for place, dot in enumerate(proposed) if place not in answered]


def dots_at(dots: Iterable[Dot], dot: Dot) -> list[Dot]:
    """Return those of the dots that lie where another one does."""
    return [
        other
        for other in dots
        if other.image == dot.image and math.hypot(other.x - dot.x, other.y - dot.y) <= SAME_PLACE
    ]


def free_square(
    image: FieldImage, x: float, y: float, side: int, taken: Iterable[Window]
) -> Window:
    """Return a square around a point, cut back until it is clear of the `taken` windows.

    A window that holds the point itself is not avoided.
    """
    square = image.square(x, y, side)
    pixel = Window(int(y), int(x), int(y) + 1, int(x) + 1)
    for window in taken:
        if window.intersects(square) and not window.intersects(pixel):
            around = (part for part in parts_beside(square, window) if part.intersects(pixel))
            square = max(around, key=lambda part: part.area)
    return square
