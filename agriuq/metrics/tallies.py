"""What each image adds to the scores, so that images can be resampled.

Pixels of one image are not independent, and an interval that took them to be would be far too
narrow. An image's tally is a short row of sums; the rows of any choice of images add up to a row
from which the scores of that choice follow.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agriuq.config.schema import IGNORE
from agriuq.metrics.calibration_error import BINS
from agriuq.metrics.ranking import auroc, histograms
from agriuq.metrics.scores import summed_losses
from agriuq.uncertainty import Floats, entropy

Tallies = NDArray[np.float64]
RESAMPLES = 2000
_RANKING_BINS = 13 * 32
_RESAMPLES_AT_ONCE = 100


def tally(probabilities: Floats, members: Floats, labels: NDArray[np.integer]) -> Tallies:
    """From `(classes, ...)`, `(members, classes, ...)` and `(...)`. The label 255 is left out."""
    counted, classes = labels != IGNORE, len(probabilities)
    p, labels, votes = probabilities[:, counted], labels[counted], members.argmax(1)[:, counted]
    predicted, confidence = p.argmax(0), p.max(0).astype(np.float64)
    right = predicted == labels
    bins = (confidence * BINS).astype(np.int64).clip(max=BINS - 1)
    gaps, foreground = right - confidence, predicted > 0
    pairs = len(votes) * (len(votes) - 1) / 2
    differing = sum((votes[m + 1 :] != vote).sum() for m, vote in enumerate(votes))
    parts: list[ArrayLike] = [
        [*summed_losses(p, labels), differing / max(pairs, 1)],
        np.bincount(bins, gaps, BINS),
        np.bincount(bins[foreground], gaps[foreground], BINS),
        histograms(entropy(p), ~right, _RANKING_BINS).ravel(),
        *(np.bincount(which, minlength=classes) for which in (labels, predicted, labels[right])),
    ]
    return np.concatenate(parts, dtype=np.float64)


def label_counts(tallies: Tallies) -> Tallies:
    return _parts(tallies)[4]


def tally_scores(tallies: Tallies) -> dict[str, Tallies]:
    """The scores of each row; NaN where one cannot be measured."""
    sums, gaps, foreground_gaps, ranks, labelled, predicted, hits = _parts(tallies)
    total, present = labelled.sum(-1), labelled + predicted > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        nll, brier, disagreement = np.moveaxis(sums, -1, 0) / total
        return {
            "miou": np.nansum(hits / (labelled + predicted - hits), -1) / present.sum(-1),
            "macro_f1": np.nansum(2 * hits / (labelled + predicted), -1) / present.sum(-1),
            "accuracy": hits.sum(-1) / total,
            "nll": nll,
            "brier": brier,
            "ece": np.abs(gaps).sum(-1) / total,
            "foreground_ece": np.abs(foreground_gaps).sum(-1) / predicted[..., 1:].sum(-1),
            "error_auroc": auroc(ranks.reshape(*ranks.shape[:-1], 2, -1)),
            "disagreement": disagreement,
        }


def bootstrap(tallies: Tallies) -> Mapping[str, Tallies]:
    """Each score on images drawn with replacement.

    The draws depend on the number of images alone, so two runs on the same images are paired.
    """
    random, images = np.random.default_rng(0), len(tallies)
    shares = np.full(images, 1 / images)
    batches = [
        tally_scores(random.multinomial(images, shares, _RESAMPLES_AT_ONCE) @ tallies)
        for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def bootstrap_interval(estimate: float, resampled: Tallies) -> tuple[float, float] | None:
    """The middle 95% of the resamples, widened by as much as their median misses the estimate.

    Resampling adds noise to every bin, which raises an ECE, so its plain interval can miss it.
    """
    if not (known := resampled[np.isfinite(resampled)]).size:
        return None
    low, median, high = np.quantile(known, [0.025, 0.5, 0.975])
    return float(min(low, estimate + (low - median))), float(max(high, estimate + (high - median)))


def _parts(tallies: Tallies) -> list[Tallies]:
    *fixed, by_class = np.split(tallies, np.cumsum([3, BINS, BINS, 2 * _RANKING_BINS]), axis=-1)
    return [*fixed, *np.split(by_class, 3, axis=-1)]
