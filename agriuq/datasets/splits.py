"""Which images train a model, and which judge it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample
from agriuq.errors import UserError, some, suggest

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    split: str
    samples: Sequence[Sample]
    notes: Sequence[str] = ()

    def at_most(self, count: int | None) -> "Selection":
        return replace(self, samples=some_of(self.samples, count))


def some_of(items: Sequence[T], count: int | None) -> list[T]:
    """A seeded choice, in the items' own order. A larger one holds each smaller one."""
    return [items[i] for i in sorted(np.random.default_rng(0).permutation(len(items))[:count])]


def training_splits(dataset: Dataset, seed: int) -> Mapping[str, Sequence[Sample]]:
    """The splits on disk or, if they hold nothing back, a seeded 60/20/20 split."""
    samples = _undivided(dataset)
    if samples is None:
        if "train" not in dataset.splits:
            found = ", ".join(dataset.splits) or "none"
            raise UserError(f"data.root has no train split (found: {found}). Add one.")
        return dataset.splits
    if len(samples) < 3:
        raise UserError(f"data.root holds {len(samples)} images, too few to split. Label more.")
    held = max(1, round(len(samples) / 5))
    order = np.random.default_rng(seed).permutation(len(samples))
    parts = zip(SPLITS, np.split(order, [-2 * held, -held]), strict=True)
    return {split: [samples[index] for index in sorted(part)] for split, part in parts}


def select(dataset: Dataset, split: str, saved: Mapping[str, Sequence[str]]) -> Selection:
    """A split to score a run on. `saved` holds the names in the splits that it was trained with."""
    if split not in SPLITS:
        raise UserError(f"--split: there is no split {split}. {suggest(split, SPLITS)}")
    splits, notes = dataset.splits, []
    if (samples := _undivided(dataset)) is not None:
        by_name = {sample.name: sample for sample in samples}
        if not any(name in by_name for names in saved.values() for name in names):
            return Selection(UNSPLIT, samples, ["These images are new to the run: all are scored."])
        splits = {
            k: [by_name[name] for name in names if name in by_name] for k, names in saved.items()
        }
        if gone := [name for name in saved.get(split, []) if name not in by_name]:
            raise UserError(
                f"data.root lacks {some(gone, 3)} of the run's {split} split. Restore them or, to "
                f"score other images, put those in images/{split}/ and masks/{split}/."
            )
    if split == "test" and not splits.get("test") and splits.get("val"):
        split = "val"
        notes.append("The data has no test split, so val is scored.")
    if not splits.get(split):
        found = ", ".join(name for name in splits if splits[name])
        raise UserError(f"--split: the data has no {split} split. Choose from: {found}.")
    return Selection(split, splits[split], notes)


def _undivided(dataset: Dataset) -> Sequence[Sample] | None:
    only = next(iter(dataset.splits)) if len(dataset.splits) == 1 else None
    return dataset.splits[only] if only in (UNSPLIT, "train") else None
