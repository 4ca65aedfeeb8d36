"""One plot's growth curve, and the traits that are read from it with their intervals.

The curve is the monotone cubic (PCHIP) through the flights' covers, so it assumes no growth model
and never overshoots. An interval adds two errors in quadrature:

- The flights' own. One model's errors on one plot are correlated between dates, by an unknown
  amount from 0 to 1, so each trait takes its worst case. Errors are added up where covers are
  averaged, as in the area, and are independent where covers are compared, as in a rate.
- That of interpolation, which grows with the curve's bend and with the step between two flights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from scipy.interpolate import PchipInterpolator

from agriuq.calibration.conformal import Doubles

HALF_COVER = 0.5
DECLINED = 0.8
"""The share of its greatest cover to which a canopy has fallen on its day of decline."""
SAME_VISIT = 3
"""Flights fewer days apart than this are averaged, since their difference is mostly noise."""
_LEAST_DAYS = 5
"""The shortest time over which a cover is seen to grow, or to have levelled off."""
_LEVEL_SHARE = 0.05
"""A cover within this share of its greatest is level with it."""
_CLEARLY_LESS = 0.9
"""The share of a maximum that a later value must stay below, with its interval, to bracket it."""
_RISE_SEEN = 1 / 3
"""The share of its greatest cover that a plot may have at first, if its fastest growth is ahead."""
_LARGEST_STEP = 0.8
"""The share of the greatest cover above which one step is too large to tell how fast it was."""
_HIDDEN_RATE = 2.5
"""In a step of the share s, a logistic's rate can exceed its mean by about this times s²."""
_POINTS_IN_A_GAP = 32


@dataclass(frozen=True)
class TraitEstimate:
    """A trait's value and the ends of its interval. What is unknown is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def normal_quantile(level: float, candidates: int = 1) -> float:
    """Return the standard errors in half an interval, for the largest of some `candidates`."""
    return NormalDist().inv_cdf(((1 + level) / 2) ** (1 / candidates))


def visits(days: Doubles) -> list[Doubles]:
    """Return the weights that average each visit's flights, from their days in rising order."""
    starts: list[float] = []
    for day in days:
        if not starts or day >= starts[-1] + SAME_VISIT:
            starts.append(day)
    members = [(start <= days) & (days < start + SAME_VISIT) for start in starts]
    return [own / own.sum() for own in members]


