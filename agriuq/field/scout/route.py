"""Ordering the places to visit into a short walk."""

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles


def short_walk(points: Doubles) -> NDArray[np.int64]:
    """Return the order `(points,)` of a short open path through the points `(points, 2)`.

    This is a travelling salesman heuristic: nearest neighbours first, and then 2-opt until no
    reversal shortens the path.
    """
    count = len(points)
    # One more point, at no distance from any, turns the path into a tour.
    distances = np.pad(np.linalg.norm(points[:, None] - points, axis=2), (0, 1))
    walk = [int(distances.sum(1).argmax())]
    while len(walk) < count:
        unvisited = np.setdiff1d(np.arange(count), walk)
        walk.append(int(unvisited[distances[walk[-1], unvisited].argmin()]))
    tour = np.array([count, *walk, count])
    while True:
        starts, ends = tour[:-1], tour[1:]
        legs = distances[starts, ends]
        gains = (
            legs[:, None] + legs - distances[np.ix_(starts, starts)] - distances[np.ix_(ends, ends)]
        )
        gains = np.triu(gains, 2)
        first, last = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, last] < 1e-9:
            return tour[1:-1]
        tour[first + 1 : last + 1] = tour[last:first:-1].copy()
