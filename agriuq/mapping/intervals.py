"""The intervals of a whole input's cover and counts, as its summary states them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from agriuq.calibration.count_guarantee import CountGuarantee, FoundCount
from agriuq.calibration.guarantee import BORROWED, ConformalGuarantee, MappedArea, explain
from agriuq.calibration.stored import StoredErrors
from agriuq.geo.source import ImageSource
from agriuq.inference.predictor import Predictor
from agriuq.mapping.points import PlantTotals

USUAL_LEVEL = 0.9
"""How often an interval holds the truth, unless the user asks for another level."""


@dataclass(frozen=True)
class InputIntervals:
    """The fields of a `MapSummary` that a calibration gives, which are described there."""

    level: float | None = None
    cover_low: dict[str, float] | None = None
    cover_high: dict[str, float] | None = None
    count_low: dict[str, int | None] | None = None
    count_high: dict[str, int | None] | None = None
    flags: Sequence[str] = ()
    condition: str | None = None


def stated_level(
    predictor: Predictor, errors: StoredErrors | None, valid_pixels: int, level: float
) -> float | None:
    """Return the level of an input's intervals, or None if it can have none."""
    if not (errors and valid_pixels):
        return None
    return level if errors.has_cover_intervals(level) or predictor.run.manifest.centres else None


def input_intervals(
    predictor: Predictor,
    errors: StoredErrors | None,
    source: ImageSource,
    area: MappedArea,
    plants: Mapping[int, PlantTotals],
    level: float,
) -> InputIntervals:
    """Return the intervals of an area and of its `plants`, by class index.

    The area's `change` is measured here, on the whole source.
    """
    if not (errors and stated_level(predictor, errors, int(area.pixels), level)):
        return InputIntervals()
    names = predictor.class_names
    guarantee = ConformalGuarantee.of(errors, predictor, source.ground_resolution)
    area = replace(area, change=guarantee.changes(predictor, source).within())

    cover = guarantee.judge(area, level)
    cover_low = cover_high = None
    if cover.ends is not None:
        cover_low, cover_high = (dict(zip(names, end, strict=True)) for end in cover.ends.tolist())
    rules = [CountGuarantee(label, names[label], True, guarantee, level) for label in plants]
    counts = {
        rule.name: rule.judge([FoundCount(area, own.count, own.variance)])[0]
        for rule, own in zip(rules, plants.values(), strict=True)
    }
    has_counts = any(verdict.low is not None for verdict in counts.values())

    empty = {"the cover": cover.flags} if cover.flags and not cover_low else {}
    for name, verdict in counts.items():
        if verdict.flags and verdict.low is None:
            empty[f"the count of {name}"] = verdict.flags
    sentences = [guarantee.condition] if cover_low or has_counts else []
    if sentences and errors.borrows_any(level):
        sentences.append(BORROWED)
    if empty:
        subjects = f" for {' or '.join(empty)}" if sentences else ""
        causes = explain(flag for flags in empty.values() for flag in flags)
        sentences.append(f"There is no interval{subjects}. {causes}")
    sentences += filter(None, (rule.why_no_interval for rule in rules))
    flags = [*cover.flags, *(flag for verdict in counts.values() for flag in verdict.flags)]
    return InputIntervals(
        level=level,
        cover_low=cover_low,
        cover_high=cover_high,
        count_low={name: verdict.low for name, verdict in counts.items()} if has_counts else None,
        count_high={name: verdict.high for name, verdict in counts.items()} if has_counts else None,
        flags=list(dict.fromkeys(flags)),
        condition=" ".join(sentences),
    )
