"""Nonconformity scores for canopy cover, compared by the interval score of their intervals."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.guarantee import require_errors
from agriuq.inference.loading import load
from benchmarks.timing import print_table

_LEVEL = 0.9
_SCALES: dict[str, Callable[[Doubles, Doubles], Doubles]] = {
    "s, in use": lambda cover, s: s,
    "s + 0.005": lambda cover, s: s + 0.005,
    "√s": lambda cover, s: np.sqrt(s),
    "√(cover (1 − cover))": lambda cover, s: np.sqrt(cover * (1 - cover) + 1e-4),
    "1": lambda cover, s: np.ones_like(s),
}
"""What a cover's error is divided by, given the mean of p and the mean s of p(1 − p)."""


def intervals(runs: list[Path]) -> None:
    """Give the interval score of 90% intervals under each scale, in points. Lower is better.

    Each validation image of a calibrated run is scored in turn, with a quantile from the others.
    """
    rows = [row for run in runs for row in _rows(run)]
    print_table(" | ".join(["run", "class", "images", *_SCALES]), rows)


def _rows(run: Path) -> Iterator[str]:
    predictor = load(run)
    covers = require_errors(predictor).conformal.covers
    assert covers is not None, f"calibrate {run} again"
    for name, (truth, cover, s) in list(zip(predictor.class_names, covers.T, strict=True))[1:]:
        scores = [_interval_score(truth, cover, scale(cover, s)) for scale in _SCALES.values()]
        yield " | ".join([str(run), name, str(len(truth)), *(f"{100 * x:.2f}" for x in scores)])


def _interval_score(truth: Doubles, cover: Doubles, scale: Doubles) -> float:
    """Return the mean width plus the penalty for each miss, leaving each image out in turn."""
    errors = np.abs(truth - cover) / scale
    count = len(errors)
    rank = min(math.ceil(count * _LEVEL), count - 1)
    quantiles = np.array([np.sort(np.delete(errors, image))[rank - 1] for image in range(count)])
    low, high = (cover - quantiles * scale).clip(0), (cover + quantiles * scale).clip(None, 1)
    outside = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return float(np.mean(high - low + 2 / (1 - _LEVEL) * outside))
