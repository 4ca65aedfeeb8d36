"""The confusion matrix, and the scores that follow from it: IoU, F1, precision and recall."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torchmetrics.functional.classification import multiclass_confusion_matrix


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Each class's labelled, predicted and correct pixels, as `(..., classes)`.

    Leading axes are kept, so that one call scores every resample of a bootstrap. A score is NaN
    where it cannot be measured, and a mean over the classes leaves those out.
    """

    labelled: NDArray[np.number]
    predicted: NDArray[np.number]
    correct: NDArray[np.number]

    @property
    def iou(self) -> NDArray[np.float64]:
        """Each class's intersection over union."""
        return divide_or_nan(self.correct, self.labelled + self.predicted - self.correct)

    @property
    def f1(self) -> NDArray[np.float64]:
        """Each class's F1 score, which is also its Dice coefficient."""
        return 2 * self.iou / (1 + self.iou)

    @property
    def precision(self) -> NDArray[np.float64]:
        """Each class's precision: the share of its predictions that is correct."""
        return divide_or_nan(self.correct, self.predicted)

    @property
    def recall(self) -> NDArray[np.float64]:
        """Each class's recall: the share of its labelled pixels that is predicted correctly."""
        return divide_or_nan(self.correct, self.labelled)

    @property
    def miou(self) -> NDArray[np.float64]:
        """The mean IoU over the classes."""
        return _mean_over_classes(self.iou)

    @property
    def macro_f1(self) -> NDArray[np.float64]:
        """The mean F1 score over the classes."""
        return _mean_over_classes(self.f1)

    @property
    def accuracy(self) -> NDArray[np.float64]:
        """The share of all labels that is predicted correctly."""
        return divide_or_nan(self.correct.sum(-1), self.labelled.sum(-1))


@dataclass(frozen=True)
class SegmentationMetrics:
    """The scores of the predicted classes. A class's score is None where it cannot be measured."""

    miou: float
    iou: list[float | None]
    macro_f1: float
    f1: list[float | None]
    precision: list[float | None]
    recall: list[float | None]
    accuracy: float
    matrix: list[list[int]]
    """The number of pixels, by label and then by prediction."""


class ConfusionMatrix:
    """An accumulator of pixel counts, with labels in rows and predictions in columns."""

    def __init__(self, classes: int) -> None:
        self.matrix = np.zeros((classes, classes), np.int64)

    def update(self, predicted: NDArray[np.integer], labels: NDArray[np.integer]) -> None:
        """Add pixels, given their predicted and labelled classes, both `(n)` and without 255."""
        counts = multiclass_confusion_matrix(
            torch.tensor(predicted).long(),
            torch.tensor(labels).long(),
            len(self.matrix),
            validate_args=False,
        )
        self.matrix += counts.numpy()

    def merge(self, other: Self) -> None:
        """Add the pixels of another matrix to this one."""
        self.matrix += other.matrix

    def class_counts(self) -> ClassCounts:
        """Return the matrix's row sums, column sums and diagonal."""
        return ClassCounts(self.matrix.sum(1), self.matrix.sum(0), self.matrix.diagonal())

    def compute(self) -> SegmentationMetrics:
        """Return the scores of all pixels so far."""
        counts = self.class_counts()
        return SegmentationMetrics(
            miou=float(counts.miou),
            iou=_nan_to_none(counts.iou),
            macro_f1=float(counts.macro_f1),
            f1=_nan_to_none(counts.f1),
            precision=_nan_to_none(counts.precision),
            recall=_nan_to_none(counts.recall),
            accuracy=float(counts.accuracy),
            matrix=self.matrix.tolist(),
        )


def divide_or_nan(part: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """Return `part / whole`, where 0 / 0 gives NaN without a warning."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(part, whole), np.float64)


def _mean_over_classes(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return divide_or_nan(np.nansum(scores, -1), np.isfinite(scores).sum(-1))


def _nan_to_none(scores: NDArray[np.float64]) -> list[float | None]:
    return [None if np.isnan(score) else score for score in scores.tolist()]
