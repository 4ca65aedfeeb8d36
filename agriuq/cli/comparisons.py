"""The commands that compare runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from agriuq import api
from agriuq.api.comparisons import SweepError
from agriuq.cli.options import argument, command, option

if TYPE_CHECKING:
    from agriuq.evaluation.compare.comparison import ComparedRows


@command(api.compare, runs=argument(list[Path], "RUN"))
def compare(out: Path, **options: Any) -> None:
    """Compare the accuracy, calibration and cost of several runs side by side.

    It writes comparison.csv and report.html.
    """
    _print_comparison(api.compare(out=out, **options), out)


@command(
    api.sweep,
    vary=option(list[str], metavar="KEY=A,B"),
    more=argument(list[str], "KEY=A,B", hidden=True),
)
def sweep(vary: list[str], out: Path, more: list[str] | None = None, **options: Any) -> None:
    """Train a run for every combination of config values (grid search), and compare the runs.

    After an interruption, repeat the command to continue. Finished runs are kept.
    """
    try:
        # One --vary may be followed by several keys.
        rows = api.sweep(vary=[*vary, *(more or [])], out=out, **options)
    except SweepError as error:
        _print_comparison(error.rows, out)
        raise
    _print_comparison(rows, out)


def _print_comparison(rows: "ComparedRows", out: Path) -> None:
    from agriuq.evaluation.compare.page import print_comparison

    print_comparison(rows.comparison)
    print(f"The report is {out / 'report.html'}")
