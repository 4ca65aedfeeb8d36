"""A season's traits, with a row for each plot: those of its growth curve, and its stand count."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.guarantee import count_flags
from agriuq.errors import abbreviate
from agriuq.field.plots.findings import SIDE_FLAGS
from agriuq.field.plots.flights import Season
from agriuq.field.plots.long_table import DayCount, whole_numbers
from agriuq.field.plots.measuring import FlightResult
from agriuq.field.plots.traits.growth_curve import cover_traits, normal_quantile, visits
from agriuq.geo.vector_writing import Column, Columns, as_column
from agriuq.progress import track

TRAIT_TITLES = {
    "cover_max": "greatest cover",
    "cover_max_day": "day of greatest cover",
    "cover50_day": "day of 50% cover",
    "decline_day": "day of decline",
    "growth_rate_max": "greatest gain a day",
    "cover_auc": "area under the curve, days",
    "stand_count": "stand count",
}
"""The traits in words, by what follows the class in their columns' names."""
_LEFT_OUT = {"no_geometry", "outside", "nodata", "partial"}
"""The flags of a row whose figures are not of the whole plot."""
_MISPLACED = {"unaligned", "off_rows"}
"""The flags of a row whose intervals may be of other ground, and so count as missing."""
_NOT_OF_COVER = {"unfitted", "biased", "merged", *SIDE_FLAGS}
_NO_INTERVAL, _EMERGING = "no_interval", "emerging"
_LEAST_SE = 1e-4
"""The floor that keeps a weight finite, where the intervals of an absent class have no width."""
_SPANNING_SHARE = 0.9
"""The share of the plots that must have been flown by the first day of the area, or on its last."""
_FULL_STAND = 0.9
"""The share of the season's highest counts from which a flight shows the whole stand."""


@dataclass(frozen=True, eq=False)
class SeasonTraits:
    """The traits of all plots."""

    columns: Columns
    classes: Sequence[str]
    """The names of the classes that have traits."""
    days: DayCount
    finding: str
    """Sentences on how the days are counted, and on what is missing."""

    @classmethod
    def of(
        cls, season: Season, results: Sequence[FlightResult], days: DayCount | None, level: float
    ) -> "SeasonTraits | None":
        """Return the traits from the flights that have a date, and note which have none."""
        undated = [f.path for f in season.flights if not f.flight.day]
        if undated and season.is_folder:
            season.base.note(f"The traits need dates, and so leave out {abbreviate(undated)}.")
        if not days:
            return None
        series = _PlotSeries([r for r in results if r.orthomosaic.flight.day], days, level)
        classes = results[0].orthomosaic.predictor.class_names
        grown = classes[1:] if results[0].whole_field else []
        columns: dict[str, Column] = {"flights": as_column(series.is_whole.sum(0))}
        sentences = [f"Times are in {days.unit}."]
        if grown:
            first, last = span = series.common_span()
            for name in grown:
                columns |= series.growth_columns(name, span)
            for key, day in (("auc_first_day", first), ("auc_last_day", last)):
                columns[key] = np.ma.masked_invalid(np.full(len(series.flags), day))
            if first < last:
                sentences.append(f"The area under the curve is from day {first:g} to {last:g}.")
        for name in results[0].stands:
            columns |= series.stand_columns(name)
        flags = series.joined_flags()
        columns["flags"] = as_column([" ".join(own) for own in flags], object)
        names = list(dict.fromkeys([*grown, *results[0].stands]))
        sentences += _gap_sentences(columns, names, Counter(f for own in flags for f in own))
        return cls(columns, names, days, " ".join(sentences))


