"""Traits against the continuous curves that they were sampled from."""

import numpy as np
import pytest
from benchmarks.growth_traits import SEASONS, simulate
from scipy.special import expit

from agriuq.field.plots.traits.growth_curve import cover_traits
from agriuq.field.plots.traits.table import choose_stand_flights

WEEKS = np.arange(14.0, 134, 7)
WIDEST = {
    "cover_max": 0.12,
    "cover_max_day": 35,
    "cover50_day": 4,
    "decline_day": 7,
    "growth_rate_max": 0.025,
    "cover_auc": 8.5,
}
"""The median widths that are of use, where the flights' own intervals are 0.066 wide."""


@pytest.mark.parametrize(
    "season", ["logistic, weekly", "with senescence", "irregular dates", "correlation 1"]
)
def test_each_traits_interval_holds_and_is_narrow(season):
    for name, trait in simulate(SEASONS[season], 300, seed=1).items():
        true, _, low, high = trait[:, np.isfinite(trait[1])]
        if name in ("cover_max_day", "decline_day") and not SEASONS[season].senescence:
            assert len(true) == 0, name
        else:
            assert len(true) >= 0.9 * 300, name
            assert np.mean((low <= true) & (true <= high)) >= 0.87, name
            assert np.median(high - low) <= WIDEST[name], name


def grown(days):
    return 0.9 * expit(0.15 * (days - 45)) * expit(0.2 * (110 - days))


def measured(days, margin=0.01):
    return grown(days) + np.array([[0], [-margin], [margin]])


def written(days, covers, end="value"):
    traits = cover_traits(days, covers, (14, 133), 0.9)
    return {name for name, trait in traits.items() if np.isfinite(getattr(trait, end))}


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (14, 133, set(WIDEST)),
        (14, 14, set()),
        (14, 42, set()),
        (14, 49, {"cover50_day"}),
        (14, 63, {"cover50_day", "growth_rate_max"}),
        (14, 91, {"cover50_day", "growth_rate_max", "cover_max"}),
        (49, 133, {"cover_max", "cover_max_day", "decline_day"}),
        (77, 133, {"cover_max", "decline_day"}),
        (105, 133, set()),
    ],
)
@pytest.mark.parametrize("margin", [0.01, np.nan])
def test_what_the_dates_do_not_bracket_is_empty(first, last, expected, margin):
    days = WEEKS[(first <= WEEKS) & (last >= WEEKS)]
    assert written(days, measured(days, margin)) == expected


def test_a_rise_within_one_gap_has_no_rate_and_a_vague_date():
    days = np.array([7.0, 14, 84, 91])
    traits = cover_traits(days, measured(days), (7, 91), 0.9)
    assert np.isnan(traits["growth_rate_max"].value)
    assert traits["cover50_day"].low < 40 and traits["cover50_day"].high > 60


def test_a_class_that_is_absent_has_no_dates_and_no_rate():
    covers = np.zeros((3, len(WEEKS))) + np.array([[0], [0], [0.01]])
    assert written(WEEKS, covers) == {"cover_max", "cover_auc"}


def test_two_flights_of_one_day_are_averaged():
    days = np.insert(WEEKS, 4, WEEKS[4])
    covers = measured(days)
    covers[:, 4:6] += [0.1, -0.1]
    once = cover_traits(WEEKS, measured(WEEKS), (14, 133), 0.9)
    for name, trait in cover_traits(days, covers, (14, 133), 0.9).items():
        assert vars(trait) == pytest.approx(vars(once[name]))


def test_a_cover_without_an_interval_does_not_mislead_the_intervals():
    covers = measured(WEEKS)
    covers[:, 2] = 0.6, np.nan, np.nan
    half = cover_traits(WEEKS, covers, (14, 133), 0.9)["cover50_day"]
    assert half.low <= half.value < 28 and half.high > 45 + np.log(1.25) / 0.15
    covers[1:, 8:] = np.nan
    assert written(WEEKS, covers, "low") == {"cover50_day", "growth_rate_max"}


def stand_flights(counts, merged_from=9, intervals=()):
    counts = np.array(counts, float).T
    ends = np.where(np.isin(np.arange(len(counts)), intervals)[:, None], counts, np.nan)
    is_merged = np.arange(len(counts))[:, None] >= np.broadcast_to(merged_from, counts.shape[1])
    flights, early = choose_stand_flights(
        WEEKS[: len(counts)], np.array([counts, ends, ends]), is_merged
    )
    return flights.tolist(), bool(early[flights[0]])


def test_the_stand_is_counted_after_emergence_and_before_the_plants_merge():
    counts = [[0, 12, 20, 21, 30], [0, 15, 40, 39, 11], [0, 9, np.nan, 30, 30]]
    assert stand_flights(counts, 4) == ([2, 2, 3], False)
    assert stand_flights(counts, [3, 4, 3], [2]) == ([2, 2, -1], True)
    assert stand_flights(counts, 4, [1, 3]) == ([3, 3, 3], False)
    assert stand_flights([[0, 12, 20]]) == ([2], True)
    assert stand_flights([[0, 0, 20]], 2) == ([0], True)
    assert stand_flights([[20, 20]], 0)[0] == [-1]
