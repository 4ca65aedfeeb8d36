"""Which images a run is scored on, and with which settings."""

from collections.abc import Sequence

from agriuq.config import Config
from agriuq.datasets import open_dataset
from agriuq.datasets.base import Dataset
from agriuq.datasets.splits import Selection, select
from agriuq.errors import UserError
from agriuq.run import Run
from agriuq.settings import assign, validate

_SETTABLE = ("data", "predict", "model.weights")


def reconfigure(run: Run, assignments: Sequence[str]) -> Config:
    """The run's config, with its paths found again and `--set` applied."""
    for assignment in assignments:
        key = assignment.partition("=")[0].strip()
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in _SETTABLE):
            raise UserError(
                f"--set {key} cannot change a trained run. "
                "Set data.*, predict.* or model.weights, or train again."
            )
    settings = run.manifest.config.model_dump(mode="json")
    for section, key in (("data", "root"), ("model", "weights")):
        if settings[section][key]:
            settings[section][key] = run.locate(settings[section][key])
    return validate(assign(settings, assignments), "--set")


def choose_images(run: Run, config: Config, split: str) -> Selection:
    return select(open_data(run, config), split, run.manifest.splits)


def open_data(run: Run, config: Config) -> Dataset:
    data = config.data
    if (data.format == "class_folders") != (config.task == "classification"):
        raise UserError(f"data.format: {data.format} holds no labels for {config.task}. Change it.")
    if config.task == "classification" and data.classes is None:
        # Other photos need not have a folder for every class.
        classes = {name: index for index, name in enumerate([*run.class_names, *data.held_out])}
        data = data.model_copy(update={"classes": classes})
    dataset = open_dataset(data)
    if (names := [entry.name for entry in dataset.classes]) != run.class_names:
        raise UserError(
            f"data.classes are {', '.join(names)}, but {run.path} knows "
            f"{', '.join(run.class_names)}. Give the same names in the same order."
        )
    return dataset
