"""The intervals of one class's counts on one input, and the flags for where they have none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from agriuq.calibration.conformal import centre_and_scale, images_needed
from agriuq.calibration.count_spread import CountSpread, count_interval, is_biased
from agriuq.calibration.guarantee import (
    NOTABLE_WIDENING,
    WIDENED,
    ConformalGuarantee,
    MappedArea,
    main_causes,
)
from agriuq.calibration.plot_size import count_margins
from agriuq.calibration.tolerance import BROKEN_LOSS
from agriuq.counting.fitting import CountCalibration
from agriuq.counting.splitting import Splitting

_FEWEST_OWN = 3
"""The fewest images from which a flight's own spread is taken seriously."""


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
    was_shown_plants: bool = False
    """Whether the run's training labels told single plants apart."""

    @cached_property
    def calibration(self) -> CountCalibration | None:
        """The errors of this class's counts, if they were measured."""
        return self.guarantee.errors.counts_for(self.label, self.level) if self.guarantee else None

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
        """Return the verdict on each count, given those of all areas with data in one input.

        Where most of an input is not covered, the areas that seem to be have slipped through, and
        so lose their intervals too.
        """
        verdicts = self._judge_each(counts)
        judged = [verdict for verdict in verdicts if "size" not in verdict.flags]
        if 2 * sum(verdict.low is not None for verdict in judged) < len(judged):
            verdicts = [v if v.low is None else CountVerdict(["flight"]) for v in verdicts]
        return [
            CountVerdict([*verdict.flags, "merged"]) if count.merged else verdict
            for count, verdict in zip(counts, verdicts, strict=True)
        ]

    def _judge_each(self, counts: Sequence[FoundCount]) -> list[CountVerdict]:
        calibration, guarantee = self.calibration, self.guarantee
        if self.why_no_interval or not (calibration and guarantee):
            is_fitted = self.has_centres or self.was_shown_plants or calibration
            return [CountVerdict([] if is_fitted else ["unfitted"]) for _ in counts]
        if calibration.variances is None:
            return [self._judge_by_size(guarantee, calibration, count) for count in counts]
        own = guarantee.errors.counts[self.label]
        if is_biased(calibration) or is_biased(own):
            return [CountVerdict(["biased"]) for _ in counts]
        # Borrowed errors must not hide that a flight's own are larger.
        telling = [calibration, own] if len(own.errors) >= _FEWEST_OWN else [calibration]
        spreads = (CountSpread.of(each, self.level) for each in telling)
        spread = max(spreads, key=lambda each: each.pooled)
        return [self._judge(guarantee, spread, count) for count in counts]

    def _judge(
        self, guarantee: ConformalGuarantee, spread: CountSpread, count: FoundCount
    ) -> CountVerdict:
        """Decide whether one count's interval is kept, widened or left empty."""
        area, change = count.area, count.area.change
        pixels = guarantee.in_image_pixels(area.pixels)
        # A small area may lie wholly on a row, so it may be denser than any image.
        allowance = math.sqrt(min(pixels / spread.image_pixels, 1))
        estimate = allowance * np.array(centre_and_scale(area.evidence))
        flags = guarantee.doubts(area, estimate, guarantee.errors.highest_counted)
        if spread.exceeds_doubt(count.plants, count.variance, pixels) and "uncertain" not in flags:
            flags.append("uncertain")
        drifts = change.count_drifts[:, self.label]
        if change.breaks_model or drifts.sum() > BROKEN_LOSS:
            return CountVerdict([*main_causes(change.losses + drifts), *flags])
        if flags:
            return CountVerdict(flags)
        error, usual = spread.error(count.plants, count.variance, pixels)
        normal = scipy.special.ndtri((1 + self.level) / 2)
        plants = spread.plants_at_stake(count.plants, pixels)
        scatters = normal**2 * plants * change.count_scatters[:, self.label]
        margin = math.sqrt(usual**2 + scatters.sum()) + plants * drifts.sum()
        if margin > (1 + NOTABLE_WIDENING) * usual:
            added = np.sqrt(usual**2 + scatters) - usual + plants * drifts
            flags = [*main_causes(added), WIDENED]
        return CountVerdict(flags, *count_interval(count.plants, error, margin))

    def _judge_by_size(
        self, guarantee: ConformalGuarantee, calibration: CountCalibration, count: FoundCount
    ) -> CountVerdict:
        """Judge a count as its cover is, for a calibration whose `variances` were not measured."""
        verdict = guarantee.judge(count.area, self.level)
        if verdict.widening is None:
            return CountVerdict(verdict.flags)
        pixels = guarantee.in_image_pixels(count.area.pixels)
        usual = count_margins(calibration, self.level)(count.plants, pixels)
        margin = round(usual * verdict.widening[self.label])
        return CountVerdict(verdict.flags, max(count.plants - margin, 0), count.plants + margin)
