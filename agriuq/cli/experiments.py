"""The command that runs a paper's experiment."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api.comparisons import SweepError
from agriuq.cli.comparisons import print_rows
from agriuq.cli.options import argument, command, option


@command(
    api.experiment,
    file=argument(Path, "FILE"),
    only=option(list[str], metavar="SETTING"),
    seeds=option(str, metavar="A,B"),
    foreign=option(list[Path], metavar="FOLDER"),
    stand_in=option(str, metavar="WHEN"),
)
def experiment(**options: Any) -> None:
    """Train and score a paper's experiment, such as one of ST-LoRA's, and write its tables.

    It first says what it needs, and checks the data and every setting. After an interruption,
    repeat the command to continue.
    """
    try:
        rows = api.experiment(**options)
    except SweepError as error:
        print_rows(error.rows)
        raise
    if rows is None:
        print("The checks found no mistake. Remove --check to train.")
    else:
        print_rows(rows)
