"""What an experiment needs, and a trial of all of it before the first run trains."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agriuq.config.parsing import flatten
from agriuq.config.schema import Config
from agriuq.datasets.check.checks import DatasetReport, divide_dataset
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError
from agriuq.evaluation.experiment.runs import stated_config
from agriuq.evaluation.experiment.schema import Experiment
from agriuq.hardware import is_out_of_memory
from agriuq.methods.table import plan_cycles
from agriuq.models.families import build_model
from agriuq.progress import duration, say, warn
from agriuq.training.building import seconds_per_step, training_hardware
from agriuq.training.plan import count_steps, make_plan
from agriuq.training.train import check_config


@dataclass(frozen=True)
class Missing:
    """What an experiment names and this machine lacks."""

    data: list[str]
    weights: list[str]
    foreign: list[str]

    @property
    def for_training(self) -> list[str]:
        """The missing data and weights, without which no run can train."""
        return [*self.data, *self.weights]


def look_for_needs(experiment: Experiment, configs: Mapping[str, Config]) -> Missing:
    """Say which folders and checkpoints an experiment needs, and return those that are missing.

    The checkpoints are downloaded, unless the data is missing.
    """
    runs = len(experiment.settings) * len(experiment.seeds)
    say(f"{experiment.title}: {runs} runs, of {len(configs)} settings. It needs:")
    missing = Missing([], [], [])
    roots = dict.fromkeys(config.data.root for config in configs.values())
    for kind, folders, lacking in (
        ("data", roots, missing.data),
        ("foreign images", experiment.scoring.foreign, missing.foreign),
    ):
        for folder in folders:
            if Path(folder).expanduser().is_dir():
                say(f"  {kind} {folder}: found.")
            else:
                lacking.append(folder)
                say(f"  {kind} {folder}: missing. {experiment.sources.get(folder, '')}".rstrip())
    by_weights = {config.model.weights: config for config in configs.values()}
    for weights, config in by_weights.items():
        if not weights:
            continue
        if missing.data:
            say(f"  weights {weights}: not fetched without the data.")
        elif _are_weights_available(config):
            say(f"  weights {weights}: found.")
        else:
            missing.weights.append(weights)
            say(f"  weights {weights}: missing, and they could not be downloaded.")
    if experiment.gpu_hours:
        say(f"  GPU time: {experiment.gpu_hours}")
    return missing


def _are_weights_available(config: Config) -> bool:
    """Tell whether a config's checkpoint loads. One that is there but unfit raises `UserError`."""
    model = config.model
    try:
        build_model(model, 2, config.task)
    except UserError as error:
        if isinstance(error.__cause__, OSError) and not Path(str(model.weights)).is_dir():
            return False
        raise
    return True


def try_settings(experiment: Experiment, configs: Mapping[str, Config], device: str) -> None:
    """Check each setting's data, take a trial step of its training, and say how long all takes.

    The first mistake raises a `UserError` that names its setting.
    """
    checked: dict[str, DatasetReport] = {}
    for name, config in configs.items():
        with _errors_of_setting(name):
            check_config(config)
            key = config.data.model_dump_json()
            if key not in checked:
                checked[key] = _check_data(config, flatten(stated_config(experiment, name)))
    seconds: dict[str, float] = {}
    for name, config in configs.items():
        training = config.model_dump_json(exclude={"predict"})
        if training in seconds:
            continue
        report = checked[config.data.model_dump_json()]
        with _errors_of_setting(name):
            hardware = training_hardware(config, device)
            steps = count_steps(config, report)
            plan_cycles(config, steps)  # It refuses steps that cannot give the members.
            seconds[training] = steps * seconds_per_step(config, report, hardware)
        say(f"  {name}: {steps} steps, about {duration(seconds[training])} a run on {hardware}.")
    total = duration(len(experiment.seeds) * sum(seconds.values()))
    say(f"Training all runs from the start takes about {total} here, and scoring comes on top.")


def _check_data(config: Config, user_keys: Collection[str]) -> DatasetReport:
    """Read all of a config's images, say what they are, and raise `UserError` at a fault."""
    _, report = make_plan(config, divide_dataset(config), user_keys)
    if report.errors:
        raise UserError(join_messages(report.errors))
    if report.warnings:
        warn(join_messages(report.warnings))
    counts = ", ".join(f"{len(samples)} {split}" for split, samples in report.splits.items())
    say(f"  {config.data.root} has {counts} images, of {len(report.dataset.classes)} classes.")
    return report


@contextmanager
def _errors_of_setting(setting: str) -> Iterator[None]:
    """Put a setting's name before an error, and explain a device that has run out of memory."""
    try:
        yield
    except UserError as error:
        raise UserError(f"setting {setting}: {error}") from error
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"setting {setting}: a training step is too much for the device's memory. "
            "Use a larger device, or lower train.batch_size with --set."
        ) from error
