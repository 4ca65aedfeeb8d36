"""The methods side by side, from the table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from agriuq.methods.table import METHODS
from claims.cells import SETTINGS
from claims.table import TABLE, Table, read_table, seeds_of

SHOWN = {
    "peanut": "miou nll foreground_ece error_auroc disagreement shifted_miou shifted_ece",
    "beans": "accuracy nll ece error_auroc disagreement shifted_accuracy shifted_ece",
}


def methods(table: Path = TABLE) -> None:
    """Print each method's scores, as means over its seeds, as Markdown."""
    for dataset in SHOWN:
        print(*method_lines(read_table(table), dataset), "", sep="\n")


def method_lines(table: Table, dataset: str) -> Iterator[str]:
    scores = SHOWN[dataset].split()
    yield f"| {dataset} | seeds | {' | '.join(f'`{score}`' for score in scores)} |"
    yield "|---" * (len(scores) + 2) + "|"
    for setting in SETTINGS:
        method = setting.name.removeprefix(f"{dataset}/")
        columns = [seeds_of(table, setting.name, score) for score in scores]
        if method in METHODS and all(columns):
            means = (f"{np.mean([seed.value for seed in seeds]):.3f}" for seeds in columns)
            yield f"| `{method}` | {len(columns[0])} | {' | '.join(means)} |"
