"""The `agriuq train` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option


@command(
    api.train,
    from_run=option(
        Path,
        "Continue this finished run on the config's data, with its splits and in a "
        "quarter of its steps.",
        "--from",
        metavar="RUN",
    ),
)
def train(out: Path, **options: Any) -> None:
    """Train an ensemble on labelled images, and save it as a run.

    The run is the folder that the other commands take. An existing run is never overwritten.
    """
    api.train(out=out, **options)

    from agriuq.run.saved_run import Run
    from agriuq.training.distributed import leave_processes

    is_main_process = leave_processes()
    if is_main_process:
        minutes = Run.open(out).manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
