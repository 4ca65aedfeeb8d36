"""Ordering the places to visit into a short walk."""

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles


def short_walk(points: Doubles) -> NDArray[np.int64]:
    """An order with free ends: nearest neighbours, and then 2-opt until no reversal shortens it."""
    count = len(points)
    # One more point, at no distance from any, turns the path into a tour.
    gaps = np.pad(np.linalg.norm(points[:, None] - points, axis=2), (0, 1))
    walk = [int(gaps.sum(1).argmax())]
    while len(walk) < count:
        left = np.setdiff1d(np.arange(count), walk)
        walk.append(int(left[gaps[walk[-1], left].argmin()]))
    tour = np.array([count, *walk, count])
    while True:
        here, then = tour[:-1], tour[1:]
        legs = gaps[here, then]
        gains = legs[:, None] + legs - gaps[np.ix_(here, here)] - gaps[np.ix_(then, then)]
        gains = np.triu(gains, 2)
        first, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, last] < 1e-9:
            return tour[1:-1]
        tour[first + 1 : last + 1] = tour[last:first:-1].copy()
