"""The lattice of small squares of pixels on which plants are found.

On it, the cost of counting follows the number of plants, and not their resolution.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agriuq.uncertainty import Floats


def sum_cells(values: NDArray[Any], step: int) -> Floats:
    """Return the sum of `values` `(height, width)` over each square of that side."""
    padded = np.pad(values, [(0, -length % step) for length in values.shape])
    rows = padded.reshape(-1, step, padded.shape[1]).sum(1, np.float32)
    return np.asarray(sum(rows[:, start::step] for start in range(step)))


def place_noise(shape: tuple[int, ...], corner: tuple[int, int]) -> NDArray[np.float64]:
    """Return values in 0–1 that follow from each cell's place alone, with which to break ties."""
    rows, columns = (
        np.arange(start, start + length, dtype=np.uint32)
        for start, length in zip(corner, shape, strict=True)
    )
    mixed = rows[:, None] * np.uint32(0x9E3779B1) ^ columns * np.uint32(0x85EBCA77)
    return np.asarray((mixed ^ mixed >> 15) * np.uint32(0xC2B2AE3D) / 2**32)
