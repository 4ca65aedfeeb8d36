"""Noticing that x and y are exchanged in a square photo, where the points fit either way."""

import numpy as np
from numpy.typing import NDArray

from agriuq.datasets.base import Example
from agriuq.datasets.instances import Points
from agriuq.geo.source import Pixels, visible

_FEWEST_POINTS = 10
_LEAST_LEAD = 0.8
"""How much greener the exchanged places must be, in standard deviations of the photo's green."""
_STEP = 4


def seems_exchanged(example: Example) -> bool:
    """Tell whether the clicks lie on much greener pixels with x and y exchanged than they do."""
    instances = example.instances
    if not (instances and instances.are_clicked and len(instances.points) >= _FEWEST_POINTS):
        return False
    if instances.points.max() >= min(example.valid.shape):
        return False
    pixels = visible(example.pixels)

    def greenness_at(points: Points) -> float:
        columns, rows = points.astype(int).T
        return float(_excess_green(pixels[rows, columns]).mean())

    everywhere = _excess_green(pixels[::_STEP, ::_STEP])
    rival = max(greenness_at(instances.points), float(everywhere.mean()))
    lead = greenness_at(instances.points[:, ::-1]) - rival
    return bool(lead > _LEAST_LEAD * everywhere.std() > 0)


def _excess_green(pixels: Pixels) -> NDArray[np.float64]:
    return np.asarray(pixels @ np.array([-1.0, 2, -1]))
