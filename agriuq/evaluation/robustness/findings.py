"""A run's scores under each distribution shift, and the findings from them in plain words."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agriuq.config.schema import Task
from agriuq.errors import UserError, first_line
from agriuq.evaluation.evaluate import SCORE_TITLES
from agriuq.shifts.table import BUILT_IN_SHIFTS

ROBUSTNESS = "robustness.json"
MAX_RELATIVE_LOSS = 0.1
"""The share of its clean score that a run may lose before it counts as broken."""
RobustnessRow = dict[str, Any]
_SCORES = ("accuracy", "macro_f1", "nll", "brier", "error_auroc", "aurc")
_COUNT_SCORES = (
    *("mae", "rmse", "bias", "precision", "recall", "f1"),
    *("interval_fraction", "interval_coverage", "interval_width"),
)
_CALIBRATOR_SCORES = ("miou", "accuracy", "ece", "nll")


def as_row(
    task: Task, shift: str, severity: int, level: str, metrics: Mapping[str, Any]
) -> RobustnessRow:
    """Return the row of `robustness.csv` for one shift and severity, from its `metrics.json`."""
    row: RobustnessRow = {"shift": shift, "severity": severity}
    if "count" in metrics:
        row |= {f"count_{name}": metrics["count"][name] for name in _COUNT_SCORES}
    if task == "segmentation":
        row["miou"] = metrics["miou"]
    row["ece"] = metrics["ece"]
    if task == "segmentation":
        row["foreground_ece"] = metrics["foreground"]["ece"]
    row |= {name: metrics[name] for name in _SCORES} | metrics["uncertainty"]
    row |= {f"iou_{name}": value for name, value in metrics.get("iou", {}).items()}
    for name, scores in metrics.get("calibrators", {}).items():
        row |= {f"{name}_{key}": scores[key] for key in _CALIBRATOR_SCORES if key in scores}
    return row | {"images": metrics["images"], "level": level}


class RobustnessResults(BaseModel):
    """The content of `robustness.json`: a run's scores at each shift and severity."""

    task: Task = Field(exclude=True)
    """The run's task. The file does not hold it, so `read` takes it from the columns."""
    cells: str
    """The folder of each row's full evaluation, relative to the study's folder."""
    seed: int
    side: int | None
    """The side in pixels to which each image was cropped, or None for whole images."""
    rows: list[RobustnessRow]
    """The rows of `robustness.csv`, with that of the clean images first."""
    titles: dict[str, str] = {name: shift.title for name, shift in BUILT_IN_SHIFTS.items()}
    """Each shift's title by its name, so that the file can be read without the shift's plugin."""
    levels: dict[str, list[Any]] = {}
    """The levels of the shifts that were given their own, in the order of their severities."""

    @classmethod
    def read(cls, folder: Path) -> "RobustnessResults":
        """Read `robustness.json` from a study's folder, or raise a `UserError`."""
        try:
            content = json.loads((folder / ROBUSTNESS).read_bytes())
            task = "segmentation" if "miou" in content["rows"][0] else "classification"
            return cls.model_validate(content | {"task": task})
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{folder / ROBUSTNESS} cannot be read ({first_line(error)}). "
                "Repeat its robustness command."
            ) from error

    @property
    def counts_lead(self) -> bool:
        """Whether the counts are the main result, since there are no scores of cover."""
        return self.task == "segmentation" and self.rows[0]["miou"] is None

    @property
    def quality(self) -> str:
        """The key of the main score: `miou`, `count_f1` without cover, or a photo's `accuracy`."""
        if self.counts_lead:
            return "count_f1"
        return "miou" if self.task == "segmentation" else "accuracy"

    def score(self, row: RobustnessRow) -> float:
        """Return a row's main score, which is 1 where no plant was there, and none was found."""
        value: float | None = row.get(self.quality)
        return 1 if value is None else value

    @property
    def shifts(self) -> dict[str, list[RobustnessRow]]:
        """The rows of each shift by its name, without the clean row."""
        names = dict.fromkeys(row["shift"] for row in self.rows[1:])
        return {name: [row for row in self.rows if row["shift"] == name] for name in names}

    def title(self, shift: str) -> str:
        """Return what a shift is called in sentences and figures."""
        return self.titles.get(shift, shift)

    def is_broken(self, row: RobustnessRow) -> bool:
        """Return whether the main score has lost over `MAX_RELATIVE_LOSS` of its clean value."""
        return self.score(row) < (1 - MAX_RELATIVE_LOSS) * self.score(self.rows[0])

    def is_silent(self, row: RobustnessRow) -> bool:
        """Return whether the model is broken but stays confident.

        That is so if its confidence has fallen by less than half as much as its accuracy. Counts
        have no such confidence.
        """
        if row["accuracy"] is None:
            return False
        clean = self.rows[0]
        confidence_drop = clean["confidence"] - row["confidence"]
        accuracy_drop = clean["accuracy"] - row["accuracy"]
        return self.is_broken(row) and confidence_drop < accuracy_drop / 2

    def is_warned(self, row: RobustnessRow) -> bool:
        """Return whether most images get the novelty warning."""
        return bool(row.get("warned_fraction", 0) > 0.5)

    def findings(self) -> list[str]:
        """Return sentences on what the model survives, where it breaks, and whether that shows."""
        title = SCORE_TITLES[self.quality]
        clean = self.score(self.rows[0])
        broken = self._rows_where(self.is_broken)
        survived = [self.title(name) for name in self.shifts if name not in broken]
        sentences = [
            f"On the clean images {title} is {clean:.3f}. The model counts as broken where it "
            f"loses more than {MAX_RELATIVE_LOSS:.0%} of that.",
            f"It survives {_join_with_and(survived)} at every severity tried."
            if survived
            else "It survives none of the shifts at every severity.",
        ]
        if not broken:
            return [*sentences, "Nothing that was tried breaks it."]
        worst = min(self.rows, key=self.score)
        sentences.append(
            f"It breaks under {self._describe_shifts(broken)}. "
            f"The worst is {self._describe_row(worst)}, "
            f"where {title} is {self.score(worst):.3f}."
        )
        if self.counts_lead:
            errors = (
                f"The count is off by {worst['count_mae']:.1f} plants on average there, and by "
                f"{self.rows[0]['count_mae']:.1f} on the clean images."
            )
            return [*sentences, errors, *self._on_warnings(self.is_broken)]
        silent = self._rows_where(self.is_silent)
        if not silent:
            return [*sentences, "Wherever it breaks, its confidence falls too."]
        worst = max(
            filter(self.is_silent, self.rows), key=lambda r: r["confidence"] - r["accuracy"]
        )
        sentences.append(
            f"It breaks while staying confident under {self._describe_shifts(silent)}. "
            f"Under {self._describe_row(worst)} it is {worst['confidence']:.0%} sure and "
            f"{worst['accuracy']:.0%} right."
        )
        return sentences + self._on_warnings(self.is_silent)

    def _on_warnings(self, needs_warning: Callable[[RobustnessRow], bool]) -> list[str]:
        """Return a sentence on whether those rows get the novelty warning, if the run has one."""
        if "warned_fraction" not in self.rows[0]:
            return []
        unwarned = self._rows_where(lambda row: needs_warning(row) and not self.is_warned(row))
        if not unwarned:
            return ["In each of these cases, most images get the novelty warning."]
        either = "" if self.counts_lead else " either"
        return [
            f"Most images get no novelty warning{either} under {self._describe_shifts(unwarned)}."
        ]

    def _rows_where(self, test: Callable[[RobustnessRow], bool]) -> dict[str, list[RobustnessRow]]:
        """Return the rows that pass `test` by shift, leaving out shifts that have none."""
        matching = {name: list(filter(test, rows)) for name, rows in self.shifts.items()}
        return {name: rows for name, rows in matching.items() if rows}

    def _describe_shifts(self, rows_by_shift: Mapping[str, Sequence[RobustnessRow]]) -> str:
        """List shifts with their rows' levels in words, starting with the lowest severity."""

        def span(name: str) -> str:
            rows = rows_by_shift[name]
            levels = [row["level"] for row in rows]
            if name in self.levels:  # Own levels may be many, and need not rise in strength.
                return f"{self.title(name)} ({_ranges(self.shifts[name], rows)})"
            if len(rows) > 1 and rows == self.shifts[name][-len(rows) :]:
                return f"{self.title(name)} (from {levels[0]})"
            return f"{self.title(name)} ({', '.join(levels)})"

        names = sorted(rows_by_shift, key=lambda name: rows_by_shift[name][0]["severity"])
        return _join_with_and([span(name) for name in names])

    def _describe_row(self, row: RobustnessRow) -> str:
        """Return a row's shift and level in words, such as `blur (σ 3 px)`."""
        return f"{self.title(row['shift'])} ({row['level']})"


def _ranges(rows: Sequence[RobustnessRow], chosen: Sequence[RobustnessRow]) -> str:
    """List the levels of the `chosen` among one shift's rows, with four in a row as `a to d`."""
    parts: list[str] = []
    for is_chosen, neighbours in groupby(rows, lambda row: row in chosen):
        levels = [row["level"] for row in neighbours]
        if is_chosen:
            parts += [f"{levels[0]} to {levels[-1]}"] if len(levels) > 3 else levels
    return ", ".join(parts)


def _join_with_and(items: Sequence[str]) -> str:
    """Join items as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def cell_folder(cells: Path, shift: str, severity: int) -> Path:
    """Return the folder that holds the evaluation at one shift and severity."""
    return cells / f"{shift}_{severity}"
