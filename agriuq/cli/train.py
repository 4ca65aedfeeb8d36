from agriuq.cli.options import Assignments, ConfigFile, Device, OutFolder, Resume


def train(
    config: ConfigFile,
    out: OutFolder,
    assignments: Assignments = None,
    resume: Resume = False,
    device: Device = "auto",
) -> None:
    """Train an ensemble on labelled images."""
    from agriuq.config.parsing import assign, read_settings, validate

    settings = assign(read_settings(config), assignments or [])
    source = f"{config} with --set" if assignments else config
    validate(settings, source)  # A typo is reported before the seconds that torch takes to load.

    from agriuq.methods.defaults import resolve
    from agriuq.training.distributed import join_team
    from agriuq.training.train import train

    with join_team(device) as (team, device):
        run = train(resolve(settings, source), out, resume, device, team=team)
    if team.leads:
        minutes = run.manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")
