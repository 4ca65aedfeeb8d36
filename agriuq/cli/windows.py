"""The `agriuq windows` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import ConfigArgument, DeviceOption
from agriuq.shell import command_line


def windows(
    config: ConfigArgument,
    count: Annotated[
        int,
        typer.Option(
            min=1, max=1000, metavar="N", help="Place windows until there are this many in all."
        ),
    ] = 30,
    run: Annotated[
        Path | None,
        typer.Option(
            "--run", metavar="RUN", help="Draft the labels with this run, and with its classes."
        ),
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Place random check windows, and draft their labels for you to correct.

    Training never sees them. Once you have checked them, they calibrate and score a run that has
    learnt from strokes or a draft, or an old run on a new flight.
    """
    from agriuq.labelling.check_windows import add_windows

    placed = add_windows(config, count, run, device)
    print(f"{placed.path} has {placed.total} check windows, of which {placed.added} are new.")
    if placed.path.is_dir():
        how = "Open the folder in labelme. Correct each window's shapes, and tick its flag checked."
    else:
        how = "Open both layers in QGIS. Correct the polygons in each window, and tick its checked."
    print(f"Their labels are model-labelled. {how} Take them in their order. Then run:")
    command = ["agriuq", "calibrate", str(run or "RUN")]
    if run or placed.config_changed:
        command += [part for key in placed.assignments for part in ("--set", key)]
    print(f"  {command_line(*command)}")
