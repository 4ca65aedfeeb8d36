"""Keeping classes out of training, to learn whether a run notices plants that it does not know."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from agriuq.config.schema import IGNORE, Task
from agriuq.datasets.base import Dataset, Labels, Sample
from agriuq.errors import UserError, suggest
from agriuq.geo.source import Pixels


def hold_out(dataset: Dataset, names: Sequence[str], task: Task) -> Dataset:
    """Their pixels become ignored or, in classification, their photos are set aside."""
    known = [entry.name for entry in dataset.classes]
    for name in names:
        if name not in known:
            raise UserError(f"data.held_out: there is no class {name}. {suggest(name, known)}")
    kept = [index for index, name in enumerate(known) if name not in names]
    if len(kept) < 2:
        raise UserError("data.held_out leaves fewer than two classes to learn. Hold out fewer.")
    table, held = np.full(IGNORE + 1, IGNORE, np.uint8), np.zeros(IGNORE + 1, bool)
    table[kept] = range(len(kept))
    held[[known.index(name) for name in names]] = True

    def without(sample: Sample) -> Sample:
        labels, unknown = (partial(_look_up, t, sample.read_labels) for t in (table, held))
        return replace(sample, read_labels=labels, read_held_out=unknown)

    splits: dict[str, list[Sample]] = {}
    aside: list[Sample] = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            if task == "classification" and held[sample.read_labels()]:
                aside.append(sample)
            else:
                splits.setdefault(split, []).append(without(sample))
    classes = [dataset.classes[index] for index in kept]
    return replace(dataset, classes=classes, splits=splits, held_out=aside)


def _look_up(table: Pixels, read: Callable[[], Labels]) -> Pixels:
    return np.asarray(table[read()])
