"""The scores of plant counts: their errors, the detection of single plants, and their intervals."""

from dataclasses import dataclass

import numpy as np

from agriuq.metrics.confusion import divide_or_nan
from agriuq.metrics.tallies import Tallies

NO_COUNT: Tallies = np.zeros(9)
"""The tally of an image whose plants are not known."""


@dataclass(frozen=True)
class ImageCount:
    """One class's plants in the counted area of one image."""

    labelled: int
    found: int
    matched: int
    """The number of pairs of a labelled and a found plant, in which each is used once."""
    low: int | None = None
    high: int | None = None
    """The ends of the count's interval, if it has one."""

    @property
    def tally(self) -> Tallies:
        """A row of sums, which adds up over images and classes."""
        error = self.found - self.labelled
        interval = [0, 0, 0]
        if self.low is not None and self.high is not None:
            interval = [1, self.low <= self.labelled <= self.high, self.high - self.low]
        plants = [self.labelled, self.found, self.matched]
        return np.array([1, *plants, abs(error), error**2, *interval], np.float64)


def count_scores(tallies: Tallies) -> dict[str, Tallies]:
    """Return the scores of each row of summed `ImageCount.tally`s, with NaN where there is none."""
    counts, labelled, found, matched, errors, squares, intervals, held, widths = tallies.T
    return {
        "mae": divide_or_nan(errors, counts),
        "rmse": np.sqrt(divide_or_nan(squares, counts)),
        "bias": divide_or_nan(found - labelled, counts),
        "precision": divide_or_nan(matched, found),
        "recall": divide_or_nan(matched, labelled),
        "f1": divide_or_nan(2 * matched, labelled + found),
        "interval_fraction": divide_or_nan(intervals, counts),
        "interval_coverage": divide_or_nan(held, intervals),
        "interval_width": divide_or_nan(widths, intervals),
    }
