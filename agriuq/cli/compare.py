from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import Assignments, Device, OutFolder, Precision, Split


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs, or what evaluate or robustness wrote."),
    ],
    out: OutFolder,
    split: Split = "test",
    assignments: Assignments = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Put runs side by side, into comparison.csv and report.html."""
    from agriuq.evaluation.compare.folders import compare_folders
    from agriuq.evaluation.compare.page import print_comparison
    from agriuq.evaluation.options import Scoring

    scoring = Scoring(split, assignments or [], precision, device)
    print_comparison(compare_folders(runs, out, scoring))
    print(f"The report is {out / 'report.html'}")