class _PlotSeries:
    """The plots' figures in the dated flights, and the flags that their traits gather."""

    def __init__(self, results: Sequence[FlightResult], count: DayCount, level: float) -> None:
        self.results, self.count, self.level = results, count, level
        self.days = count.flights[np.isfinite(count.flights)]
        self.row_flags = [[set(t.split()) for t in r.columns["flags"].tolist()] for r in results]
        self.is_whole, self.is_placed = (
            np.array([[not own & flags for own in flight] for flight in self.row_flags])
            for flags in (_LEFT_OUT, _MISPLACED)
        )
        self.flags = [set().union(*rows) & _LEFT_OUT for rows in zip(*self.row_flags, strict=True)]

    def figures(self, column: str) -> Doubles:
        """Return a column and its interval's ends, NaN where not usable: `(3, flights, plots)`."""
        keys = column, f"{column}_low", f"{column}_high"
        figures = np.array(
            [
                [np.ma.filled(r.columns[key].astype(float), np.nan) for r in self.results]
                for key in keys
            ]
        )
        figures[:, ~self.is_whole] = np.nan
        figures[1:, ~self.is_placed] = np.nan
        return figures

    def common_span(self) -> tuple[float, float]:
        """Return the days between which nearly all plots were flown, so that areas compare."""
        days = (np.dot(visits(self.days[own]), self.days[own]) for own in self.is_whole.T)
        ends = np.array([(own[0], own[-1]) for own in days if own.size > 1])
        if not len(ends):
            return np.nan, np.nan
        first, last = np.quantile(ends * [1, -1], _SPANNING_SHARE, 0, method="higher") * [1, -1]
        return (first, last) if first < last else (np.nan, np.nan)

    def growth_columns(self, name: str, span: tuple[float, float]) -> Columns:
        """Return the traits of a class's cover, with the area over the days of `span`."""
        covers, rows = self.figures(f"{name}_cover"), []
        for plot in track(f"Finding the traits of {name}", range(len(self.flags))):
            used = self.is_whole[:, plot]
            rows.append(cover_traits(self.days[used], covers[:, used, plot], span, self.level))
            for flight in np.flatnonzero(used):
                self.flags[plot] |= self.row_flags[flight][plot] - _NOT_OF_COVER
            if np.isnan(covers[:, used, plot]).any():
                self.flags[plot].add(_NO_INTERVAL)
        columns: dict[str, Column] = {}
        for trait in rows[0]:
            key = f"{name}_{trait}"
            figures = np.array([(r[trait].value, r[trait].low, r[trait].high) for r in rows]).T
            standard_error = np.maximum(
                np.ptp(figures, 0) / (2 * normal_quantile(self.level)), _LEAST_SE
            )
            for end, own in zip(
                ("", "_low", "_high", "_se"), (*figures, standard_error), strict=True
            ):
                columns[key + end] = np.ma.masked_invalid(own)
            if trait.endswith("_day"):
                columns[f"{key.removesuffix('_day')}_date"] = self.count.dates(figures[0])
        return columns

    def stand_columns(self, name: str) -> Columns:
        """Return a class's stand count from the flight that suits it, with that flight's day."""
        counts = self.figures(f"{name}_count")
        is_merged = np.array([result.stands[name].merged for result in self.results])
        flights, is_emerging = choose_stand_flights(self.days, counts, is_merged)
        for plot, flight in enumerate(flights.tolist()):
            if flight < 0:
                self.flags[plot] |= {"merged"} if is_merged[:, plot].any() else set()
                continue
            self.flags[plot] |= self.row_flags[flight][plot] - SIDE_FLAGS
            if np.isnan(counts[1, flight, plot]):
                self.flags[plot].add(_NO_INTERVAL)
            if is_emerging[flight]:
                self.flags[plot].add(_EMERGING)
        chosen = flights, np.arange(len(flights))
        count, low, high = np.where(flights < 0, np.nan, counts[:, *chosen])
        errors = np.ma.stack([result.columns[f"{name}_count_se"] for result in self.results])
        days = np.where(flights < 0, np.nan, self.days[flights])
        return {
            f"{name}_stand_count": whole_numbers(count),
            f"{name}_stand_count_low": whole_numbers(low),
            f"{name}_stand_count_high": whole_numbers(high),
            f"{name}_stand_count_se": np.ma.masked_where(np.isnan(low), errors[chosen]),
            f"{name}_stand_day": whole_numbers(days),
            f"{name}_stand_date": self.count.dates(days),
        }

    def joined_flags(self) -> list[list[str]]:
        """Return each plot's flags: its rows' in their usual order, and then the traits' own."""
        return [
            [
                *count_flags([list(own)]),
                *(flag for flag in (_NO_INTERVAL, _EMERGING) if flag in own),
            ]
            for own in self.flags
        ]


def choose_stand_flights(
    days: Doubles, counts: Doubles, is_merged: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the flight of each plot's stand count or -1, and which flights may be too early.

    `counts` has the intervals' ends too, `(3, flights, plots)`. The flights are ranked for the
    whole trial, since each plot's own highest count would be too high. Those suit whose counts are
    near the season's highest, before most plants have merged. The first has the most intervals,
    or else is the earliest. A plot takes the first in which it has a count and has not merged.
    """
    found = np.ma.masked_invalid(counts[0])
    single = np.ma.masked_where(is_merged, found)
    # As a share of its own plots' highest counts, a flight over a part of the trial compares too.
    highest = single.max(0)
    is_known = np.isfinite(counts[0]) & ~np.ma.getmaskarray(highest)
    totals = np.nansum(counts[0] * is_known, 1) / np.maximum(is_known @ highest.filled(0), 1)
    stand = np.where(is_known.any(1), totals, np.nan)
    is_open = 2 * single.count(1) > found.count(1)
    suits = is_open & (stand >= _FULL_STAND * stand[is_open].max(initial=0))
    intervals = (np.isfinite(counts[1]).sum(1) / counts.shape[2]).round(1)
    flights = np.full(counts.shape[2], -1)
    for flight in sorted(np.flatnonzero(suits), key=lambda flight: -intervals[flight]):
        flights[(flights < 0) & ~np.ma.getmaskarray(single)[flight]] = flight
    # Emergence has ended if two visits suit, or the next flight finds no more plants. Counts of
    # merged plants are rough, but twice as many show that most were still to come.
    has_ended = np.append(_FULL_STAND * stand[1:] <= stand[:-1], False)
    has_ended |= len(visits(days[suits])) > 1
    return flights, ~has_ended | (2 * stand < np.nan_to_num(stand).max())


def _gap_sentences(columns: Columns, classes: Sequence[str], flags: Counter[str]) -> list[str]:
    """Return sentences on the traits that are empty, and on the traits' own flags."""
    empty = [
        f"{key} ({np.ma.getmaskarray(columns[key]).sum()})"
        for key in (f"{name}_{trait}" for name in classes for trait in TRAIT_TITLES)
        if key in columns and np.ma.is_masked(columns[key])
    ]
    sentences = (
        [f"Plots in which no flights bracket a trait: {abbreviate(empty, 7)}."] if empty else []
    )
    meanings = {
        _NO_INTERVAL: "in part from rows without an interval, or that may lie beside the plot",
        _EMERGING: "counted when more plants may still have been coming up",
    }
    return sentences + [
        f"{flags[f]} flagged {f}: {text}." for f, text in meanings.items() if flags[f]
    ]
