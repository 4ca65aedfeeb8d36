"""Which images train a model, and which judge it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample
from agriuq.errors import UserError, abbreviate, suggest

T = TypeVar("T")


@dataclass(frozen=True)
class SplitSelection:
    split: str
    samples: Sequence[Sample]
    notes: Sequence[str] = ()

    def at_most(self, count: int | None) -> "SplitSelection":
        return replace(self, samples=seeded_subset(self.samples, count))


def seeded_subset(items: Sequence[T], count: int | None) -> list[T]:
    """A seeded choice, in the items' own order. A larger one holds each smaller one."""
    return [items[i] for i in sorted(np.random.default_rng(0).permutation(len(items))[:count])]


def training_splits(
    dataset: Dataset, seed: int, train_images: int | None = None
) -> dict[str, Sequence[Sample]]:
    """The splits on disk or, if they hold nothing back, a seeded 60/20/20 split."""
    samples = _undivided(dataset)
    splits = dict(dataset.splits) if samples is None else _draw(samples, seed)
    if "train" not in splits:
        found = ", ".join(dataset.splits) or "none"
        raise UserError(f"data.root has no train split (found: {found}). Add one.")
    return splits | {"train": seeded_subset(splits["train"], train_images)}


def _draw(samples: Sequence[Sample], seed: int) -> dict[str, Sequence[Sample]]:
    groups: dict[object, list[int]] = {}
    for index, sample in enumerate(samples):
        groups.setdefault(sample.group or index, []).append(index)
    if len(groups) < 3:
        if any(sample.group for sample in samples):
            raise UserError(
                f"data.group finds only {abbreviate(groups)}, where a split needs three."
            )
        raise UserError(f"data.root holds {len(samples)} images, too few to split. Label more.")
    members, held = list(groups.values()), max(1, round(len(samples) / 5))
    waiting = [members[n] for n in np.random.default_rng(seed).permutation(len(members))]
    parts: dict[str, list[int]] = {}
    for split, spare in (("test", 2), ("val", 1)):
        taken: list[int] = []
        for place in reversed(range(len(waiting))):
            # A group is taken if it brings the split nearer to its size.
            if len(waiting) > spare and len(taken) + len(waiting[place]) / 2 < held:
                taken += waiting.pop(place)
        parts[split] = taken or waiting.pop(waiting.index(min(waiting, key=len)))
    parts["train"] = [index for group in waiting for index in group]
    return {split: [samples[index] for index in sorted(parts[split])] for split in SPLITS}


def select(dataset: Dataset, split: str, saved: Mapping[str, Sequence[str]]) -> SplitSelection:
    """A split to score a run on. `saved` holds the names in the splits that it was trained with."""
    if split not in SPLITS:
        raise UserError(f"--split: there is no split {split}. {suggest(split, SPLITS)}")
    splits, notes = dataset.splits, []
    if (samples := _undivided(dataset)) is not None:
        by_name = {sample.name: sample for sample in samples}
        if not any(name in by_name for names in saved.values() for name in names):
            return SplitSelection(
                UNSPLIT, samples, ["These images are new to the run: all are scored."]
            )
        splits = {
            k: [by_name[name] for name in names if name in by_name] for k, names in saved.items()
        }
        if gone := [name for name in saved.get(split, []) if name not in by_name]:
            raise UserError(
                f"data.root lacks {abbreviate(gone, 3)} of the run's {split} split. Restore them or, to "
                f"score other images, put those in images/{split}/ and masks/{split}/."
            )
    if split == "test" and not splits.get("test") and splits.get("val"):
        split = "val"
        notes.append("The data has no test split, so val is scored.")
    if not splits.get(split):
        found = ", ".join(name for name in splits if splits[name])
        raise UserError(f"--split: the data has no {split} split. Choose from: {found}.")
    return SplitSelection(split, splits[split], notes)


def _undivided(dataset: Dataset) -> Sequence[Sample] | None:
    only = next(iter(dataset.splits)) if len(dataset.splits) == 1 else None
    return dataset.splits[only] if only in (UNSPLIT, "train") else None


class NothingLabelledError(UserError):
    def __init__(self, split: str) -> None:
        super().__init__(f"Every pixel of the {split} split is ignored. Check data.ignore.")
