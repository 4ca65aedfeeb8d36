"""Runs side by side: each score with its interval, and its difference from the first run's."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from agriuq.errors import UserError, abbreviate
from agriuq.evaluation.compare.cost import Cost
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.metrics.tallies import Tallies, bootstrap, bootstrap_interval

_PROBABILISTIC = ("nll", "brier", "ece", "error_auroc", "disagreement")
SCORES = {
    "segmentation": ("miou", "accuracy", "macro_f1", *_PROBABILISTIC, "foreground_ece"),
    "classification": ("accuracy", "macro_f1", *_PROBABILISTIC),
}
SHIFTED = {task: (scores[0], "ece", "total") for task, scores in SCORES.items()}
_HIGHEST = {"nll": math.inf, "brier": 2}


@dataclass(frozen=True)
class ComparedRun:
    name: str
    scored: SavedEvaluation
    varied: Mapping[str, str] = field(default_factory=dict)
    """Of a sweep's cell, its value for each key."""
    cost: Cost | None = None
    intruders: float | None = None
    robustness: RobustnessResults | None = None

    def score(self, name: str) -> float | None:
        metrics = self.scored.metrics
        found: float | None = (
            metrics["foreground"]["ece"] if name == "foreground_ece" else metrics[name]
        )
        return found


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


@dataclass(frozen=True)
class ComparisonRow:
    entry: ComparedRun
    scores: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    """From the first run, image by image. Empty for it, and for a run on other images."""


@dataclass(frozen=True)
class Comparison:
    task: str
    rows: Sequence[ComparisonRow]
    notes: Sequence[str]

    @property
    def studies(self) -> dict[str, RobustnessResults]:
        return {row.entry.name: row.entry.robustness for row in self.rows if row.entry.robustness}

    def shifted(self, entry: ComparedRun, score: str) -> float | None:
        """The mean over the shifts and severities that every study has."""
        cells = [{(r["shift"], r["severity"]) for r in s.rows[1:]} for s in self.studies.values()]
        rows = entry.robustness.rows if entry.robustness else []
        shared = [r[score] for r in rows if all((r["shift"], r["severity"]) in c for c in cells)]
        return statistics.mean(shared) if shared else None

    def records(self) -> list[dict[str, Any]]:
        """The rows of `comparison.csv`."""
        return [self._record(row) for row in self.rows]

    def _record(self, row: ComparisonRow) -> dict[str, Any]:
        entry = row.entry
        config, metrics = entry.scored.provenance.config, entry.scored.metrics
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
        for estimates, suffix in ((row.scores, ""), (row.differences, "_diff")):
            for name in SCORES[self.task]:
                found = asdict(estimates[name]) if name in estimates else {}
                for end, part in (("", "value"), ("_low", "low"), ("_high", "high")):
                    record[f"{name}{suffix}{end}"] = found.get(part)
        cost = {f.name: getattr(entry.cost, f.name, None) for f in fields(Cost)}
        record |= cost | {"intruder_dimensions": entry.intruders}
        shifted = SHIFTED[self.task] if self.studies else ()
        return record | {f"shifted_{name}": self.shifted(entry, name) for name in shifted}


def require_comparable(kinds: Mapping[str, tuple[str, Sequence[str]]]) -> None:
    """`kinds` has each run's task and classes."""
    (first, (task, classes)), *others = kinds.items()
    for name, (other_task, other_classes) in others:
        if (other_task, other_classes) != (task, classes):
            raise UserError(
                f"{first} is a {task} of {abbreviate(classes)}, but {name} is a {other_task} of "
                f"{abbreviate(other_classes)}. Compare runs of one task, with the same classes."
            )


def compare(entries: Sequence[ComparedRun], notes: Sequence[str] = ()) -> Comparison:
    first, rows = entries[0], []
    task, reference = first.scored.provenance.config.task, bootstrap(first.scored.tallies)
    remarks = list(notes)
    for entry in entries:
        resampled = bootstrap(entry.scored.tallies)
        paired = entry is not first and entry.scored.has_same_images(first.scored)
        scores, differences = {}, {}
        for name in SCORES[task]:
            if (value := entry.score(name)) is None:
                continue
            scores[name] = _estimate(entry, value, resampled[name], 0, _HIGHEST.get(name, 1))
            if paired and (base := first.score(name)) is not None:
                gaps = resampled[name] - reference[name]
                differences[name] = _estimate(entry, value - base, gaps, -math.inf, math.inf)
        rows.append(ComparisonRow(entry, scores, differences))
        if entry is not first and not paired:
            remarks.append(
                f"{entry.name} was scored on other images than {first.name}, so it has no paired "
                "differences. Seeds share a drawn split only if data.split_seed is set."
            )
        if entry.cost is None:
            remarks.append(f"The run behind {entry.name} has moved or changed, so it has no costs.")
    if len({(e.robustness.seed, e.robustness.side) for e in entries if e.robustness}) > 1:
        remarks.append("The curves are of other images: their --seed or --quick differs.")
    return Comparison(task, rows, remarks)


def _estimate(
    entry: ComparedRun, value: float, resampled: Tallies, least: float, most: float
) -> Estimate:
    ends = bootstrap_interval(value, resampled) if len(entry.scored.tallies) > 1 else None
    return Estimate(value, max(ends[0], least), min(ends[1], most)) if ends else Estimate(value)
