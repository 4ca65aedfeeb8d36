"""The `agriuq compare` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import argument, command


@command(
    api.compare,
    runs=argument(
        list[Path],
        "RUN",
        "The folders to compare: runs, or the output of agriuq evaluate or robustness.",
    ),
)
def compare(out: Path, **options: Any) -> None:
    """Compare the accuracy, calibration and cost of several runs side by side.

    It writes comparison.csv and report.html.
    """
    rows = api.compare(out=out, **options)

    from agriuq.evaluation.compare.page import print_comparison

    print_comparison(rows.comparison)
    print(f"The report is {out / 'report.html'}")
