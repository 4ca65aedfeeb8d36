"""The plan of one robustness study: its images, their crops, and the shifts to apply."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.splits import SplitSelection
from agriuq.seeds import named_generator
from agriuq.shifts.table import SEVERITIES, SHIFTS, apply_shift

CLEAN = "clean"
_QUICK_SEVERITIES, _QUICK_IMAGES, _QUICK_SIDE = (1, 3, 5), 6, 224
_CANDIDATES = 24


@dataclass(frozen=True)
class ShiftSuite:
    """The shifts, severities and images of one robustness study."""

    shifts: Sequence[str]
    severities: Sequence[int] = SEVERITIES
    images: int | None = None
    """The largest number of images to score, or None for all."""
    side: int | None = None
    """The side, at the working scale, of the one crop of each image, or None for whole images."""
    seed: int = 0

    @classmethod
    def from_options(
        cls, shifts: Sequence[str], images: int | None, seed: int, quick: bool
    ) -> "ShiftSuite":
        """Return the suite that the command's options ask for.

        Each entry of `shifts` may hold several names between commas, and no name at all means every
        shift. `quick` takes three severities, and crops of a few images.
        """
        typed = (name.strip() for text in shifts for name in text.lower().split(","))
        names = [name.replace("-", "_").replace(" ", "_") for name in typed if name]
        for name in names:
            SHIFTS.choose(name, "--shifts")
        chosen = [name for name in SHIFTS if name in names or not names]
        if quick:
            return cls(chosen, _QUICK_SEVERITIES, images or _QUICK_IMAGES, _QUICK_SIDE, seed)
        return cls(chosen, images=images, seed=seed)

    @property
    def cells(self) -> list[tuple[str, int]]:
        """The pairs of shift and severity to score, with the clean images first."""
        return [(CLEAN, 0), *product(self.shifts, self.severities)]

    def choose(self, selection: SplitSelection) -> SplitSelection:
        """Return the images to score, with the report's example first.

        The example is an image with many classes, and with many pixels of its rarest class.
        """

        def variety(sample: Sample) -> tuple[int, int]:
            labels = self.load(sample, CLEAN, 0).labels
            counts = np.unique(labels[labels != IGNORE], return_counts=True)[1]
            return len(counts), counts.min(initial=labels.size)

        samples = selection.at_most(self.images).samples
        example = max(samples[:_CANDIDATES], key=variety)
        others = [sample for sample in samples if sample is not example]
        return replace(selection, samples=[example, *others])

    def load(self, sample: Sample, shift: str, severity: int) -> Example:
        """Load a sample, crop it if the suite has a `side`, and apply a shift at a severity."""
        example = sample.load()
        if self.side and example.task == "segmentation":
            centre = _rarest_class_pixel(example, named_generator(self.seed, sample.name))
            scale = sample.input_spec.scale_for(example.ground_resolution)
            example = example.crop_around(centre, round(self.side / scale))
        if shift == CLEAN:
            return example
        return apply_shift(example, shift, severity, named_generator(self.seed, sample.name, shift))


def _rarest_class_pixel(example: Example, random: np.random.Generator) -> tuple[int, int]:
    """Return a random pixel of the image's rarest class, as random crops would miss the weeds."""
    labels = example.labels
    classes, counts = np.unique(labels[labels != IGNORE], return_counts=True)
    if len(classes):
        labels = np.where(labels == classes[counts.argmin()], labels, np.uint8(IGNORE))
    return replace(example, labels=labels).random_labelled_pixel(random)
