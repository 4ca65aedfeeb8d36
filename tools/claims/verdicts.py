"""Judging each claim by the study's results, with confidence intervals."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import t as student_t

from claims.statements import CLAIMS, Claim
from claims.table import TABLE, Figure, Table, read_table, seeds_of

MARGINS = {"miou": 0.01, "accuracy": 0.03, "ece": 0.01}
"""The margin by which a setting may be worse in each score, and still count as a match."""
_AUROC_HALF_WIDTH = 0.1
"""The assumed half-width of an OOD AUROC's interval, since it has no jackknife values."""


def claims(table: Path = TABLE) -> None:
    """Print the verdict on each claim, as a Markdown table."""
    print(*lines(read_table(table)), sep="\n")


def lines(table: Table) -> Iterator[str]:
    """Yield the lines of the Markdown table, with a row for each claim and score."""
    yield "| claim | paper | score | ours | difference | verdict |\n|---|---|---|---|---|---|"
    for claim in CLAIMS:
        head = f"{claim.text} | {claim.paper}"
        for score in claim.scores:
            yield f"| {head} | `{score}` | {' | '.join(judge(table, claim, score))} |"
            head = " | "


def judge(table: Table, claim: Claim, score: str) -> tuple[str, str, str]:
    """Return the cells for one score: both means, their difference, and the verdict.

    The claim holds or fails only if the difference's whole 95% confidence interval says so.
    """
    first = seeds_of(table, claim.first, score)
    second = seeds_of(table, claim.second, score)
    if not (first and second):
        return "", "", "not run"
    first_mean = float(np.mean([figure.value for figure in first]))
    second_mean = float(np.mean([figure.value for figure in second]))
    difference = first_mean - second_mean

    per_seed = _seed_half_width(table, claim.first, score)
    from_seeds = per_seed * math.sqrt(1 / len(first) + 1 / len(second))
    half_width = math.hypot(_sampling_half_width(first, second), from_seeds)

    lower_is_better = score.endswith(("ece", "nll"))
    gain = -difference if lower_is_better else difference
    needed = -MARGINS[score.rpartition("_")[2]] if claim.matches else 0
    if gain - half_width > needed:
        verdict = "holds"
    elif gain + half_width < needed:
        verdict = "fails"
    else:
        verdict = "unclear"
    return (
        f"{first_mean:.3f} against {second_mean:.3f}",
        f"{difference:+.3f} ± {half_width:.3f}",
        f"*{verdict}*",
    )


def _sampling_half_width(first: list[Figure], second: list[Figure]) -> float:
    """Return the half-width of the difference's 95% interval, from a paired jackknife."""
    first_values = np.mean([figure.jackknife for figure in first], 0)
    second_values = np.mean([figure.jackknife for figure in second], 0)
    differences = first_values - second_values
    count = len(differences)
    if not count:
        return _AUROC_HALF_WIDTH
    return float(student_t.ppf(0.975, count - 1) * math.sqrt((count - 1) * differences.var()))


def _seed_half_width(table: Table, setting: str, score: str) -> float:
    """Return the half-width of the 95% interval that the choice of seed gives one run's score.

    The variance is pooled over the dataset's settings that have several seeds.
    """
    dataset = setting.split("/")[0]
    names = {name for name, *_ in table if name.split("/")[0] == dataset}
    runs = [[figure.value for figure in seeds_of(table, name, score)] for name in sorted(names)]
    degrees_of_freedom = sum(len(values) - 1 for values in runs if values)
    if not degrees_of_freedom:
        return 0
    squares = sum(len(values) * np.var(values) for values in runs if values)
    return float(student_t.ppf(0.975, degrees_of_freedom) * math.sqrt(squares / degrees_of_freedom))
