"""Opening the labelled images that a saved run is calibrated or scored on."""

from agriuq.classes import Class
from agriuq.config.parsing import Overrides, apply_overrides, is_within, validate
from agriuq.config.schema import NAMING_FORMATS, Config
from agriuq.datasets.base import Dataset
from agriuq.datasets.loading import open_dataset
from agriuq.datasets.splits import SplitSelection, select
from agriuq.errors import UserError
from agriuq.run.saved_run import Run

_SETTABLE = ("data", "predict", "model.weights")


def reconfigure(run: Run, overrides: Overrides = ()) -> Config:
    """Return the run's config with its paths located again and the `--set` overrides applied."""
    for key, _ in overrides:
        if not is_within(key, _SETTABLE):
            raise UserError(
                f"--set {key} cannot change a trained run. "
                "Set data.*, predict.* or model.weights, or train again."
            )
    settings = run.manifest.config.model_dump(mode="json")
    settings["data"]["root"] = run.locate(settings["data"]["root"])
    settings["model"]["weights"] = run.backbone_weights
    return validate(apply_overrides(settings, overrides), "--set")


def choose_images(run: Run, config: Config, split: str) -> SplitSelection:
    """Return the labelled images of one split, using the run's splits if the data has none."""
    return select(open_data(run, config), split, run.manifest.splits)


def open_data(run: Run, config: Config) -> Dataset:
    """Open the config's dataset, read with the run's bands and checked to have its classes."""
    data = config.data
    if data.task != config.task:
        raise UserError(f"data.format: {data.format} holds no labels for {config.task}. Change it.")
    if data.classes is None and data.format in ("class_folders", *NAMING_FORMATS):
        # Other data need not show every class, so the run supplies the list. Classes are matched
        # by name, since a number in a label file need not be an index into that list.
        known = [*run.manifest.classes, *(Class(name, (0, 0, 0)) for name in data.held_out)]
        data = data.model_copy(update={"classes": {entry.name: entry.colour for entry in known}})
    block = run.manifest.block
    if data.format == "geo" and block:
        if data.block not in (None, block):
            raise UserError(
                f"data.block must stay {block}, or training blocks could be scored (data leakage)."
            )
        data = data.model_copy(update={"block": block})
    dataset = open_dataset(data).read_as(run.manifest.input_spec)
    names = [entry.name for entry in dataset.classes]
    if names != run.class_names:
        raise UserError(
            f"data.classes are {', '.join(names)}, but {run.path} knows "
            f"{', '.join(run.class_names)}. Give the same names in the same order."
        )
    return dataset