@dataclass(frozen=True, eq=False)
class GrowthCurve:
    """A class's cover in one plot through a season. Each array has an entry for each visit."""

    days: Doubles
    cover: Doubles
    margin: Doubles
    """How far the true cover may lie to either side, at the `level`."""
    level: float

    @classmethod
    def of(cls, days: Doubles, low: Doubles, high: Doubles, level: float) -> "GrowthCurve | None":
        """Return the curve through the middles of the flights' intervals. It takes two visits."""
        weights = np.array(visits(days))
        if len(weights) < 2:
            return None
        return cls(weights @ days, weights @ (low + high) / 2, weights @ (high - low) / 2, level)

    def greatest_cover(self) -> TraitEstimate:
        """Return the curve's maximum, unless it is still rising at the end or falling at first."""
        top = self.cover.max()
        near = self.days[self.cover >= (1 - _LEVEL_SHARE) * top]
        if near[0] > self.days[-1] - _LEAST_DAYS or near[-1] < self.days[0] + _LEAST_DAYS:
            return TraitEstimate()
        # A cover that has only levelled off may creep on, by as much as could have gone unnoticed.
        is_open = near[0] == self.days[0] or near[-1] == self.days[-1]
        creep = np.hypot(_LEVEL_SHARE * top, self.margin[self._peak]) if is_open else 0
        high = (self._curve + np.hypot(self._band, creep)).max()
        return TraitEstimate(
            top, max(self._least_maximum(self.cover, self.margin), 0), min(high, 1)
        )

    def day_of_greatest_cover(self) -> TraitEstimate:
        """Return the day of the maximum, if the cover clearly rises to it and falls after it."""
        peak, top = self._peak, self.cover.max()
        highs = self._curve + np.hypot(self._band, self.margin[peak])
        if max(highs[0], highs[-1]) >= _CLEARLY_LESS * top:
            return TraitEstimate()
        possible = self._times[highs >= top]
        before, day, after = self.days[peak - 1 : peak + 2]
        return TraitEstimate(
            day, min(possible[0], (before + day) / 2), max(possible[-1], (day + after) / 2)
        )

    def day_of_half_cover(self) -> TraitEstimate:
        """Return the day on which the cover first reaches half of the ground."""
        curves = self._curve, self._curve + self._band, self._curve - self._band
        return _bracketed(*(_first_rise(self._times, curve - HALF_COVER) for curve in curves))

    def day_of_decline(self) -> TraitEstimate:
        """Return the first day after its maximum on which the cover has fallen to `DECLINED`."""
        top = self.greatest_cover()
        since = self._times >= self.days[self._peak]
        fallen = DECLINED * top.value - self._curve[since]
        early = fallen + np.hypot(self._band[since], DECLINED * (top.high - top.value))
        late = fallen - np.hypot(self._band[since], DECLINED * (top.value - top.low))
        return _bracketed(*(_first_rise(self._times[since], own) for own in (fallen, early, late)))

    def greatest_rate(self) -> TraitEstimate:
        """Return the greatest absolute growth rate, if the rise was seen from early until it slows.

        The value is the gain a day between two visits. The interval is for the steepest moment.
        """
        after = np.searchsorted(self.days, self.days + _LEAST_DAYS)
        (before,) = np.nonzero(after < len(self.days))
        after, top = after[before], self.cover.max()
        if not len(before) or top == 0 or self.cover[0] > _RISE_SEEN * top:
            return TraitEstimate()
        gaps, gains = (own[after] - own[before] for own in (self.days, self.cover))
        rates = gains / gaps
        margins = np.hypot(self.margin[before], self.margin[after]) / gaps
        steepest, low = int(rates.argmax()), self._least_maximum(rates, margins)
        slows = ((rates + margins)[steepest + 1 :] < _CLEARLY_LESS * rates[steepest]).any()
        if not (low > 0 and slows and gains[steepest] <= _LARGEST_STEP * top):
            return TraitEstimate()
        hidden = self._scale * _HIDDEN_RATE * (gains / top) ** 2 * rates.clip(0)
        return TraitEstimate(rates[steepest], low, (rates + np.hypot(margins, hidden)).max())

    def area(self, first: float, last: float) -> TraitEstimate:
        """Return the area under the curve between two days, in days of full cover."""
        if not self.days[0] <= first < last <= self.days[-1]:
            return TraitEstimate()
        value = float(self._spline.integrate(first, last))
        times = np.unique(self._times.clip(first, last))
        summed = np.trapezoid(np.interp(times, self.days, self.margin), times)
        # The curve errs to either side, so the gaps' errors partly cancel.
        slack = np.linalg.norm(2 / 3 * self._slack * np.diff(self.days.clip(first, last)))
        margin = np.hypot(summed, slack)
        return TraitEstimate(value, max(value - margin, 0), value + margin)

    def _least_maximum(self, values: Doubles, margins: Doubles) -> float:
        """Return the lower end for the largest of some values, which chance has likely raised."""
        rivals = int((values + margins + margins[values.argmax()] >= values.max()).sum())
        widening = normal_quantile(self.level, rivals) / normal_quantile(self.level)
        return float((values - widening * margins).max())

    @cached_property
    def _peak(self) -> int:
        return int(self.cover.argmax())

    @cached_property
    def _spline(self) -> PchipInterpolator:
        return PchipInterpolator(self.days, self.cover)

    @cached_property
    def _times(self) -> Doubles:
        """The days at which the curve is read: the visits', and evenly between them."""
        places = np.arange((len(self.days) - 1) * _POINTS_IN_A_GAP + 1) / _POINTS_IN_A_GAP
        return np.asarray(np.interp(places, np.arange(len(self.days)), self.days))

    @cached_property
    def _curve(self) -> Doubles:
        curve = self._spline(self._times)
        curve[::_POINTS_IN_A_GAP] = self.cover  # Without rounding.
        return np.asarray(curve)

    @property
    def _scale(self) -> float:
        """The factor from the errors of interpolation, which are set for 90%, to the level."""
        return normal_quantile(self.level) / normal_quantile(0.9)

    @cached_property
    def _slack(self) -> Doubles:
        """How far the true cover may lie from the curve in the middle of each gap.

        That is the usual bound of interpolation, |y''| gap² / 8, with the bend at the gap's ends.
        A large step adds to it, since the flights do not show when in the gap it was taken.
        """
        gaps, changes = np.diff(self.days), np.diff(self.cover)
        bends = np.pad(2 * np.abs(np.diff(changes / gaps)) / (gaps[1:] + gaps[:-1]), 1)
        bent = np.maximum(bends[:-1], bends[1:]) * gaps**2 / 8
        steps = changes / (self.cover.max() or 1)
        return np.asarray(self._scale * np.hypot(bent, changes * steps**2 / 2))

    @cached_property
    def _band(self) -> Doubles:
        """How far the true cover may lie from the curve at each of its times."""
        along = np.arange(_POINTS_IN_A_GAP) / _POINTS_IN_A_GAP
        slack = np.append(np.outer(self._slack, 4 * along * (1 - along)), 0)
        return np.asarray(np.hypot(np.interp(self._times, self.days, self.margin), slack))


