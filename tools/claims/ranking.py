"""The Markdown tables that compare the methods, made from the study's results."""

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
"""The scores in each dataset's table, separated by spaces."""


def methods(table: Path = TABLE) -> None:
    """Print a Markdown table of each method's scores, averaged over its seeds."""
    for dataset in SHOWN:
        print(*method_lines(read_table(table), dataset), "", sep="\n")


def method_lines(table: Table, dataset: str) -> Iterator[str]:
    """Yield the lines of one dataset's Markdown table, with a row for each measured method."""
    scores = SHOWN[dataset].split()
    headings = " | ".join(f"`{score}`" for score in scores)
    yield f"| {dataset} | seeds | {headings} |"
    yield "|---" * (len(scores) + 2) + "|"
    for setting in SETTINGS:
        method = setting.name.removeprefix(f"{dataset}/")
        columns = [seeds_of(table, setting.name, score) for score in scores]
        if method in METHODS and all(columns):
            means = (f"{np.mean([seed.value for seed in seeds]):.3f}" for seeds in columns)
            yield f"| `{method}` | {len(columns[0])} | {' | '.join(means)} |"
