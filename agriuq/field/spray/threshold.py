"""The spray threshold, by conformal risk control (Angelopoulos et al., 2022)."""

import math

import numpy as np

from agriuq.calibration.conformal import (
    CELL_BIN_EDGES,
    ROUNDING,
    ConformalCalibration,
    images_needed,
)
from agriuq.errors import UserError


def spray_threshold(
    conformal: ConformalCalibration, label: int, name: str, side: float, miss_rate: float
) -> float:
    """Return the sum of probabilities at or above which a cell is sprayed.

    On average, it misses at most `miss_rate` of the class with that `label` and `name`. A cell is
    held to the sum of the next smaller one that `calibrate` tried, which errs on the safe side.
    `side` and the sum are in the validation images' pixels.
    """
    count = int(conformal.showing[label])
    if count < images_needed(miss_rate):
        lowest = math.ceil(100 / (count + 1)) / 100
        raise UserError(
            f"--miss {miss_rate:g} needs {images_needed(miss_rate)} validation images with {name} "
            f"in them, and the run was calibrated on {count}. Label more and calibrate again"
            + (f", or give --miss {lowest:g} or more." if count else ".")
        )
    side = min(side, conformal.widest_cell) * (1 + ROUNDING)
    side_index = max(int(np.searchsorted(conformal.sides, side, "right")) - 1, 0)
    risks = (conformal.shares[label, side_index].cumsum(dtype=float) + 1) / (count + 1)
    bins_left_out = min(int((risks <= miss_rate + ROUNDING).sum()), len(CELL_BIN_EDGES) - 1)
    return float(CELL_BIN_EDGES[bins_left_out] * min(conformal.sides[side_index], side) ** 2)
