"""The confusion matrix, and what follows from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torchmetrics.functional.classification import multiclass_confusion_matrix


@dataclass(frozen=True)
class SegmentationMetrics:
    miou: float
    iou: list[float | None]
    """None for a class that is neither labelled nor predicted; the mean leaves it out."""
    macro_f1: float
    f1: list[float | None]
    accuracy: float
    matrix: list[list[int]]
    """Pixels, by label and then by prediction."""


class ConfusionMatrix:
    def __init__(self, classes: int) -> None:
        self.matrix = np.zeros((classes, classes), np.int64)

    def update(self, predicted: NDArray[np.integer], labels: NDArray[np.integer]) -> None:
        guess, truth = torch.tensor(predicted).long(), torch.tensor(labels).long()
        counts = multiclass_confusion_matrix(guess, truth, len(self.matrix), validate_args=False)
        self.matrix += counts.numpy()

    def merge(self, other: Self) -> None:
        self.matrix += other.matrix

    def compute(self) -> SegmentationMetrics:
        hits = self.matrix.diagonal()
        unions = self.matrix.sum(0) + self.matrix.sum(1) - hits
        iou = [
            float(hit / union) if union else None for hit, union in zip(hits, unions, strict=True)
        ]
        miou = float(np.mean([value for value in iou if value is not None]))
        f1 = [None if value is None else 2 * value / (1 + value) for value in iou]
        macro_f1 = float(np.mean([value for value in f1 if value is not None]))
        accuracy = float(hits.sum() / self.matrix.sum())
        return SegmentationMetrics(miou, iou, macro_f1, f1, accuracy, self.matrix.tolist())
