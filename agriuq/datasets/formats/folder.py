"""The `folder` format: images and their masks, in folders."""

from functools import partial
from pathlib import Path

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Dataset, Sample, layout_error
from agriuq.datasets.formats.class_names import listed_classes
from agriuq.datasets.formats.masks import read_labels, read_mask
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.errors import UserError, abbreviate

LAYOUT = """\
  images/[train|val|test/]NAME.jpg
  masks/[train|val|test/]NAME.png     (or labels/, annotations/, gt/)"""


def read(root: Path, config: DataConfig) -> Dataset:
    """List a dataset of images and masks, whose values or colours `data.classes` gives."""
    pairs = find_pairs(root, config.images, config.label_place, has_points=bool(config.points))
    if not pairs.found:
        raise layout_error(root, LAYOUT, "there are no masks", pairs.problems)
    if config.classes is None:
        first = pairs.found[0]
        mask = read_mask(first.mask, first.image, config)
        raise UserError(
            "data.classes is missing. Give each class a line `name: mask value or colour`, the "
            f"background first. {first.mask} holds {abbreviate(mask.codes(by_colour=False), 8)}."
        )
    lookup: dict[object, int] = dict.fromkeys(config.ignore, IGNORE)
    lookup.update((code, index) for index, code in enumerate(config.classes.values()))
    placed = []
    for pair in pairs.found:
        labels = partial(read_labels, pair.mask, pair.image, lookup, config)
        placed.append((pair.split, Sample(pair.name, pair.image, labels, pair.mask)))
    notes = list(pairs.notes)
    if len(pairs.mask_folders) > 1:
        used, *others = pairs.mask_folders
        notes.append(
            f"The masks are read from {used}, but {abbreviate(others)} holds masks too. "
            "Set data.labels to the right folder."
        )
    return Dataset.of(listed_classes(config), placed, pairs.problems, notes)
