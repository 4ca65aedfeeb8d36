"""Comparing runs: each score's bootstrap interval, and its paired difference from the first run."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from agriuq.config.parsing import parse_yaml
from agriuq.errors import abbreviate
from agriuq.evaluation.compare.compared_run import ComparedRun
from agriuq.evaluation.compare.cost import Cost
from agriuq.evaluation.compare.summary import Summary
from agriuq.metrics.tallies import Tallies, bootstrap_interval

_PROBABILISTIC = ("nll", "brier", "ece", "error_auroc", "disagreement")
SCORES = {
    "segmentation": ("miou", "accuracy", "macro_f1", *_PROBABILISTIC, "foreground_ece"),
    "classification": ("accuracy", "macro_f1", *_PROBABILISTIC),
}
_COUNT_SCORES = tuple(
    f"count_{key}" for key in ("mae", "rmse", "bias", "precision", "recall", "f1")
)
_SHIFTED = {task: (scores[0], "ece", "total") for task, scores in SCORES.items()}
"""The scores whose means under distribution shift `comparison.csv` has, by task."""
_SHIFTED_COUNTS = "count_mae", "count_f1"
_RANGES = {
    "brier": (0, 2),
    "count_bias": (-math.inf, math.inf),
    **dict.fromkeys(["nll", "count_mae", "count_rmse"], (0, math.inf)),
}
"""The bounds of the scores that can leave 0–1."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% bootstrap interval, whose ends are None if there is none."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        """Whether there is an interval, and 0 lies outside it."""
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class ComparisonRow:
    """One run's scores, and their differences from the first run's, by score name."""

    entry: ComparedRun
    scores: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    """The paired differences, which are empty for the first run and for one on other images."""


@dataclass(frozen=True)
class Comparison:
    """Several runs of one task side by side, with the first as the baseline."""

    task: str
    rows: Sequence[ComparisonRow]
    notes: Sequence[str]
    folder: Path = Path()
    """The folder for its tables and its report."""
    title: str | None = None
    caveat: str | None = None
    """A sentence that every table and figure carries, since they are copied into other texts."""
    remarks: Sequence[str] = ()
    """Sentences for the top of the report."""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """A paper's figures as text, by setting and metric."""

    @property
    def subject(self) -> str:
        """What the runs are judged by: their task, or `counting` if one has no scores of cover."""
        lacks_cover = (row.entry.score("miou") is None for row in self.rows)
        return "counting" if self.task == "segmentation" and any(lacks_cover) else self.task

    @cached_property
    def summary(self) -> Summary:
        """The runs' tidy results, grouped by seed."""
        return Summary([row.entry for row in self.rows])

    def shifted(self, entry: ComparedRun, score: str) -> float | None:
        """Return a run's mean score over the shifts and severities that every study has."""
        rows = entry.shifted.results.rows if entry.shifted else []
        common = self.summary.levels
        shared = [row.get(score) for row in rows if (row["shift"], row["severity"]) in common]
        known = [value for value in shared if value is not None]
        return statistics.mean(known) if known and len(known) == len(shared) else None

    def record(self, row: ComparisonRow) -> dict[str, Any]:
        """Return one run's row of `comparison.csv`."""
        entry = row.entry
        config = entry.scored.provenance.config
        metrics = entry.scored.metrics
        record: dict[str, Any] = {
            "run": entry.name,
            **entry.varied,
            "method": config.method.name,
            "family": config.model.family,
            "seed": config.seed,
            "members": len(metrics["members"]),
            "split": metrics["split"],
            "images": metrics["images"],
        }
        has_counts = any(other.entry.labelled_plants for other in self.rows)
        for estimates, suffix in ((row.scores, ""), (row.differences, "_diff")):
            for name in SCORES[self.task] + (_COUNT_SCORES if has_counts else ()):
                estimate = estimates.get(name)
                record[f"{name}{suffix}"] = estimate.value if estimate else None
                record[f"{name}{suffix}_low"] = estimate.low if estimate else None
                record[f"{name}{suffix}_high"] = estimate.high if estimate else None
        cost = {f.name: getattr(entry.cost, f.name, None) for f in fields(Cost)}
        record |= cost | {"intruder_dimensions": entry.intruders}
        has_shifts = any(row.entry.shifted for row in self.rows)
        means = _SHIFTED[self.task] + (_SHIFTED_COUNTS if has_counts else ())
        shifted = means if has_shifts else ()
        return record | {f"shifted_{name}": self.shifted(entry, name) for name in shifted}


