from agriuq.cli.options import ConfigArgument, DeviceOption, OutOption, ResumeOption, SetOption


def train(
    config: ConfigArgument,
    out: OutOption,
    assignments: SetOption = None,
    resume: ResumeOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Train an ensemble on labelled images."""
    from agriuq.config.parsing import assign, flatten, read_config, validate

    settings = assign(read_config(config), assignments)
    source = f"{config} with --set" if assignments else config
    validate(settings, source)  # A typo is reported before the seconds that torch takes to load.

    from agriuq.methods.defaults import resolve
    from agriuq.training.distributed import join_processes, leave_processes
    from agriuq.training.train import train

    with join_processes(device) as (processes, device):
        run = train(
            resolve(settings, source),
            out,
            resume,
            device,
            processes=processes,
            user_keys=flatten(settings),
        )
    if leave_processes():
        minutes = run.manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