def _first_rise(times: Doubles, values: Doubles) -> float:
    """Return when the values first reach 0, or NaN if they start there or never reach it."""
    after = int((values >= 0).argmax())
    if not after:
        return np.nan
    around = slice(after - 1, after + 1)
    return float(np.interp(0, values[around], times[around]))


def _bracketed(day: float, earliest: float, latest: float) -> TraitEstimate:
    """Return a day with its interval, or nothing if that reaches beyond the flights."""
    return (
        TraitEstimate(day, earliest, latest)
        if np.isfinite(earliest + day + latest)
        else TraitEstimate()
    )


def cover_traits(
    days: Doubles, covers: Doubles, span: tuple[float, float], level: float
) -> dict[str, TraitEstimate]:
    """Return a plot's traits by name, from its covers and their intervals' ends, `(3, flights)`.

    The area is over the days of `span`. The values come from all covers. The intervals rest on the
    flights that have one, and reach to the value. If all have one, a trait that they do not
    surely bracket has no value either.
    """
    has_interval = np.isfinite(covers).all(0)
    _, low, high = covers[:, has_interval]
    sure = _read(GrowthCurve.of(days[has_interval], low, high, level), span)
    traits = {}
    for name, found in _read(GrowthCurve.of(days, covers[0], covers[0], level), span).items():
        ends = np.minimum(sure[name].low, found.value), np.maximum(sure[name].high, found.value)
        is_open = has_interval.all() and np.isnan(sure[name].value)
        traits[name] = TraitEstimate() if is_open else TraitEstimate(found.value, *ends)
    return traits


def _read(curve: GrowthCurve | None, span: tuple[float, float]) -> dict[str, TraitEstimate]:
    readers: dict[str, Callable[[GrowthCurve], TraitEstimate]] = {
        "cover_max": GrowthCurve.greatest_cover,
        "cover_max_day": GrowthCurve.day_of_greatest_cover,
        "cover50_day": GrowthCurve.day_of_half_cover,
        "decline_day": GrowthCurve.day_of_decline,
        "growth_rate_max": GrowthCurve.greatest_rate,
        "cover_auc": lambda own: own.area(*span),
    }
    return {name: read(curve) if curve else TraitEstimate() for name, read in readers.items()}
