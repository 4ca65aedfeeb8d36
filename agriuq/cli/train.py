from agriuq.cli.options import ConfigArgument, DeviceOption, OutOption, ResumeOption, SetOption


def train(
    config: ConfigArgument,
    out: OutOption,
    assignments: SetOption = None,
    resume: ResumeOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Train an ensemble on labelled images."""
    from agriuq import api
    from agriuq.config.parsing import parse_assignments

    api.train(config, out, overrides=parse_assignments(assignments), resume=resume, device=device)

    from agriuq.run.saved_run import Run
    from agriuq.training.distributed import leave_processes

    if leave_processes():
        minutes = Run.open(out).manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
