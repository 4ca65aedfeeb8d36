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

SMALLEST_PROBABILITY = 1e-12
"""The floor under a probability before its logarithm is taken."""


@dataclass(frozen=True)
class ProbabilisticMetrics:
    """The scores that judge the predicted probabilities of a set of pixels."""

    pixels: int
    accuracy: float
    nll: float
    """The mean negative log-likelihood of the labels."""
    brier: float
    calibration: CalibrationErrors
    error_auroc: float | None
    """The AUROC of the total uncertainty as a detector of wrong pixels."""
    risks: list[float]
    """The risk–coverage curve: the error rate among the most certain 1%, 2%, … 100% of pixels."""


@dataclass(frozen=True)
class Scores:
    """The segmentation scores, and the probabilistic scores of all pixels and of subsets.

    The subsets `foreground` and `by_class` go by the *predicted* class, and are None if empty. If
    they went by the label, a perfectly calibrated model would look miscalibrated.
    """

    segmentation: SegmentationMetrics
    everything: ProbabilisticMetrics
    foreground: ProbabilisticMetrics | None
    by_class: list[ProbabilisticMetrics | None]


def most_probable(p: Floats) -> NDArray[np.uint8]:
    """Return the `argmax` of probabilities `(classes, ...)`, several times faster than NumPy's."""
    highest = p.max(0)
    classes = np.zeros(np.shape(highest), np.uint8)
    is_later = np.ones(np.shape(highest), bool)
    for share in p[:-1]:
        is_later &= share < highest
        classes += is_later
    return classes


def summed_losses(p: Floats, labels: NDArray[np.integer]) -> tuple[float, float]:
    """Return the summed NLL and Brier score of probabilities `(classes, n)` and labels `(n)`."""
    count = len(labels)
    p_true = p.take(labels.astype(np.intp) * count + np.arange(count)).astype(np.float64)
    nll = -np.log(np.maximum(p_true, SMALLEST_PROBABILITY)).sum()
    brier = (np.square(p, dtype=np.float64).sum(0) - 2 * p_true + 1).sum()
    return nll, brier


class SubsetScorer:
    """An accumulator of the probabilistic scores of one subset of the pixels."""

    def __init__(self) -> None:
        self.calibration = ConfidenceHistogram()
        self.ranking = RankingHistogram()
        self.nll = 0.0
        self.brier = 0.0

    def update(self, p: Floats, labels: NDArray[np.integer], right: NDArray[np.bool_]) -> None:
        """Add pixels, given probabilities `(classes, n)`, labels `(n)` and correctness `(n)`."""
        nll, brier = summed_losses(p, labels)
        self.nll += nll
        self.brier += brier
        self.calibration.update(p.max(0), right)
        self.ranking.update(entropy(p), ~right)

    def merge(self, other: Self) -> None:
        """Add the pixels of another scorer to this one."""
        self.nll += other.nll
        self.brier += other.brier
        self.calibration.merge(other.calibration)
        self.ranking.merge(other.ranking)

    def compute(self) -> ProbabilisticMetrics | None:
        """Return the scores of all pixels so far, or None if there are none."""
        pixels = int(self.calibration.counts.sum())
        if not pixels:
            return None
        return ProbabilisticMetrics(
            pixels=pixels,
            accuracy=float(self.calibration.right.sum() / pixels),
            nll=float(self.nll / pixels),
            brier=float(self.brier / pixels),
            calibration=self.calibration.compute(),
            error_auroc=self.ranking.compute(),
            risks=self.ranking.risks(),
        )


class Scorer:
    """An accumulator of all the scores of one predictor."""

    def __init__(self, classes: int) -> None:
        self.confusion = ConfusionMatrix(classes)
        self.subsets: defaultdict[int, SubsetScorer] = defaultdict(SubsetScorer)
        """For each class, the scorer of the pixels that were predicted as that class."""

    def update(self, probabilities: Floats, labels: NDArray[np.integer]) -> None:
        """Add pixels, given their probabilities `(classes, ...)` and their labels `(...)`.

        There may be any number of axes. Pixels with the ignore label 255 are left out.
        """
        # Indexing with a mask would put the classes innermost, where reducing over them is slow.
        labelled = np.ravel(labels != IGNORE)
        p = probabilities.reshape(len(probabilities), -1)
        labels = np.ravel(labels)
        if not labelled.all():
            p, labels = p.compress(labelled, 1), labels[labelled]
        predicted = most_probable(p)
        self.confusion.update(predicted, labels)
        for index in np.flatnonzero(np.bincount(predicted)).tolist():
            in_class = predicted == index
            truth = labels[in_class]
            self.subsets[index].update(p.compress(in_class, 1), truth, truth == index)

    def merge(self, other: Self) -> None:
        """Add the pixels of another scorer to this one."""
        self.confusion.merge(other.confusion)
        for index, subset in other.subsets.items():
            self.subsets[index].merge(subset)

    def foreground(self) -> SubsetScorer:
        """Return a scorer of the pixels that were predicted as any class but the first."""
        pooled = SubsetScorer()
        for index in sorted(self.subsets.keys() - {0}):
            pooled.merge(self.subsets[index])
        return pooled

    def everything(self) -> SubsetScorer:
        """Return a scorer of all pixels."""
        pooled = self.foreground()
        pooled.merge(self.subsets[0])
        return pooled

    def compute(self) -> Scores | None:
        """Return the scores of all pixels so far, or None if none was labelled."""
        everything = self.everything().compute()
        if everything is None:
            return None
        by_class = [self.subsets[index].compute() for index in range(len(self.confusion.matrix))]
        return Scores(
            segmentation=self.confusion.compute(),
            everything=everything,
            foreground=self.foreground().compute(),
            by_class=by_class,
        )
