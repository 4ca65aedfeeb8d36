"""The `agriuq sweep` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api.studies import SweepError
from agriuq.cli.options import argument, command, option


@command(
    api.sweep,
    vary=option(
        list[str], "Try each of these values for a config key. Can be repeated.", metavar="KEY=A,B"
    ),
    more=argument(list[str], "KEY=A,B", "", hidden=True),
)
def sweep(vary: list[str], out: Path, more: list[str] | None = None, **options: Any) -> None:
    """Train a run for every combination of config values (grid search), and compare the runs.

    After an interruption, repeat the command to continue. Finished runs are kept.
    """
    failure = None
    try:
        # One --vary may be followed by several keys.
        rows = api.sweep(vary=[*vary, *(more or [])], out=out, **options)
    except SweepError as error:
        rows, failure = error.rows, error

    from agriuq.evaluation.compare.page import print_comparison

    print_comparison(rows.comparison)
    print(f"The report is {out / 'report.html'}")
    if failure:
        raise failure
