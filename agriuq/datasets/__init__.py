"""The table of label formats. Each is a module with `read(root, config) -> Dataset`."""

from pathlib import Path

from agriuq.config import DataConfig
from agriuq.datasets import bup20, class_folders, folder, growliflower
from agriuq.datasets.base import Dataset
from agriuq.datasets.holding import hold_out
from agriuq.errors import UserError, suggest

FORMATS = {
    "folder": folder.read,
    "growliflower": growliflower.read,
    "bup20": bup20.read,
    "class_folders": class_folders.read,
}


def open_dataset(config: DataConfig) -> Dataset:
    if config.format not in FORMATS:
        hint = suggest(config.format, FORMATS)
        raise UserError(f"data.format: there is no format {config.format}. {hint}")
    root = Path(config.root).expanduser()
    if not root.is_dir():
        raise UserError(
            f"data.root: there is no folder {root} (relative paths start at {Path.cwd()}). "
            "Put the dataset there, or give its place with --set data.root=FOLDER."
        )
    if config.format == "class_folders" and config.ignore:
        raise UserError("data.ignore is for masks. Remove it, and move unwanted folders away.")
    dataset = FORMATS[config.format](root, config)
    if config.format not in ("folder", "class_folders") and (config.classes or config.ignore):
        names = ", ".join(entry.name for entry in dataset.classes)
        raise UserError(
            f"The format {config.format} has its own classes ({names}). "
            "Remove data.classes and data.ignore."
        )
    if config.held_out:
        return hold_out(dataset, config.held_out, whole_photos=config.format == "class_folders")
    return dataset
