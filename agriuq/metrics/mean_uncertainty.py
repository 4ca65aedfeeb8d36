"""How uncertain and how novel an image is as a whole. No labels are needed."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import numpy as np

from agriuq.uncertainty import Prediction


class MeanUncertainty:
    def __init__(self, pixels: int = 0, sums: Mapping[str, float] | None = None) -> None:
        self.pixels = pixels
        self.sums: dict[str, float] = defaultdict(float, sums or {})

    def update(self, found: Prediction) -> None:
        self.pixels += int(found.valid.sum())
        marks = {"novel_fraction": found.novel, "review_fraction": found.review}
        for name, values in (found.bands() | marks).items():
            if values is not None:
                self.sums[name] += float(np.sum(values, dtype=np.float64, where=found.valid))

    def merge(self, other: Self) -> None:
        self.pixels += other.pixels
        for name, value in other.sums.items():
            self.sums[name] += value

    def compute(self) -> dict[str, float]:
        """Each band's mean, and the shares that are novel and to review, where the run has them."""
        return {name: value / self.pixels for name, value in self.sums.items() if self.pixels}
