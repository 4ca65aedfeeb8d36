"""Reading and writing the study's results, with a row for each setting, seed and score."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agriuq.files import write_csv

TABLE = Path("docs/study.csv")
Key = tuple[str, int, str]
"""The setting, the seed and the score's name."""


@dataclass(frozen=True)
class Figure:
    """One measured score, with the jackknife values that give its confidence interval."""

    value: float
    jackknife: Sequence[float] = ()
    """The score with each group of images, or each shift, left out in turn.

    The groups are the same in every run, so that two runs can be compared in pairs.
    """


Table = Mapping[Key, Figure]


def seeds_of(table: Table, setting: str, score: str) -> list[Figure]:
    """Return one setting's figures for a score, one for each seed."""
    return [figure for (name, _, kind), figure in table.items() if (name, kind) == (setting, score)]


def read_table(path: Path) -> dict[Key, Figure]:
    """Read the results from a CSV file. A missing file gives an empty table."""
    rows = csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else [])
    return {
        (row["setting"], int(row["seed"]), row["score"]): Figure(
            float(row["value"]), [float(value) for value in row["jackknife"].split()]
        )
        for row in rows
    }


def extend_table(path: Path, figures: Table) -> None:
    """Add figures to the CSV file, replacing any with the same keys, and keep it sorted."""
    merged = {**read_table(path), **figures}
    rows = [
        {
            "setting": setting,
            "seed": seed,
            "score": score,
            "value": f"{figure.value:.5g}",
            "jackknife": " ".join(f"{value:.5g}" for value in figure.jackknife),
        }
        for (setting, seed, score), figure in sorted(merged.items())
    ]
    write_csv(path, rows)
