"""Splitting a dataset into train, val and test, and selecting a split to evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample
from agriuq.errors import UserError, abbreviate, suggest

T = TypeVar("T")


@dataclass(frozen=True)
class SplitSelection:
    """The samples chosen for evaluation, with their split's name and notes on the choice."""

    split: str
    samples: Sequence[Sample]
    notes: Sequence[str] = ()

    def at_most(self, count: int | None) -> "SplitSelection":
        """Return the selection cut to a reproducible subset of `count` samples, or all if None."""
        return replace(self, samples=seeded_subset(self.samples, count))


def seeded_subset(items: Sequence[T], count: int | None) -> list[T]:
    """Return a reproducible random subset of `count` items, or all if None, in their order.

    A larger subset contains every smaller one.
    """
    chosen = np.random.default_rng(0).permutation(len(items))[:count]
    return [items[index] for index in sorted(chosen)]


def training_splits(
    dataset: Dataset, seed: int, train_images: int | None = None
) -> dict[str, Sequence[Sample]]:
    """Return the splits on disk or, if there is no val or test, a seeded 60/20/20 split.

    `train_images` limits the number of training samples.
    """
    samples = _unsplit_samples(dataset)
    splits = dict(dataset.splits) if samples is None else _draw_splits(samples, seed)
    if "train" not in splits:
        present = ", ".join(dataset.splits) or "none"
        raise UserError(f"data.root has no train split (found: {present}). Add one.")
    return splits | {"train": seeded_subset(splits["train"], train_images)}


def _draw_splits(samples: Sequence[Sample], seed: int) -> dict[str, Sequence[Sample]]:
    """Split the samples about 60/20/20 at random, keeping each group within one split."""
    groups: dict[object, list[int]] = {}
    for index, sample in enumerate(samples):
        groups.setdefault(sample.group or index, []).append(index)
    if len(groups) < 3:
        if any(sample.group for sample in samples):
            raise UserError(
                f"data.group finds only {abbreviate(groups)}, where a split needs three."
            )
        raise UserError(f"data.root holds {len(samples)} images, too few to split. Label more.")
    members = list(groups.values())
    target_size = max(1, round(len(samples) / 5))
    remaining = [members[n] for n in np.random.default_rng(seed).permutation(len(members))]
    parts: dict[str, list[int]] = {}
    for split, groups_to_leave in (("test", 2), ("val", 1)):
        taken: list[int] = []
        for position in reversed(range(len(remaining))):
            # A group is taken if it brings the split nearer to its size.
            if (
                len(remaining) > groups_to_leave
                and len(taken) + len(remaining[position]) / 2 < target_size
            ):
                taken += remaining.pop(position)
        if not taken:
            smallest = min(remaining, key=len)
            taken = remaining.pop(remaining.index(smallest))
        parts[split] = taken
    parts["train"] = [index for group in remaining for index in group]
    return {split: [samples[index] for index in sorted(parts[split])] for split in SPLITS}


def select(dataset: Dataset, split: str, saved: Mapping[str, Sequence[str]]) -> SplitSelection:
    """Return the samples of a split on which to evaluate a run.

    `saved` holds the sample names of each split that the run was trained with, and restores those
    splits where the files have none. If none of the names is in such a dataset, all its samples are
    selected. Val stands in for a missing test split.
    """
    if split not in SPLITS:
        raise UserError(f"--split: there is no split {split}. {suggest(split, SPLITS)}")
    splits = dataset.splits
    notes = []
    samples = _unsplit_samples(dataset)
    if samples is not None:
        by_name = {sample.name: sample for sample in samples}
        if not any(name in by_name for names in saved.values() for name in names):
            return SplitSelection(
                UNSPLIT, samples, ["These images are new to the run: all are scored."]
            )
        splits = {
            saved_split: [by_name[name] for name in names if name in by_name]
            for saved_split, names in saved.items()
        }
        if missing := [name for name in saved.get(split, []) if name not in by_name]:
            raise UserError(
                f"data.root lacks {abbreviate(missing, 3)} of the run's {split} split. "
                "Restore them or, to score other images, "
                f"put those in images/{split}/ and masks/{split}/."
            )
    if split == "test" and not splits.get("test") and splits.get("val"):
        split = "val"
        notes.append("The data has no test split, so val is scored.")
    if not splits.get(split):
        present = ", ".join(name for name in splits if splits[name])
        raise UserError(f"--split: the data has no {split} split. Choose from: {present}.")
    return SplitSelection(split, splits[split], notes)


def _unsplit_samples(dataset: Dataset) -> Sequence[Sample] | None:
    """Return all samples if the files have no val or test split, and None otherwise."""
    only = next(iter(dataset.splits)) if len(dataset.splits) == 1 else None
    return dataset.splits[only] if only in (UNSPLIT, "train") else None


class NothingLabelledError(UserError):
    """The error for a split in which every pixel is ignored."""

    def __init__(self, split: str) -> None:
        super().__init__(f"Every pixel of the {split} split is ignored. Check data.ignore.")
