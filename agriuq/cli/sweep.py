"""The `agriuq sweep` command."""

from typing import Annotated

import typer

from agriuq.cli.options import ConfigArgument, DeviceOption, OutOption, SetOption, SplitOption
from agriuq.errors import UserError


def sweep(
    config: ConfigArgument,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="KEY=A,B", help="Try each of these values for a config key. Can be repeated."
        ),
    ],
    out: OutOption,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="KEY=A,B")] = None,
    assignments: SetOption = None,
    split: SplitOption = "val",
    device: DeviceOption = "auto",
) -> None:
    """Train a run for every combination of config values (grid search), and compare the runs.

    After an interruption, repeat the command to continue. Finished runs are kept.
    """
    from agriuq.config.parsing import assign, read_config
    from agriuq.evaluation.compare.sweep_grid import read_grid

    settings = assign(read_config(config), assignments)
    cells = read_grid([*vary, *(more or [])])  # One --vary may be followed by several keys.

    from agriuq.evaluation.compare.page import print_comparison
    from agriuq.evaluation.compare.sweep import sweep
    from agriuq.evaluation.options import EvaluationOptions

    options = EvaluationOptions(split, device=device)
    comparison, failures = sweep(settings, config, cells, out, options)
    print_comparison(comparison)
    print(f"The report is {out / 'report.html'}")
    if failures:
        raise UserError(
            f"{len(failures)} of {len(cells)} runs failed, for the reasons above. The others are "
            "compared. Fix the cause and repeat the command; finished runs are kept."
        )
