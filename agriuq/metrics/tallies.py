"""Sums for each image, and the bootstrap confidence intervals that come from resampling them.

The pixels of one image are not independent, and an interval that treated them as such would be far
too narrow. So whole images are resampled. An image's *tally* is a short row of sums. The rows of
any sample of images add up to one row, from which the scores of that sample follow.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.metrics.calibration_error import BINS, expected_calibration_error
from agriuq.metrics.confusion import ClassCounts, divide_or_nan
from agriuq.metrics.ranking import auroc
from agriuq.metrics.scores import Scorer, most_probable
from agriuq.uncertainty import Floats

Tallies = NDArray[np.float64]
RESAMPLES = 2000
_RANKING_BINS = 13 * 32
_RESAMPLES_AT_ONCE = 100


class _Columns(NamedTuple):
    """The parts of a tally, in the order that `tallies.npz` holds them."""

    nll: Tallies
    brier: Tallies
    disagreement: Tallies
    gaps: Tallies
    """Each confidence bin's number of correct pixels minus its summed confidence."""
    foreground_gaps: Tallies
    entropies: Tallies
    """A coarse histogram of the correct pixels' entropy, and then one of the wrong pixels'."""
    labelled: Tallies
    predicted: Tallies
    correct: Tallies

    @classmethod
    def split(cls, tallies: Tallies) -> "_Columns":
        """Split tallies `(..., columns)` into their parts."""
        widths = [1, 1, 1, BINS, BINS, 2 * _RANKING_BINS]
        *parts, by_class = np.split(tallies, np.cumsum(widths), axis=-1)
        return cls(*parts, *np.split(by_class, 3, axis=-1))


def tally(scorer: Scorer, members: Floats, labels: NDArray[np.integer]) -> Tallies:
    """Condense a scorer into one row of sums.

    The members' probabilities `(members, classes, ...)` and the labels `(...)` are those of the
    pixels that the scorer has seen. They give the disagreement.
    """
    everything = scorer.everything()
    counts = scorer.confusion.class_counts()
    member_classes = np.stack([most_probable(member)[labels != IGNORE] for member in members])
    columns = _Columns(
        nll=np.array([everything.nll]),
        brier=np.array([everything.brier]),
        disagreement=np.array([_summed_disagreement(member_classes)]),
        gaps=everything.calibration.gaps(),
        foreground_gaps=scorer.foreground().calibration.gaps(),
        entropies=everything.ranking.counts.reshape(2 * _RANKING_BINS, -1).sum(1),
        labelled=counts.labelled.astype(np.float64),
        predicted=counts.predicted.astype(np.float64),
        correct=counts.correct.astype(np.float64),
    )
    return np.hstack(columns, dtype=np.float64)


def _summed_disagreement(classes: NDArray[np.integer]) -> float:
    """Return the share of member pairs that predict different classes, summed over the pixels.

    `classes` is each member's predicted class, `(members, pixels)`.
    """
    differing = sum(int((classes[m + 1 :] != chosen).sum()) for m, chosen in enumerate(classes))
    return differing / max(math.comb(len(classes), 2), 1)


def label_counts(tallies: Tallies) -> Tallies:
    """Return the number of labelled pixels of each class, for each row."""
    return _Columns.split(tallies).labelled


def tally_scores(tallies: Tallies) -> dict[str, Tallies]:
    """Return the scores of each row, with NaN where one cannot be measured."""
    sums = _Columns.split(tallies)
    counts = ClassCounts(sums.labelled, sums.predicted, sums.correct)
    pixels = sums.labelled.sum(-1)
    foreground = sums.predicted[..., 1:].sum(-1)
    return {
        "miou": counts.miou,
        "macro_f1": counts.macro_f1,
        "accuracy": counts.accuracy,
        "nll": divide_or_nan(sums.nll[..., 0], pixels),
        "brier": divide_or_nan(sums.brier[..., 0], pixels),
        "ece": expected_calibration_error(sums.gaps, pixels),
        "foreground_ece": expected_calibration_error(sums.foreground_gaps, foreground),
        "error_auroc": auroc(sums.entropies.reshape(*tallies.shape[:-1], 2, -1)),
        "disagreement": divide_or_nan(sums.disagreement[..., 0], pixels),
    }


def bootstrap(
    tallies: Tallies, scores: Callable[[Tallies], dict[str, Tallies]] = tally_scores
) -> Mapping[str, Tallies]:
    """Return each score's bootstrap distribution `(resamples)`, from tallies `(images, columns)`.

    Images are drawn with replacement. The draws depend only on the number of images, so the
    resamples of two runs on the same images are paired.
    """
    random = np.random.default_rng(0)
    images = len(tallies)
    shares = np.full(images, 1 / images)
    batches = [
        scores(random.multinomial(images, shares, _RESAMPLES_AT_ONCE) @ tallies)
        for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def bootstrap_interval(estimate: float, resampled: Tallies) -> tuple[float, float] | None:
    """Return a score's 95% confidence interval, or None if no resample has a finite score.

    It is the middle 95% of the resamples, widened by as much as their median misses the estimate.
    Resampling adds noise to every bin, which raises an ECE, so the plain percentile interval can
    miss the estimate.
    """
    finite = resampled[np.isfinite(resampled)]
    if not finite.size:
        return None
    low, median, high = np.quantile(finite, [0.025, 0.5, 0.975])
    lower = min(low, estimate + (low - median))
    upper = max(high, estimate + (high - median))
    return float(lower), float(upper)
