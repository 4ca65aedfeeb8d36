"""How well a score finds what is unknown: AUROC, AUPR and FPR95."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agriuq.metrics.ranking import auroc

# A bin is a float32's sign, exponent and first 11 binary digits. That is 0.05% wide at any size, so
# it serves mutual information near 0 as well as a log density of either sign.
_DROPPED_BITS = 12
_SIGN = np.uint32(2**31)


@dataclass(frozen=True)
class DetectionMetrics:
    auroc: float
    aupr: float
    """Average precision. Chance gives the share of unknowns."""
    fpr95: float
    """The share of the known that is flagged when 95% of the unknown is."""


class DetectionHistogram:
    """Histograms of the known's scores and the unknown's. Scores in one bin count as ties."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, 2 ** (32 - _DROPPED_BITS)), np.int64)

    def update(self, scores: NDArray[np.floating], unknown: NDArray[np.bool_]) -> None:
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # −0 becomes 0.
        bins = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> _DROPPED_BITS
        np.add.at(self.counts.ravel(), bins + unknown * self.counts.shape[1], 1)

    def compute(self) -> DetectionMetrics | None:
        """None without both kinds."""
        return _detected(self.histograms()[1])

    def histograms(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Of the bins in use, the lower edges in rising order, and the counts `(2, bins)`."""
        used = np.flatnonzero(self.counts.any(0))
        keys = used.astype(np.uint32) << _DROPPED_BITS
        return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32), self.counts[:, used]

    def best_threshold(self) -> float | None:
        """The score from which on pixels should be flagged for the highest F1."""
        edges, counts = self.histograms()
        if not counts[1].any():
            return None
        false, true = counts[:, ::-1].cumsum(1)
        return float(edges[::-1][np.argmax(true / (true + false + true[-1]))])


def detect(known: ArrayLike, unknown: ArrayLike) -> DetectionMetrics | None:
    """Exactly, for as few scores as there are images."""
    values, bins = np.unique(np.concatenate([known, unknown]), return_inverse=True)
    parts = np.split(bins, [np.size(known)])
    return _detected(np.stack([np.bincount(part, minlength=len(values)) for part in parts]))


def _detected(counts: NDArray[np.int64]) -> DetectionMetrics | None:
    """From histograms without empty bins."""
    if not counts.any(axis=1).all():
        return None
    false, true = counts[:, ::-1].cumsum(1)
    aupr = (counts[1, ::-1] * (true / (true + false))).sum() / true[-1]
    fpr95 = false[np.searchsorted(true, 0.95 * true[-1])] / false[-1]
    return DetectionMetrics(float(auroc(counts)), float(aupr), float(fpr95))
