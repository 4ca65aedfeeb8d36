"""Holding classes out of training, to test out-of-distribution (OOD) detection on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from agriuq.config.schema import IGNORE, Task
from agriuq.datasets.base import Dataset, Labels, Sample
from agriuq.errors import UserError, suggest
from agriuq.geo.source import Pixels


def hold_out(dataset: Dataset, names: Sequence[str], task: Task) -> Dataset:
    """Return the dataset without the named classes, and with the others renumbered.

    In segmentation their pixels become ignored. In classification their photos move to
    `Dataset.held_out`.
    """
    class_names = [entry.name for entry in dataset.classes]
    for name in names:
        if name not in class_names:
            raise UserError(
                f"data.held_out: there is no class {name}. {suggest(name, class_names)}"
            )
    kept = [index for index, name in enumerate(class_names) if name not in names]
    if len(kept) < 2:
        raise UserError("data.held_out leaves fewer than two classes to learn. Hold out fewer.")
    # Both lookup tables are indexed by the original label.
    new_labels = np.full(IGNORE + 1, IGNORE, np.uint8)
    new_labels[kept] = range(len(kept))
    is_held_out = np.zeros(IGNORE + 1, bool)
    is_held_out[[class_names.index(name) for name in names]] = True

    def relabel(sample: Sample) -> Sample:
        return replace(
            sample,
            read_labels=partial(_look_up, new_labels, sample.read_labels),
            read_held_out=partial(_look_up, is_held_out, sample.read_labels),
        )

    splits: dict[str, list[Sample]] = {}
    set_aside: list[Sample] = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            if task == "classification" and is_held_out[sample.read_labels()]:
                set_aside.append(sample)
            else:
                splits.setdefault(split, []).append(relabel(sample))
    classes = [dataset.classes[index] for index in kept]
    return replace(dataset, classes=classes, splits=splits, held_out=set_aside)


def _look_up(table: Pixels, read: Callable[[], Labels]) -> Pixels:
    """Read labels and map each through a lookup table."""
    return np.asarray(table[read()])
