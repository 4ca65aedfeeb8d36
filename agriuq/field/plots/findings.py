"""The sentences that sum up a plot table, which are printed and stand at the head of its page."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from agriuq.calibration.guarantee import FLAGS, WIDENED, ConformalGuarantee, count_flags, explain
from agriuq.errors import printable
from agriuq.field.plots.flights import Season
from agriuq.field.plots.measuring import NO_ROWS, FlightResult, PlotOptions

SIDE_FLAGS = {NO_ROWS, "no_ground", "no_surface"}
"""The flags that empty a spacing or a height, and put no cover or count in doubt."""
_NOTABLE_SHIFT = 0.01
"""The metres from which a flight's shift is worth a sentence."""


def plot_flags(result: FlightResult) -> list[list[str]]:
    """Return the flags of each plot in a flight."""
    return [text.split() for text in result.columns["flags"].tolist()]


def table_alert(season: Season, results: Sequence[FlightResult]) -> str | None:
    """Return the sentence that must come before all others, if a flight is mostly in doubt."""
    plots = len(results[0].plots.shapes)
    doubts = {result: [_doubts(own) for own in plot_flags(result)] for result in results}
    flagged = {result: sum(map(bool, own)) for result, own in doubts.items()}
    doubted = [result for result in results if 2 * flagged[result] > plots]
    if not doubted:
        return None
    counts = count_flags(own for result in doubted for own in doubts[result])
    flag = max(counts, key=counts.__getitem__)
    where = f"({flagged[doubted[0]]} of {plots}), so do not take these figures"
    if season.is_folder:
        flights = [f"{season.title_of(r.orthomosaic)} ({flagged[r]} of {plots})" for r in doubted]
        where = f"in {_name_flights(flights)}, so do not take those figures"
    return (
        f"Most plots are flagged {where} as they stand. The commonest flag is "
        f"“{FLAGS[flag].title}” ({flag}), for a plot {FLAGS[flag].meaning}."
    )


def _doubts(flags: Sequence[str]) -> list[str]:
    """Return the flags that put a plot's cover or count in doubt. A widened interval holds."""
    unallowed = flags[flags.index(WIDENED) + 1 :] if WIDENED in flags else flags
    return [flag for flag in unallowed if flag not in SIDE_FLAGS]


def table_findings(
    season: Season,
    results: Sequence[FlightResult],
    guarantee: ConformalGuarantee | None,
    options: PlotOptions,
) -> list[str]:
    """Return what the intervals promise, the flags of the plots, and the totals."""
    flags = [plot_flags(result) for result in results]
    flagged = []
    for flag in count_flags(own for flight in flags for own in flight):
        plots, flights = _tally(season, [[flag in own for own in flight] for flight in flags])
        flagged.append(f"{FLAGS[flag].title} ({flag}): {plots}{flights}, {FLAGS[flag].meaning}.")
    promises = _interval_findings(season, results, guarantee, options.level)
    fields = [
        result.whole_field.finding(
            f"The whole field of {season.title_of(result.orthomosaic)}"
            if season.is_folder
            else "The whole field",
            options.level,
        )
        for result in results
        if result.whole_field and (result.whole_field.windows or not season.is_folder)
    ]
    counted = [] if season.is_folder else results[0].stands
    stands = [_stand_finding(results[0], name) for name in counted]
    return [*promises, *_shift_findings(season), *flagged, *stands, *fields]


def _interval_findings(
    season: Season,
    results: Sequence[FlightResult],
    guarantee: ConformalGuarantee | None,
    level: float,
) -> list[str]:
    """Return what the intervals promise, and which plots have none and why."""
    extent = f"{len(results[0].plots.shapes)} plots"
    if season.is_folder:
        extent += f" in {len(results)} flights"
    covers = [result.verdicts for result in results]
    counts = {name: [r.count_verdicts[name] for r in results] for name in results[0].stands}
    has_intervals = {
        "cover": any(verdict.ends is not None for verdict in chain(*covers)),
        "count": any(v.low is not None for own in counts.values() for v in chain(*own)),
    }
    promised = " or ".join(quantity for quantity, has in has_intervals.items() if has)
    findings = [f"{extent}, without intervals."]
    if guarantee and promised:
        findings = [
            f"{extent}. On average, {100 * level:g}% of a class's intervals hold the true "
            f"{promised}. {guarantee.condition}"
        ]
    explained = {}
    if guarantee and guarantee.errors.has_cover_intervals(level):
        refused = [[v.flags if v.ends is None else [] for v in flight] for flight in covers]
        explained = count_flags(chain(*refused))
        if explained:
            plots, flights = _tally(season, refused)
            findings.append(
                f"The intervals of {plots} are empty{flights}, since they might not hold. "
                f"{explain(explained)}"
            )
    for name, own in counts.items():
        refused = [[v.flags if v.low is None else [] for v in flight] for flight in own]
        causes = [f for f in count_flags(chain(*refused)) if FLAGS[f].advice and f not in explained]
        if causes:
            plots, flights = _tally(season, refused)
            findings.append(
                f"The count of {name} has no interval for {plots}{flights}. {explain(causes)}"
            )
    return findings


def _tally(season: Season, marks: Sequence[Sequence[object]]) -> tuple[str, str]:
    """Return how many plots are marked in any flight and, for a season, in which flights.

    `marks` holds a truth value for each plot of each flight. A plot counts once.
    """
    is_marked = np.array([[bool(mark) for mark in flight] for flight in marks])
    plots = f"{is_marked.any(0).sum()} of {is_marked.shape[1]} plots"
    if not season.is_folder:
        return plots, ""
    counts = zip(map(season.title_of, season.flights), is_marked.sum(1).tolist(), strict=True)
    marked = {title: count for title, count in counts if count}
    flights = [f"{title} ({n})" if len(marked) > 1 else title for title, n in marked.items()]
    return plots, f" in {_name_flights(flights)}"


def _name_flights(titles: Sequence[str]) -> str:
    """Return some of a season's flights in words."""
    if len(titles) == 1:
        return f"the flight {titles[0]}"
    return f"the flights {', '.join(titles[:-1])} and {titles[-1]}"


def _shift_findings(season: Season) -> list[str]:
    """Return a sentence on the flight that lies farthest from the reference, if any lies off."""
    distances = {
        flight: math.hypot(*flight.alignment.shift)
        for flight in season.flights
        if flight.alignment and flight.alignment.shift
    }
    if max(distances.values(), default=0) < _NOTABLE_SHIFT:
        return []
    farthest = max(distances, key=distances.__getitem__)
    return [
        f"The plots were moved with each flight's shift against {printable(season.reference.name)}"
        f", by up to {100 * distances[farthest]:.0f} cm, in the flight {season.title_of(farthest)}."
    ]


def _stand_finding(result: FlightResult, name: str) -> str:
    """Return a sentence on one class's plants in all plots together."""
    text = f"Counted as {name} in the plots: {result.stands[name].counts.sum():,}."
    spacing = result.spacings.get(name)
    if spacing and spacing.has_rows.any():
        text += (
            f" Plots with rows: {spacing.has_rows.sum():,}. Gaps in those: {len(spacing.lines):,}. "
            f"Plants missing from the gaps: {spacing.missing.sum():,}. "
            f"Doubles: {spacing.doubles.sum():,}."
        )
    return text
