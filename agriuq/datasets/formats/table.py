"""The table of label formats, by the names that `data.format` takes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset
from agriuq.registry import Registry

Reader = Callable[[Path, DataConfig], Dataset]


@dataclass(frozen=True)
class LabelFormat:
    """A label format: its reader, and what a config may say about it."""

    read: Reader
    """The function that lists a dataset, given its root."""
    keys: Collection[str]
    """The keys of `data` that it takes, of those that some format does not."""
    has_masks: bool = False
    """Whether only reading an image's mask tells if anything is drawn on it."""
    has_own_classes: bool = False
    """Whether its classes are fixed, as those of a published dataset are."""
    is_orthomosaic: bool = False
    """Whether its samples are blocks of one image, whose labels may lie in several layers."""


def _reader(module: str) -> Reader:
    """Return the function `read` of a module in this folder, which is imported on first use."""
    return lambda root, config: import_module(f"{__package__}.{module}").read(root, config)


def dataset_format(build: Callable[[Path, str], Any]) -> LabelFormat:
    """Return the row for a user's torch `Dataset`, from the function of `register_dataset`."""

    def read(root: Path, config: DataConfig) -> Dataset:
        from agriuq.datasets.formats import torch_dataset

        return torch_dataset.read(build, root, config)

    return LabelFormat(read, ("unlabelled", "points"), has_masks=True)


_PHOTOS = "group", "unlabelled", "points"
_PLACES = "images", "labels"
_WEAK = "strokes", "draft"

FORMATS = Registry(
    "format",
    {
        "folder": LabelFormat(_reader("folder"), _PHOTOS + _PLACES, has_masks=True),
        "class_folders": LabelFormat(_reader("class_folders"), ("group",)),
        "coco": LabelFormat(_reader("coco"), _PHOTOS + _PLACES),
        "labelme": LabelFormat(_reader("labelme"), _PHOTOS + _PLACES + _WEAK),
        "yolo": LabelFormat(_reader("yolo"), _PHOTOS),
        "voc": LabelFormat(_reader("voc"), _PHOTOS + _PLACES, has_masks=True),
        "geo": LabelFormat(
            _reader("geo"),
            (*_PLACES, *_WEAK, "points", "outline", "column", "block", "flights"),
            is_orthomosaic=True,
        ),
        "growliflower": LabelFormat(
            _reader("growliflower"), _PHOTOS, has_masks=True, has_own_classes=True
        ),
        "bup20": LabelFormat(_reader("bup20"), _PHOTOS, has_masks=True, has_own_classes=True),
    },
)
