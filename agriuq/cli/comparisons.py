"""The commands that compare runs."""

from collections.abc import Iterator
from contextlib import contextmanager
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

    It groups the seeds of a setting, and writes results.csv, tables.tex and report.html.
    """
    print_rows(api.compare(out=out, **options))


@command(
    api.sweep,
    vary=option(list[str], metavar="KEY=A,B"),
    robustness=option(str, metavar="quick|full"),
    foreign=option(list[Path], metavar="FOLDER"),
    more=argument(list[str], "KEY=A,B", hidden=True),
)
def sweep(vary: list[str], out: Path, more: list[str] | None = None, **options: Any) -> None:
    """Train a run for every combination of config values (grid search), and compare the runs.

    It writes results.csv, tables.tex and report.html. After an interruption, repeat the command
    to continue. Finished runs and scores are kept.
    """
    with printing_partial_results():
        # One --vary may be followed by several keys.
        rows = api.sweep(vary=[*vary, *(more or [])], out=out, **options)
    print_rows(rows)


@contextmanager
def printing_partial_results() -> Iterator[None]:
    """Print the tables of the runs that worked, before the error for those that failed."""
    try:
        yield
    except SweepError as error:
        print_rows(error.rows)
        raise


def print_rows(rows: "ComparedRows") -> None:
    """Print the tables of a comparison, and where its report is."""
    from agriuq.evaluation.compare.page import print_comparison

    print_comparison(rows.comparison)
    print(f"The report is {rows.comparison.folder / 'report.html'}")
