"""Paired tests between two settings' seeds, and Holm's correction for many such tests."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
"""The share of the scores' size below which a spread of differences is only rounding."""


@dataclass(frozen=True)
class PairedTest:
    """A setting's mean difference from the reference, over the seeds that both have.

    The interval and the p-values are None where they are undefined.
    """

    pairs: int
    difference: float
    difference_low: float | None = None
    difference_high: float | None = None
    """The ends of the difference's 95% interval, from Student's t distribution."""
    t_p: float | None = None
    """The two-sided p-value of the paired t-test."""
    t_p_holm: float | None = None
    wilcoxon_p: float | None = None
    """The two-sided p-value of Wilcoxon's signed-rank test."""
    wilcoxon_p_holm: float | None = None

    @property
    def is_significant(self) -> bool:
        """Whether the t-test shows a difference, after Holm's correction."""
        return self.t_p_holm is not None and self.t_p_holm < SIGNIFICANCE


def paired_test(values: Sequence[float], reference: Sequence[float]) -> PairedTest:
    """Test the scores of one or more seeds against the reference's scores for the same seeds.

    One pair allows no test. Differences that do not vary allow no t-test, which would take them
    for certain, and differences that are all 0 allow no Wilcoxon test either.
    """
    differences = np.subtract(values, reference, dtype=float)
    pairs, mean = len(differences), statistics.fmean(differences)
    if pairs < 2 or not differences.any():
        return PairedTest(pairs, mean)
    wilcoxon_p = float(stats.wilcoxon(differences).pvalue)
    if np.ptp(differences) <= _ROUNDING * np.abs([*values, *reference]).max():
        return PairedTest(pairs, mean, wilcoxon_p=wilcoxon_p)
    t_test = stats.ttest_rel(values, reference)
    low, high = map(float, t_test.confidence_interval(1 - SIGNIFICANCE))
    return PairedTest(pairs, mean, low, high, t_p=float(t_test.pvalue), wilcoxon_p=wilcoxon_p)


def holm(p_values: Mapping[str, float | None]) -> dict[str, float]:
    """Return a family's p-values after Holm's step-down correction, without the undefined ones."""
    rising = sorted((p, name) for name, p in p_values.items() if p is not None)
    corrected, highest = {}, 0.0
    for rank, (p, name) in enumerate(rising):
        highest = max(highest, min(1.0, (len(rising) - rank) * p))
        corrected[name] = highest
    return corrected


def smallest_wilcoxon_p(pairs: int) -> float:
    """Return Wilcoxon's two-sided p-value for that many differences with the same sign."""
    return 2 / 2.0**pairs
