"""Selective prediction: marking the most uncertain pixels for review, and scoring the rest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.uncertainty import Floats

MAX_REVIEWED = 0.5
"""The largest share of the validation pixels that the threshold may mark for review."""


@dataclass(frozen=True)
class ReviewMetrics:
    """The share of pixels that are marked for review, and the accuracy of the others."""

    review_fraction: float
    accuracy_of_rest: float | None


class ReviewCounter:
    """A running count of all pixels, the flagged ones, and the correct unflagged ones."""

    def __init__(self) -> None:
        self.counts = np.zeros(3, np.int64)

    def update(self, flagged: NDArray[np.bool_], right: NDArray[np.bool_]) -> None:
        """Count pixels from two masks of one shape: flagged for review, and predicted right."""
        self.counts += flagged.size, flagged.sum(), (right & ~flagged).sum()

    def compute(self) -> ReviewMetrics | None:
        """Return the metrics of the pixels so far, or None if there were none."""
        total, flagged, right = self.counts.tolist()
        if not total:
            return None
        rest = total - flagged
        return ReviewMetrics(
            review_fraction=flagged / total, accuracy_of_rest=right / rest if rest else None
        )


def choose_threshold(
    uncertainty: Floats, right: NDArray[np.bool_], accuracy: float
) -> tuple[float, float, float]:
    """Return the review threshold, the share of pixels above it, and the accuracy of the rest.

    The threshold is the highest uncertainty up to which the pixels reach `accuracy`. It is never
    below the median, even if that misses the target. Both arrays are `(pixels,)`.
    """
    values, bins, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    kept = counts.cumsum()
    accuracies = np.bincount(bins, right).cumsum() / kept
    fewest = np.searchsorted(kept, (1 - MAX_REVIEWED) * len(right))
    last = np.flatnonzero(accuracies >= accuracy).max(initial=fewest)
    return float(values[last]), float(1 - kept[last] / len(right)), float(accuracies[last])
