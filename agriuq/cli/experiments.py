"""The command that runs a paper's experiment."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.comparisons import print_rows, printing_partial_results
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
    with printing_partial_results():
        rows = api.experiment(**options)
    if rows is None:
        print("The checks found no mistake. Remove --check to train.")
    else:
        print_rows(rows)
