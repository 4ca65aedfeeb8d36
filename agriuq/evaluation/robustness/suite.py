"""The images of one robustness study: which, how they are cut, and under which shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import SplitSelection
from agriuq.errors import UserError, suggest
from agriuq.evaluation.robustness.shifts import SEVERITIES, SHIFTS, apply_shift
from agriuq.seeds import named_generator

CLEAN = "clean"
_QUICK_SEVERITIES, _QUICK_IMAGES, _QUICK_SIDE = (1, 3, 5), 6, 224
_CANDIDATES = 24


@dataclass(frozen=True)
class ShiftSuite:
    shifts: Sequence[str]
    severities: Sequence[int] = SEVERITIES
    images: int | None = None
    side: int | None = None
    """Of the one crop that stands for each image."""
    seed: int = 0

    @classmethod
    def from_options(
        cls, shifts: Sequence[str], images: int | None, seed: int, quick: bool
    ) -> "ShiftSuite":
        typed = (name.strip() for text in shifts for name in text.lower().split(","))
        names = [name.replace("-", "_").replace(" ", "_") for name in typed if name]
        for name in names:
            if name not in SHIFTS:
                raise UserError(f"--shifts: there is no shift {name}. {suggest(name, SHIFTS)}")
        chosen = [name for name in SHIFTS if name in names or not names]
        if quick:
            return cls(chosen, _QUICK_SEVERITIES, images or _QUICK_IMAGES, _QUICK_SIDE, seed)
        return cls(chosen, images=images, seed=seed)

    @property
    def cells(self) -> list[tuple[str, int]]:
        return [(CLEAN, 0), *((shift, s) for shift in self.shifts for s in self.severities)]

    def choose(self, selection: SplitSelection) -> SplitSelection:
        """The first is the report's example, so it is one with much of its rarest class."""

        def variety(sample: Sample) -> tuple[int, int]:
            labels = self.load(sample, CLEAN, 0).labels
            counts = np.unique(labels[labels != IGNORE], return_counts=True)[1]
            return len(counts), counts.min(initial=labels.size)

        samples = selection.at_most(self.images).samples
        example = max(samples[:_CANDIDATES], key=variety)
        return replace(selection, samples=[example, *(s for s in samples if s is not example)])

    def load(self, sample: Sample, shift: str, severity: int) -> Example:
        example = sample.load()
        if self.side and example.task == "segmentation":
            centre = _on_a_plant(example, named_generator(self.seed, sample.name))
            example = example.crop_around(centre, self.side)
        if shift == CLEAN:
            return example
        return apply_shift(example, shift, severity, named_generator(self.seed, sample.name, shift))


def _on_a_plant(example: Example, random: np.random.Generator) -> tuple[int, int]:
    """A pixel of the image's rarest class. A few crops at random would miss the weeds."""
    labels = example.labels
    classes, counts = np.unique(labels[labels != IGNORE], return_counts=True)
    if len(classes):
        labels = np.where(labels == classes[counts.argmin()], labels, np.uint8(IGNORE))
    return replace(example, labels=labels).random_label(random)
