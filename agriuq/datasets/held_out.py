"""Holding classes out of training, to test out-of-distribution (OOD) detection on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE, Task
from agriuq.datasets.base import Dataset, Sample, SampleLabels
from agriuq.datasets.instances import Instances
from agriuq.errors import UserError, suggest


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

    def read_kept(sample: Sample) -> SampleLabels:
        found = sample.read_all_labels()
        instances = found.instances
        if instances:
            instances = Instances.of(
                instances.mask, instances.points, new_labels[instances.classes]
            )
        return SampleLabels(np.asarray(new_labels[found.labels]), instances)

    def read_held_out(sample: Sample) -> NDArray[np.bool_]:
        return np.asarray(is_held_out[sample.read_labels()])

    splits: dict[str, list[Sample]] = {}
    set_aside: list[Sample] = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            if task == "classification" and read_held_out(sample):
                set_aside.append(sample)
            else:
                read, read_mask = partial(read_kept, sample), partial(read_held_out, sample)
                relabelled = replace(sample, read=read, read_held_out=read_mask)
                splits.setdefault(split, []).append(relabelled)
    classes = [dataset.classes[index] for index in kept]
    return replace(dataset, classes=classes, splits=splits, held_out=set_aside)
