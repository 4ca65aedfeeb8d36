"""The mean uncertainty and out-of-distribution scores of whole images, which need no labels."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import numpy as np

from agriuq.uncertainty import Prediction


class MeanUncertainty:
    """An accumulator of each uncertainty band's sum over the valid pixels."""

    def __init__(self, pixels: int = 0, sums: Mapping[str, float] | None = None) -> None:
        self.pixels = pixels
        self.sums: dict[str, float] = defaultdict(float, sums or {})

    def update(self, prediction: Prediction) -> None:
        """Add the valid pixels of a prediction."""
        valid = np.asarray(prediction.valid)
        self.pixels += int(np.count_nonzero(valid))
        is_whole = valid.all()
        masks = {"novel_fraction": prediction.novel, "review_fraction": prediction.review}
        for name, values in (prediction.bands() | masks).items():
            if values is not None:
                self.sums[name] += float(np.sum(values if is_whole else values[valid]))

    def merge(self, other: Self) -> None:
        """Add the pixels of another accumulator to this one."""
        self.pixels += other.pixels
        for name, value in other.sums.items():
            self.sums[name] += value

    def compute(self) -> dict[str, float]:
        """Return each band's mean by its name, or an empty dict if no pixel was valid.

        Where the run has them, `novel_fraction` is the share of pixels that is out-of-distribution,
        and `review_fraction` the share that is marked for review.
        """
        if not self.pixels:
            return {}
        return {name: value / self.pixels for name, value in self.sums.items()}
