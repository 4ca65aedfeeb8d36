"""The metrics of out-of-distribution (OOD) detection, of samples, and of connected components."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from agriuq.metrics.ranking import auroc

# A bin is a float32's sign, exponent and first 11 binary digits. That is 0.05% wide at any size, so
# it serves mutual information near 0 as well as a log density of either sign.
_DROPPED_BITS = 12
_SIGN = np.uint32(2**31)
MIN_IOU, MIN_PIXELS = 0.25, 32
_MIN_FLAGGED_PIXELS, _MIN_TRUE_PIXELS = 50, 10
_F1_LEVELS = np.arange(25, 80, 5) / 100
BinaryMask = NDArray[np.bool_]


@dataclass(frozen=True)
class DetectionMetrics:
    """The quality of one score as an OOD detector, with OOD as the positive class."""

    auroc: float
    aupr: float
    """The average precision. Chance gives the share of OOD samples."""
    fpr95: float
    """The false positive rate at a true positive rate of 95%."""


class DetectionHistogram:
    """Running histograms of one score, over in-distribution and over OOD pixels.

    Scores that fall into the same bin count as ties.
    """

    def __init__(self) -> None:
        self.counts = np.zeros((2, 2 ** (32 - _DROPPED_BITS)), np.int64)

    def update(self, scores: NDArray[np.floating], unknown: NDArray[np.bool_]) -> None:
        """Add `scores` `(pixels,)`, of which those in the mask `unknown` are truly OOD."""
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # −0 becomes 0.
        # Map the bits to unsigned integers that sort as the floats do.
        bins = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> _DROPPED_BITS
        np.add.at(self.counts.ravel(), bins + unknown * self.counts.shape[1], 1)

    def compute(self) -> DetectionMetrics | None:
        """Return the metrics, or None unless both in-distribution and OOD pixels were seen."""
        return _metrics_from_counts(self.histograms()[1])

    def histograms(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the non-empty bins' rising lower edges `(bins,)` and their counts `(2, bins)`.

        Row 0 counts in-distribution pixels, and row 1 OOD pixels.
        """
        used = np.flatnonzero(self.counts.any(0))
        keys = used.astype(np.uint32) << _DROPPED_BITS
        return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32), self.counts[:, used]

    def best_threshold(self) -> float | None:
        """Return the threshold that gives the highest pixel F1, or None without OOD pixels.

        Pixels whose score is at or above it are flagged.
        """
        edges, counts = self.histograms()
        if not counts[1].any():
            return None
        false_positives, true_positives = counts[:, ::-1].cumsum(1)
        half_f1 = true_positives / (true_positives + false_positives + true_positives[-1])
        return float(edges[::-1][np.argmax(half_f1)])


def detect(known: ArrayLike, unknown: ArrayLike) -> DetectionMetrics | None:
    """Return the exact metrics of in-distribution (`known`) against OOD (`unknown`) scores.

    Nothing is binned, which suits one score for each image. The result is None if either is empty.
    """
    values, bins = np.unique(np.concatenate([known, unknown]), return_inverse=True)
    parts = np.split(bins, [np.size(known)])
    return _metrics_from_counts(
        np.stack([np.bincount(part, minlength=len(values)) for part in parts])
    )


def _metrics_from_counts(counts: NDArray[np.int64]) -> DetectionMetrics | None:
    """Return the metrics of histograms `(2, bins)` without empty bins, or None for an empty row."""
    if not counts.any(axis=1).all():
        return None
    false_positives, true_positives = counts[:, ::-1].cumsum(1)
    precision = true_positives / (true_positives + false_positives)
    aupr = (counts[1, ::-1] * precision).sum() / true_positives[-1]
    fpr95 = (
        false_positives[np.searchsorted(true_positives, 0.95 * true_positives[-1])]
        / false_positives[-1]
    )
    return DetectionMetrics(float(auroc(counts)), float(aupr), float(fpr95))


