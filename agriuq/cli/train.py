"""The `agriuq train` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    ConfigArgument,
    DeviceOption,
    NodataOption,
    OutOption,
    ResumeOption,
    SetOption,
    with_nodata,
)


def train(
    config: ConfigArgument,
    out: OutOption,
    assignments: SetOption = None,
    resume: ResumeOption = False,
    from_run: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RUN",
            help="Continue this finished run on the config's data, with its splits and in a "
            "quarter of its steps.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    nodata: NodataOption = None,
) -> None:
    """Train an ensemble on labelled images, and save it as a run.

    The run is the folder that the other commands take. An existing run is never overwritten.
    """
    assignments = with_nodata(assignments, nodata)

    from agriuq import api
    from agriuq.config.parsing import parse_assignments

    overrides = parse_assignments(assignments)
    api.train(config, out, overrides=overrides, resume=resume, device=device, from_run=from_run)

    from agriuq.run.saved_run import Run
    from agriuq.training.distributed import leave_processes

    is_main_process = leave_processes()
    if is_main_process:
        minutes = Run.open(out).manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
