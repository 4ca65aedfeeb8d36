"""Opening a dataset by its label format.

Each format is a module in `agriuq.datasets.formats` with `read(root, config) -> Dataset`.
"""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset
from agriuq.datasets.groups import group
from agriuq.datasets.held_out import hold_out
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
_UP_TO_LAST_PATH = re.compile(r".*(?:[/\\]|\w\.[A-Za-z])\S*", re.DOTALL)
_SHOWN_OF_A_KIND = 2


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
    if config.group:
        dataset = group(dataset, config.group)
    if config.held_out:
        return hold_out(dataset, config.held_out, config.task)
    return dataset


def join_messages(problems: Sequence[str], most: int = 10) -> str:
    """Join the problems into one message of `most` entries, and say how many more there are."""
    lines = condense_messages(problems)
    if len(lines) > most:
        lines[most:] = [f"{len(lines) - most} more: agriuq check lists them."]
    return "\n".join(lines)


def condense_messages(problems: Sequence[str]) -> list[str]:
    """Return the problems, with two examples and a count for a fault that many files share.

    Messages tell of the same fault if they agree after their last path, apart from numbers.
    """
    by_fault: dict[str, list[str]] = {}
    for problem in problems:
        paths = _UP_TO_LAST_PATH.match(problem)
        fault = re.sub(r"\d+", "0", problem[paths.end() if paths else 0 :])
        by_fault.setdefault(fault or problem, []).append(problem)
    lines = []
    for alike in by_fault.values():
        if len(alike) <= 2 * _SHOWN_OF_A_KIND:
            lines += alike
        else:
            *first, last = alike[:_SHOWN_OF_A_KIND]
            lines += [*first, f"{last} The same goes for {len(alike) - _SHOWN_OF_A_KIND} more."]
    return lines
