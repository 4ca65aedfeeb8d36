"""Selective prediction: marking the most uncertain pixels for review, and scoring the rest."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.uncertainty import Floats

MAX_REVIEWED = 0.5
"""The largest share of the validation pixels that the threshold may mark for review."""
_PLANT_ACCURACY, _PLANT_ERROR_FACTOR = 0.95, 5
"""The usual target on plants, which may have that many times the errors of a looser `accuracy`."""


@dataclass(frozen=True)
class ReviewTargets:
    """The accuracies that the pixels outside the review mask should reach. 0 asks for nothing."""

    accuracy: float
    """The accuracy of all pixels, which the soil alone may reach."""
    plant_accuracy: float
    """The accuracy of those that are labelled or predicted as anything but the background."""

    @classmethod
    def of(cls, accuracy: float, plant_accuracy: float | None = None) -> "ReviewTargets":
        """Return the targets. Unless given, the plants' follows from that of all pixels."""
        if plant_accuracy is None:
            allowed_errors = _PLANT_ERROR_FACTOR * (1 - accuracy)
            plant_accuracy = min(max(round(1 - allowed_errors, 6), 0), _PLANT_ACCURACY)
        return cls(accuracy, plant_accuracy)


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


def choose_threshold(uncertainty: Floats, right: NDArray[np.bool_], accuracy: float) -> float:
    """Return the highest uncertainty up to which some pixels `(pixels,)` reach an accuracy.

    It is never below their median, even if that misses the target. Without pixels, it is infinite.
    """
    if not len(right):
        return math.inf
    values, bins, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    kept = counts.cumsum()
    accuracies = np.bincount(bins, right).cumsum() / kept
    fewest = np.searchsorted(kept, (1 - MAX_REVIEWED) * len(right))
    return float(values[np.flatnonzero(accuracies >= accuracy).max(initial=fewest)])
