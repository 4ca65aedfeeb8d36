"""The `agriuq compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import DeviceOption, OutOption, PrecisionOption, SetOption, SplitOption


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN",
            help="The folders to compare: runs, or the output of agriuq evaluate or robustness.",
        ),
    ],
    out: OutOption,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Compare the accuracy, calibration and cost of several runs side by side.

    It writes comparison.csv and report.html.
    """
    from agriuq.config.parsing import parse_assignments
    from agriuq.evaluation.compare.folders import compare_folders
    from agriuq.evaluation.compare.page import print_comparison
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.locks import locked_report

    options = EvaluationOptions(split, parse_assignments(assignments), precision, device)
    with locked_report(out):
        print_comparison(compare_folders(runs, out, options))
    print(f"The report is {out / 'report.html'}")
