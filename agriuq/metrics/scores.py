"""Every score of one predictor, over all pixels, the foreground and each predicted class."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.metrics.calibration_error import CalibrationErrors, ConfidenceHistogram
from agriuq.metrics.confusion import ConfusionMatrix, SegmentationMetrics
from agriuq.metrics.ranking import RankingHistogram
from agriuq.uncertainty import Floats, entropy

_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class ProbabilisticMetrics:
    """How far the probabilities of a set of pixels can be believed."""

    pixels: int
    accuracy: float
    nll: float
    brier: float
    calibration: CalibrationErrors
    error_auroc: float | None
    """How well the total uncertainty ranks wrong pixels above right ones."""
    risks: list[float]
    """The error rate among the most certain 1%, 2%, … 100% of the pixels."""


@dataclass(frozen=True)
class Scores:
    """Subsets go by the *predicted* class: chosen by label, a perfect model would look wrong."""

    segmentation: SegmentationMetrics
    everything: ProbabilisticMetrics
    foreground: ProbabilisticMetrics | None
    by_class: list[ProbabilisticMetrics | None]


def summed_losses(p: Floats, labels: NDArray[np.integer]) -> tuple[float, float]:
    """The NLL and the Brier score, summed over `(classes, n)`."""
    p_true = p[labels, np.arange(len(labels))].astype(np.float64)
    nll = -np.log(np.maximum(p_true, _SMALLEST_PROBABILITY)).sum()
    return nll, (np.square(p, dtype=np.float64).sum(0) - 2 * p_true + 1).sum()


class SubsetScorer:
    """Accumulates the probabilistic scores of one subset of the pixels."""

    def __init__(self) -> None:
        self.calibration, self.ranking = ConfidenceHistogram(), RankingHistogram()
        self.nll = self.brier = 0.0

    def update(self, p: Floats, labels: NDArray[np.integer], right: NDArray[np.bool_]) -> None:
        nll, brier = summed_losses(p, labels)
        self.nll += nll
        self.brier += brier
        self.calibration.update(p.max(0), right)
        self.ranking.update(entropy(p), ~right)

    def merge(self, other: Self) -> None:
        self.nll += other.nll
        self.brier += other.brier
        self.calibration.merge(other.calibration)
        self.ranking.merge(other.ranking)

    def compute(self) -> ProbabilisticMetrics | None:
        if not (pixels := int(self.calibration.counts.sum())):
            return None
        sums = self.calibration.right.sum(), self.nll, self.brier
        accuracy, nll, brier = (float(value / pixels) for value in sums)
        calibration, ranking = self.calibration.compute(), self.ranking
        return ProbabilisticMetrics(
            pixels, accuracy, nll, brier, calibration, ranking.compute(), ranking.risks()
        )


class Scorer:
    def __init__(self, classes: int) -> None:
        self.confusion = ConfusionMatrix(classes)
        self.subsets: defaultdict[int, SubsetScorer] = defaultdict(SubsetScorer)
        """The pixels that were predicted as each class."""

    def update(self, probabilities: Floats, labels: NDArray[np.integer]) -> None:
        """`(classes, ...)` and `(...)`, with any number of axes. The label 255 is left out."""
        counted = labels != IGNORE
        p, labels = probabilities[:, counted], labels[counted]
        predicted = p.argmax(0)
        self.confusion.update(predicted, labels)
        for index in np.unique(predicted).tolist():
            here = predicted == index
            self.subsets[index].update(p[:, here], labels[here], labels[here] == index)

    def merge(self, other: Self) -> None:
        self.confusion.merge(other.confusion)
        for index, subset in other.subsets.items():
            self.subsets[index].merge(subset)

    def foreground(self) -> SubsetScorer:
        """Pool the pixels that were predicted as any class but the first."""
        pooled = SubsetScorer()
        for index in sorted(self.subsets.keys() - {0}):
            pooled.merge(self.subsets[index])
        return pooled

    def everything(self) -> SubsetScorer:
        """Pool all pixels."""
        pooled = self.foreground()
        pooled.merge(self.subsets[0])
        return pooled

    def compute(self) -> Scores | None:
        """Return the scores of all pixels so far, or None if none was labelled."""
        everything = self.everything().compute()
        if everything is None:
            return None
        by_class = [self.subsets[index].compute() for index in range(len(self.confusion.matrix))]
        return Scores(self.confusion.compute(), everything, self.foreground().compute(), by_class)
