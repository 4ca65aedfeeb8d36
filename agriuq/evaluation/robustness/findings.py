"""A run's scores under each shift, and what follows from them in plain words."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from agriuq.config.schema import Task
from agriuq.errors import UserError, first_line
from agriuq.evaluation.robustness.shifts import SHIFTS
from agriuq.evaluation.robustness.suite import CLEAN

ROBUSTNESS = "robustness.json"
BREAKS = 0.1
"""The share of its clean score that a run may lose."""
RobustnessRow = dict[str, Any]
_SCORES = ("accuracy", "macro_f1", "nll", "brier", "error_auroc", "aurc")


def as_row(task: Task, shift: str, severity: int, metrics: Mapping[str, Any]) -> RobustnessRow:
    """Of `robustness.csv`, from the shape of `metrics.json`."""
    row: RobustnessRow = {"shift": shift, "severity": severity}
    if task == "segmentation":
        row["miou"] = metrics["miou"]
    row["ece"] = metrics["ece"]
    if task == "segmentation":
        row["foreground_ece"] = metrics["foreground"]["ece"]
    row |= {name: metrics[name] for name in _SCORES} | metrics["uncertainty"]
    row |= {f"iou_{name}": value for name, value in metrics.get("iou", {}).items()}
    level = "" if shift == CLEAN else SHIFTS[shift].describe(severity)
    return row | {"images": metrics["images"], "level": level}


class RobustnessResults(BaseModel):
    task: Task = Field(exclude=True)
    """The run's task. The file does not hold it, so `read` takes it from the columns."""
    cells: str
    """The folder of each row's full scores, from the study's own."""
    seed: int
    side: int | None
    rows: list[RobustnessRow]
    """The clean one is first."""

    @classmethod
    def read(cls, folder: Path) -> "RobustnessResults":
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
    def quality(self) -> str:
        return "miou" if self.task == "segmentation" else "accuracy"

    @property
    def shifts(self) -> dict[str, list[RobustnessRow]]:
        names = dict.fromkeys(row["shift"] for row in self.rows[1:])
        return {name: [row for row in self.rows if row["shift"] == name] for name in names}

    def is_broken(self, row: RobustnessRow) -> bool:
        return bool(row[self.quality] < (1 - BREAKS) * self.rows[0][self.quality])

    def is_silent(self, row: RobustnessRow) -> bool:
        """Broken, with a confidence that has fallen by less than half of what the accuracy has."""
        fall, loss = (self.rows[0][key] - row[key] for key in ("confidence", "accuracy"))
        return self.is_broken(row) and fall < loss / 2

    def is_warned(self, row: RobustnessRow) -> bool:
        return bool(row.get("warned_fraction", 0) > 0.5)

    def findings(self) -> list[str]:
        title = {"miou": "mIoU", "accuracy": "accuracy"}[self.quality]
        clean, broken = self.rows[0][self.quality], self._where(self.is_broken)
        held = [SHIFTS[name].title for name in self.shifts if name not in broken]
        found = [
            f"On the clean images {title} is {clean:.3f}. The model counts as broken where it "
            f"loses more than {BREAKS:.0%} of that.",
            f"It survives {_listed(held)} at every severity tried."
            if held
            else "It survives none of the shifts at every severity.",
        ]
        if not broken:
            return [*found, "Nothing that was tried breaks it."]
        worst = min(self.rows, key=lambda row: row[self.quality])
        found.append(
            f"It breaks under {self._spans(broken)}. The worst is {_named(worst)}, where {title} "
            f"is {worst[self.quality]:.3f}."
        )
        if not (silent := self._where(self.is_silent)):
            return [*found, "Wherever it breaks, its confidence falls too."]
        worst = max(
            filter(self.is_silent, self.rows), key=lambda r: r["confidence"] - r["accuracy"]
        )
        found.append(
            f"It breaks while staying confident under {self._spans(silent)}. Under {_named(worst)} "
            f"it is {worst['confidence']:.0%} sure and {worst['accuracy']:.0%} right."
        )
        if "warned_fraction" in worst:
            unseen = self._where(lambda row: self.is_silent(row) and not self.is_warned(row))
            found.append(
                f"Most images get no novelty warning either under {self._spans(unseen)}."
                if unseen
                else "In each of these cases, most images get the novelty warning."
            )
        return found

    def _where(self, test: Callable[[RobustnessRow], bool]) -> dict[str, list[RobustnessRow]]:
        found = {name: list(filter(test, rows)) for name, rows in self.shifts.items()}
        return {name: rows for name, rows in found.items() if rows}

    def _spans(self, found: Mapping[str, Sequence[RobustnessRow]]) -> str:
        """The shifts that give way first come first."""

        def span(name: str) -> str:
            rows, levels = found[name], [row["level"] for row in found[name]]
            if len(rows) > 1 and rows == self.shifts[name][-len(rows) :]:
                return f"{SHIFTS[name].title} (from {levels[0]})"
            return f"{SHIFTS[name].title} ({', '.join(levels)})"

        return _listed(
            [span(name) for name in sorted(found, key=lambda n: found[n][0]["severity"])]
        )


def _named(row: RobustnessRow) -> str:
    return f"{SHIFTS[row['shift']].title} ({row['level']})"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def cell_folder(cells: Path, shift: str, severity: int) -> Path:
    return cells / f"{shift}_{severity}"