class ComparedRows(list[dict[str, Any]]):
    """The rows of `comparison.csv`, with each varied key's value as the config reads it."""

    def __init__(self, comparison: Comparison) -> None:
        for row in comparison.rows:
            varied = {key: parse_yaml(text, key) for key, text in row.entry.varied.items()}
            self.append(comparison.record(row) | varied)
        self.comparison = comparison


def compare(entries: Sequence[ComparedRun], notes: Sequence[str] = ()) -> Comparison:
    """Bootstrap each run's scores over images, and pair them with the first run's."""
    first = entries[0]
    task = first.scored.provenance.config.task
    reference = first.resampled()
    rows = []
    notes = [*notes, *_notes_on_images(entries)]
    for entry in entries:
        resampled = entry.resampled()
        paired = entry is not first and entry.scored.has_same_images(first.scored)
        same_plants = paired and entry.labelled_plants == first.labelled_plants
        scores, differences = {}, {}
        for name in SCORES[task] + _COUNT_SCORES:
            value = entry.score(name)
            if value is None:
                continue
            scores[name] = _estimate(entry, value, resampled[name], *_RANGES.get(name, (0, 1)))
            base = first.score(name) if (same_plants if name in _COUNT_SCORES else paired) else None
            if base is not None:
                gaps = resampled[name] - reference[name]
                differences[name] = _estimate(entry, value - base, gaps, -math.inf, math.inf)
        rows.append(ComparisonRow(entry, scores, differences))
        if entry is not first and not paired:
            notes.append(
                f"{entry.name} was scored on other images than {first.name}, so it has no paired "
                "differences. Seeds share a drawn split only if data.split_seed is set."
            )
        if entry.cost is None:
            notes.append(f"The run behind {entry.name} has moved or changed, so it has no costs.")
    return Comparison(task, rows, [*notes, *_notes_on_radii(entries), *_notes_on_shifts(entries)])


def _notes_on_radii(entries: Sequence[ComparedRun]) -> list[str]:
    """Return a note if the runs' plants of one class were matched within different radii."""
    radii = {
        (name, round(row["match_radius_px"], 1))
        for entry in entries
        for name, row in entry.scored.metrics.get("count", {}).get("by_class", {}).items()
    }
    if len(radii) == len(dict(radii)):
        return []
    return [
        "The runs' plants were matched within different radii, which moves their precision, recall "
        "and F1, but not the errors of their counts."
    ]


def _notes_on_images(entries: Sequence[ComparedRun]) -> list[str]:
    """Return each note on the images once, with its settings or runs unless it holds for all."""
    runs: dict[str, list[str]] = {}
    for entry in entries:
        on_ood = [note for detected in entry.ood.values() for note in detected["notes"]]
        for note in dict.fromkeys([*entry.scored.provenance.notes, *on_ood]):
            runs.setdefault(note, []).append(entry.name)
    notes = []
    for note, names in runs.items():
        without = {entry.setting for entry in entries if entry.name not in names}
        subjects = [
            e.name if e.setting in without else e.setting for e in entries if e.name in names
        ]
        notes.append(f"{abbreviate(dict.fromkeys(subjects))}: {note}" if without else note)
    return notes


def _notes_on_shifts(entries: Sequence[ComparedRun]) -> list[str]:
    """Return notes on robustness studies that were not made alike."""
    studies = [entry.shifted for entry in entries if entry.shifted]
    notes = []
    if len({entry.shifted_images for entry in entries if entry.shifted}) > 1:
        notes.append(
            "The curves are of other images: their split, --images, --seed or --quick differs."
        )
    if any(study.levels != studies[0].levels for study in studies):
        notes.append("The runs are compared only at the shifts and levels that all of them have.")
    return notes


def _estimate(
    entry: ComparedRun, value: float, resampled: Tallies, lower_bound: float, upper_bound: float
) -> Estimate:
    """Return `value` with its bootstrap interval, clipped to the range that it can take.

    A run that was scored on a single image gets no interval.
    """
    ends = bootstrap_interval(value, resampled) if len(entry.scored.tallies) > 1 else None
    if not ends:
        return Estimate(value)
    return Estimate(value, max(ends[0], lower_bound), min(ends[1], upper_bound))
