"""The sentences that sum up a plot table, which are printed and stand at the head of its page."""

import math
from collections.abc import Sequence

from agriuq.calibration.guarantee import FLAGS, WIDENED, ConformalGuarantee, count_flags, explain
from agriuq.errors import printable
from agriuq.field.plots.flights import Season
from agriuq.field.plots.measuring import NO_ROWS, FlightResult, PlotOptions

SIDE_FLAGS = {NO_ROWS, "no_ground", "no_surface"}
"""The flags that empty a spacing or a height, and put no cover or count in doubt."""
_NOTABLE_SHIFT = 0.01
"""The metres from which a flight's shift is worth a sentence."""


def table_alert(flags: Sequence[Sequence[str]]) -> str | None:
    """Return the sentence that must come before all others, if most rows are in doubt."""
    # A widened interval holds, so only what is flagged after `widened` is a doubt.
    doubts = [own[own.index(WIDENED) + 1 :] if WIDENED in own else own for own in flags]
    doubts = [[flag for flag in own if flag not in SIDE_FLAGS] for own in doubts]
    flagged = sum(map(bool, doubts))
    if 2 * flagged <= len(flags):
        return None
    counts = count_flags(doubts)
    flag = max(counts, key=counts.__getitem__)
    return (
        f"Most plots are flagged ({flagged} of {len(flags)}), so do not take these figures as they "
        f"stand. The commonest flag is {flag}: {FLAGS[flag].meaning}."
    )


def table_findings(
    season: Season,
    results: Sequence[FlightResult],
    flags: Sequence[Sequence[str]],
    guarantee: ConformalGuarantee | None,
    options: PlotOptions,
) -> list[str]:
    """Return what the intervals promise, the flags of the rows, and the totals."""
    flagged = [
        f"{n} flagged {flag}: {FLAGS[flag].meaning}." for flag, n in count_flags(flags).items()
    ]
    extent = f"{len(results[0].plots.shapes)} plots"
    if season.is_folder:
        extent += f" in {len(results)} flights"
    verdicts = [verdict for result in results for verdict in result.verdicts]
    counts = {
        name: [verdict for result in results for verdict in result.count_verdicts[name]]
        for name in results[0].stands
    }
    has_intervals = {
        "cover": any(verdict.ends is not None for verdict in verdicts),
        "count": any(verdict.low is not None for own in counts.values() for verdict in own),
    }
    promised = " or ".join(quantity for quantity, has in has_intervals.items() if has)
    promises = [f"{extent}, without intervals."]
    if guarantee and promised:
        promises = [
            f"{extent}. On average, {100 * options.level:g}% of a class's intervals hold the true "
            f"{promised}. {guarantee.condition}"
        ]
    refused = [verdict.flags for verdict in verdicts if verdict.ends is None and verdict.flags]
    explained = {}
    if guarantee and guarantee.errors.has_cover_intervals(options.level) and refused:
        explained = count_flags(refused)
        promises.append(
            f"The intervals of {len(refused)} of {len(verdicts)} rows are empty, since they might "
            f"not hold. {explain(explained)}"
        )
    for name, own in counts.items():
        refused = [verdict.flags for verdict in own if verdict.low is None and verdict.flags]
        causes = [f for f in count_flags(refused) if FLAGS[f].advice and f not in explained]
        if causes:
            promises.append(
                f"The count of {name} has no interval in {len(refused)} of {len(own)} rows. "
                f"{explain(causes)}"
            )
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
    stands = [] if season.is_folder else [_stand_finding(results[0], name) for name in counts]
    return [*promises, *_shift_findings(season), *flagged, *stands, *fields]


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