class ComponentF1:
    """The F1 score of flagged connected components against the true OOD ones.

    Components of at least 32 pixels count, and are matched one to one at an IoU of at least 0.25.
    """

    def __init__(self) -> None:
        self.matches = self.regions = 0

    def update(self, flagged: BinaryMask, unknown: BinaryMask, counted: BinaryMask) -> None:
        """Add one image's masks `(height, width)` of flagged, truly OOD and scored pixels."""
        predicted_ids, predicted_sizes, predicted_kept = _components(flagged, counted)
        true_ids, true_sizes, true_kept = _components(unknown, counted)
        self.regions += int(predicted_kept.sum() + true_kept.sum())
        in_both = predicted_kept[predicted_ids] & true_kept[true_ids]
        (predicted, true), intersection = np.unique(
            [predicted_ids[in_both], true_ids[in_both]], axis=1, return_counts=True
        )
        union = predicted_sizes[predicted] + true_sizes[true] - intersection
        matching = intersection >= MIN_IOU * union
        if matching.any():
            pairs = sparse.csr_array(
                (intersection[matching], (predicted[matching], true[matching]))
            )
            self.matches += int((maximum_bipartite_matching(pairs) >= 0).sum())

    def compute(self) -> float | None:
        """Return the F1 score, or None if there was no component at all."""
        return 2 * self.matches / self.regions if self.regions else None


@dataclass(frozen=True)
class SegmentMetrics:
    """The component metrics of SegmentMeIfYouCan. Each is None without components to average."""

    siou: float | None
    """The mean adjusted IoU of the true components."""
    ppv: float | None
    """The mean precision of the flagged components."""
    mean_f1: float | None
    """The F1 score of components, averaged over the levels 0.25, 0.30, …, 0.75."""


class SegmentScorer:
    """The running component metrics of SegmentMeIfYouCan (Chan et al. 2021), over all images.

    A true component's sIoU is its IoU with all flagged components that touch it, less their pixels
    on other true ones. At a level τ it is found if its sIoU is at least τ, and a flagged component
    is a false positive if its PPV is below τ. As in that benchmark's obstacle track, flagged
    components under 50 pixels are dropped, and true ones under 10 pixels are ignored.
    """

    def __init__(self) -> None:
        self.sious: list[float] = []
        self.ppvs: list[float] = []

    def update(self, flagged: BinaryMask, unknown: BinaryMask, counted: BinaryMask) -> None:
        """Add one image's masks `(height, width)` of flagged, truly OOD and scored pixels."""
        true_ids = _large_components(unknown & counted, _MIN_TRUE_PIXELS)
        flagged_ids = _large_components(flagged & counted, _MIN_FLAGGED_PIXELS)
        kept = ~unknown | (true_ids > 0)
        true_ids, flagged_ids = true_ids[kept], flagged_ids[kept]
        true_sizes = np.bincount(true_ids, minlength=1)
        flagged_sizes = np.bincount(flagged_ids, minlength=1)
        in_both = (true_ids > 0) & (flagged_ids > 0)
        overlaps = sparse.csr_array(
            (np.ones(in_both.sum(), np.int64), (true_ids[in_both], flagged_ids[in_both])),
            shape=(len(true_sizes), len(flagged_sizes)),
        )
        correct = overlaps.sum(0)
        unions = true_sizes + (overlaps > 0) @ (flagged_sizes - correct)
        true = np.flatnonzero(true_sizes[1:]) + 1
        predicted = np.flatnonzero(flagged_sizes[1:]) + 1
        self.sious += (overlaps.sum(1)[true] / unions[true]).tolist()
        self.ppvs += (correct[predicted] / flagged_sizes[predicted]).tolist()

    def compute(self) -> SegmentMetrics:
        """Return the metrics of all components so far."""
        ppv = float(np.mean(self.ppvs)) if self.ppvs else None
        if not self.sious:
            return SegmentMetrics(None, ppv, None)
        found = np.greater_equal.outer(self.sious, _F1_LEVELS).sum(0)
        false_positives = np.less.outer(self.ppvs, _F1_LEVELS).sum(0)
        f1 = 2 * found / (found + len(self.sious) + false_positives)
        return SegmentMetrics(float(np.mean(self.sious)), ppv, float(f1.mean()))


def _large_components(mask: BinaryMask, least: int) -> NDArray[np.integer]:
    """Return each pixel's component id `(height, width)`, with 0 in those under `least` pixels."""
    ids = ndimage.label(mask, np.ones((3, 3)))[0]
    return np.where((np.bincount(ids.ravel()) >= least)[ids], ids, 0)


def _components(
    mask: BinaryMask, counted: BinaryMask
) -> tuple[NDArray[np.integer], NDArray[np.integer], BinaryMask]:
    """Return each counted pixel's component id, and by id the size and whether it is scored."""
    # Label before dropping the ignored pixels, so that a ring of them cannot cut a component apart.
    ids = ndimage.label(mask, np.ones((3, 3)))[0][counted]
    sizes = np.bincount(ids)
    is_foreground = np.arange(len(sizes)) > 0
    return ids, sizes, (sizes >= MIN_PIXELS) & is_foreground
