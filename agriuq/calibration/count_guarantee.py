"""The intervals of one class's counts on one input, and the flags for where they have none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agriuq.calibration.conformal import images_needed
from agriuq.calibration.guarantee import ConformalGuarantee, MappedArea
from agriuq.calibration.plot_size import count_margins
from agriuq.counting.fitting import CountCalibration
from agriuq.counting.splitting import Splitting


@dataclass(frozen=True, eq=False)
class FoundCount:
    """The plants of one class that were found in a plot or a whole input."""

    area: MappedArea
    plants: int
    variance: float = 0
    """The sum of `Candidates.variances` over all candidates in the area. A watershed has none."""
    merged: bool = False
    """Whether a watershed's plants have grown together there."""


@dataclass(frozen=True)
class CountVerdict:
    """A count's interval, which contains the found count. Its ends are None if it might fail."""

    flags: list[str]
    """Why it is widened or empty, out of `FLAGS`."""
    low: int | None = None
    high: int | None = None


@dataclass(frozen=True)
class CountGuarantee:
    """What a run's calibration says of one class's counts on one input."""

    label: int
    name: str
    has_centres: bool
    """Whether the run has learnt the centres of this class. Otherwise a watershed counts it."""
    guarantee: ConformalGuarantee | None
    """None if the run is uncalibrated."""
    level: float

    @property
    def calibration(self) -> CountCalibration | None:
        """The errors of this class's counts, if they were measured."""
        return self.guarantee.errors.counts.get(self.label) if self.guarantee else None

    @property
    def splitting(self) -> Splitting | None:
        """The watershed's sizes in the input's pixels, if they were fitted."""
        fitted = self.calibration.splitting if self.calibration else None
        if not (fitted and self.guarantee):
            return None
        return replace(fitted, radius=fitted.radius / self.guarantee.gsd_ratio)

    @property
    def why_no_interval(self) -> str | None:
        """A note on why a calibrated run gives this count no interval anywhere, if that is so."""
        if self.guarantee and not self.calibration:
            return (
                f"The count of {self.name} has no interval: the calibration has no single plants "
                "of it. Calibrate again, on check windows or on labels with a point or a polygon "
                "for each plant."
            )
        needed = images_needed(1 - self.level)
        if self.calibration and len(self.calibration.errors) < needed:
            return (
                f"The count of {self.name} has no interval, which needs {needed} calibration "
                "images whose plants are all marked singly. Label more, and calibrate again."
            )
        return None

    def judge(self, counts: Sequence[FoundCount]) -> list[CountVerdict]:
        """Return the verdict on each count, given those of all areas with data in one input."""
        return [self._judge(count) for count in counts]

    def _judge(self, count: FoundCount) -> CountVerdict:
        flags = [] if self.has_centres or self.calibration else ["unfitted"]
        if count.merged:
            flags.append("merged")
        if flags or self.why_no_interval or not (self.guarantee and self.calibration):
            return CountVerdict(flags)
        verdict = self.guarantee.judge(count.area, self.level)
        if verdict.widening is None:
            return CountVerdict(verdict.flags)
        area = np.array([self.guarantee.in_image_pixels(count.area.pixels)])
        (usual,) = count_margins(self.calibration, self.level, np.array([count.plants]), area)
        margin = round(usual * verdict.widening[self.label])
        return CountVerdict(verdict.flags, max(count.plants - margin, 0), count.plants + margin)
