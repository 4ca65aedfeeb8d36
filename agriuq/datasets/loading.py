"""Opening a dataset by its label format.

Each format is a module in `agriuq.datasets.formats` with `read(root, config) -> Dataset`.
"""

from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset
from agriuq.datasets.groups import group
from agriuq.datasets.held_out import hold_out
from agriuq.datasets.messages import join_messages
from agriuq.datasets.unlabelled import without_blank_masks
from agriuq.errors import UserError, suggest

FORMATS = (
    "folder",
    "class_folders",
    "coco",
    "labelme",
    "yolo",
    "voc",
    "geo",
    "growliflower",
    "bup20",
)
_FORMATS_BY_KEY = {
    "images": ("folder", "coco", "labelme", "voc", "geo"),
    "labels": ("folder", "coco", "labelme", "voc", "geo"),
    "outline": ("geo",),
    "column": ("geo",),
    "block": ("geo",),
    "group": tuple(name for name in FORMATS if name != "geo"),
}
"""The formats that accept each of these `data` keys."""
_MASK_FORMATS = ("folder", "voc", "growliflower", "bup20")


def open_dataset(config: DataConfig) -> Dataset:
    """Return the dataset from `scan_dataset`, or raise `UserError` if it has problems."""
    dataset = scan_dataset(config)
    if dataset.problems:
        raise UserError(join_messages(dataset.problems))
    return dataset


def scan_dataset(config: DataConfig) -> Dataset:
    """List a dataset's samples, with `data.group` and `data.held_out` applied.

    Problems with single files are collected in `Dataset.problems`, and are not raised.
    """
    if config.format not in FORMATS:
        hint = suggest(config.format, FORMATS)
        raise UserError(f"data.format: there is no format {config.format}. {hint}")
    for key, formats in _FORMATS_BY_KEY.items():
        if getattr(config, key) and config.format not in formats:
            raise UserError(f"data.{key} means nothing in the format {config.format}. Remove it.")
    if len(config.label_places) > 1 and config.format != "geo":
        raise UserError(f"data.labels takes one place in the format {config.format}. Name one.")
    if config.unlabelled == "skip" and config.format in ("geo", "class_folders"):
        raise UserError(f"data.unlabelled means nothing in the format {config.format}. Remove it.")
    root = Path(config.root).expanduser()
    if not root.is_dir():
        raise UserError(
            f"data.root: there is no folder {root} (relative paths start at {Path.cwd()}). "
            "Put the dataset there, or give its place with --set data.root=FOLDER."
        )
    if config.task == "classification" and config.ignore:
        raise UserError("data.ignore is for masks. Remove it, and move unwanted folders away.")
    dataset: Dataset = import_module(f"agriuq.datasets.formats.{config.format}").read(root, config)
    if config.format in ("growliflower", "bup20") and (config.classes or config.ignore):
        names = ", ".join(entry.name for entry in dataset.classes)
        raise UserError(
            f"The format {config.format} has its own classes ({names}). "
            "Remove data.classes and data.ignore."
        )
    if config.unlabelled == "skip" and config.format in _MASK_FORMATS:
        dataset = without_blank_masks(dataset)
    stated = partial(replace, nodata=config.nodata, ground_resolution=config.ground_resolution)
    splits = {split: list(map(stated, samples)) for split, samples in dataset.splits.items()}
    dataset = replace(dataset, splits=splits)
    if config.group:
        dataset = group(dataset, config.group)
    if config.held_out:
        return hold_out(dataset, config.held_out, config.task)
    return dataset
