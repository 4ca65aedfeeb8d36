"""Checking the most uncertain pixels by eye: how many, and how right the rest is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.uncertainty import Floats

MAX_REVIEWED = 0.5


@dataclass(frozen=True)
class ReviewMetrics:
    review_fraction: float
    accuracy_of_rest: float | None


class ReviewCounter:
    def __init__(self) -> None:
        self.counts = np.zeros(3, np.int64)

    def update(self, flagged: NDArray[np.bool_], right: NDArray[np.bool_]) -> None:
        self.counts += flagged.size, flagged.sum(), (right & ~flagged).sum()

    def compute(self) -> ReviewMetrics | None:
        total, flagged, right = self.counts.tolist()
        rest = total - flagged
        return ReviewMetrics(flagged / total, right / rest if rest else None) if total else None


def choose_threshold(
    uncertainty: Floats, right: NDArray[np.bool_], accuracy: float
) -> tuple[float, float, float]:
    """The highest uncertainty up to which that share is right, or else the median.

    Also returns the share above it, and the accuracy of the rest.
    """
    values, bins, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    kept = counts.cumsum()
    accuracies = np.bincount(bins, right).cumsum() / kept
    fewest = np.searchsorted(kept, (1 - MAX_REVIEWED) * len(right))
    last = np.flatnonzero(accuracies >= accuracy).max(initial=fewest)
    return float(values[last]), float(1 - kept[last] / len(right)), float(accuracies[last])
