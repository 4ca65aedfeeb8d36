"""The `agriuq train` command."""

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
    device: DeviceOption = "auto",
    nodata: NodataOption = None,
) -> None:
    """Train an ensemble on labelled images, and save it as a run.

    The run is the folder that the other commands take. An existing run is never overwritten.
    """
    assignments = with_nodata(assignments, nodata)

    from agriuq import api
    from agriuq.config.parsing import parse_assignments

    api.train(config, out, overrides=parse_assignments(assignments), resume=resume, device=device)

    from agriuq.run.saved_run import Run
    from agriuq.training.distributed import leave_processes

    is_main_process = leave_processes()
    if is_main_process:
        minutes = Run.open(out).manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
