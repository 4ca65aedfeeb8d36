"""Measuring the plots in one flight: the computed columns of the table, and the counted plants."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from agriuq.calibration.conformal import Doubles, centre_and_scale
from agriuq.calibration.count_guarantee import CountGuarantee, CountVerdict, FoundCount
from agriuq.calibration.guarantee import BORROWED, WIDENED, MappedArea, Verdict
from agriuq.calibration.tolerance import ChangeCost
from agriuq.counting.splitting import Splitting
from agriuq.errors import UserError
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.band_means import PixelValues, open_values
from agriuq.field.plots.canopy_cover import WholeField, ZonalSums, zonal_sums
from agriuq.field.plots.flights import Season
from agriuq.field.plots.gaps import PlantSpacing
from agriuq.field.plots.height.canopy import CanopyHeights
from agriuq.field.plots.height.elevation_models import HeightModels, open_height_models
from agriuq.field.plots.outlines import Plots
from agriuq.field.plots.placement import placement_flags
from agriuq.field.plots.stand_counts import StandCount, find_centres, find_plants, guess_radius
from agriuq.field.plots.standard_errors import SE_LEVEL, count_se, cover_se
from agriuq.field.viewer.scene import BaseMap
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.mapping.mapper import MapSummary
from agriuq.run.data import was_shown_plants
from agriuq.shell import command_line

NO_ROWS = "no_rows"
"""The flag of a plot in which `--spacing` has found no rows of any counted class."""


@dataclass(frozen=True)
class PlotOptions:
    """What the user has asked `plots` for."""

    level: float
    """How often an interval should hold the true value."""
    counted: Sequence[str] = ()
    rasters: Sequence[Path] = ()
    indices: Sequence[str] = ()
    band_names: Sequence[str] | None = None
    """Each band's role, in the orthomosaic's order."""
    spacing: bool = False
    """Whether the gaps and doubles in the counted plants' rows are measured."""
    height: Path | None = None
    """The digital surface model (DSM), or a folder with one for each flight."""
    ground: Path | None = None
    """The digital terrain model (DTM), if the ground is not to be taken from the visible soil."""


@dataclass(frozen=True, eq=False)
class FlightResult:
    """All that was measured in one flight."""

    orthomosaic: Orthomosaic
    plots: Plots
    columns: Columns
    """The computed columns, with a row for each plot."""
    verdicts: Sequence[Verdict]
    """The verdict on each plot's cover."""
    stands: dict[str, StandCount]
    """The counted plants, by the name of their class, as the next two are."""
    count_verdicts: dict[str, list[CountVerdict]]
    spacings: dict[str, PlantSpacing]
    means: dict[str, tuple[str, str]]
    """The class and the name of the value, for each column that is a mean."""
    heights: Sequence[str]
    """The classes that have columns of height and volume."""
    whole_field: WholeField | None
    """None if the run knows no cover."""
    base_map: BaseMap


class FlightSurvey:
    """The measurement of one flight. Making it checks the options, before anything is predicted."""

    def __init__(
        self,
        orthomosaic: Orthomosaic,
        plots: Plots,
        options: PlotOptions,
        season: Season,
    ) -> None:
        self.orthomosaic, self.plots, self.options = orthomosaic, plots, options
        self.season = season
        run, level, errors = orthomosaic.predictor.run, options.level, orthomosaic.mapper.errors
        self.has_cover = run.manifest.has_cover
        if options.rasters or options.indices:
            orthomosaic.require_cover("--mean" if options.rasters else "--index")
        counted = _counted_classes(orthomosaic, options)
        self.guarantee = orthomosaic.guarantee() if errors else None
        if errors:
            errors.require_level(level)  # Reject an unreachable level before predicting.
            if errors.borrows_any(level):
                orthomosaic.note(BORROWED)
        else:
            orthomosaic.note(
                "The intervals are empty, because the run has no errors on labelled images to make "
                f"them from. For those, run: {command_line('agriuq', 'calibrate', run.path)}"
            )
        if errors and self.has_cover and not errors.has_cover_intervals(level):
            orthomosaic.note(
                "The cover has no intervals, because too few of the calibration's images have "
                "their plants outlined. Outline them in more, and calibrate again."
            )
        centres = {each.label for each in run.manifest.centres}
        was_shown = bool(counted) and was_shown_plants(run)
        self.rules = [
            CountGuarantee(label, name, label in centres, self.guarantee, level, was_shown)
            for label, name in counted.items()
        ]
        orthomosaic.note(*(rule.why_no_interval for rule in self.rules if rule.why_no_interval))
        with self._open_values(), self._open_height_models():
            pass  # Opening them rejects a wrong raster or index.

    def _open_values(self) -> AbstractContextManager[list[PixelValues]]:
        options = self.options
        return open_values(
            self.orthomosaic, self.season, options.rasters, options.indices, options.band_names
        )

    def _open_height_models(self) -> AbstractContextManager[HeightModels | None]:
        options = self.options
        return open_height_models(self.orthomosaic, self.season, options.height, options.ground)

    def measure(self, flights: int) -> FlightResult:
        """Predict if necessary, and measure. The page is shared among that many `flights`."""
        orthomosaic, plots, options = self.orthomosaic, self.plots, self.options
        classes = orthomosaic.predictor.class_names
        with (
            orthomosaic.maps() as (maps, summary),
            self._open_values() as values,
            self._open_height_models() as models,
        ):
            sums = zonal_sums(maps, plots.outlines, len(classes), values)
            areas = self._mapped_areas(sums, summary)
            stands = {rule.name: self._count(rule, maps, summary, sums) for rule in self.rules}
            spacings = {
                name: PlantSpacing.measure(stand, plots.outlines, maps, orthomosaic.grid)
                for name, stand in stands.items()
                if options.spacing
            }
            heights = None
            if models:
                heights = CanopyHeights.measure(models, maps, plots.outlines, sums)
                orthomosaic.note(*heights.notes)
            misplaced = placement_flags(orthomosaic, plots, maps)
            whole_field = None
            if self.has_cover:
                whole_field = WholeField.measure(orthomosaic, maps, summary, options.level)
            base_map = BaseMap.of(orthomosaic, maps, summary, flights)
        counts = {rule.name: _judge_counts(rule, stands[rule.name], areas) for rule in self.rules}
        verdicts = self._judge_covers(sums, areas, list(counts.values()))

        valid = sums.valid_fraction(plots.outlines)
        numbers = {"valid_fraction": valid, "area_m2": plots.areas}
        if self.has_cover:
            numbers |= _covers(classes, sums, verdicts, self._cover_errors(sums, areas, verdicts))
        columns = {name: np.ma.masked_invalid(own) for name, own in numbers.items()}
        for rule in self.rules:
            name, stand = rule.name, stands[rule.name]
            errors = _count_errors(rule, stand, areas, counts[name])
            columns |= _count_columns(name, stand, counts[name], errors, sums, plots.areas * valid)
            if options.spacing:
                columns |= spacings[name].columns(name, orthomosaic.grid is not None)
        if heights:
            columns |= heights.columns(classes)
        means = {}
        for place, value in enumerate(name for each in values for name in each.names):
            for label, name in enumerate(classes):
                means[f"{name}_{value}_mean"] = name, value
                columns[f"{name}_{value}_mean"] = np.ma.masked_invalid(sums.means[:, place, label])
        fit = orthomosaic.predictor.novelty_fit
        novel = sums.novel_fraction if fit else np.full_like(sums.novel_fraction, np.nan)
        columns["novel_fraction"] = np.ma.masked_invalid(novel)

        flags = sums.data_flags(plots.outlines, maps.whole)
        for repaired in plots.repaired:
            flags[repaired].append("repaired")
        for plot in areas:
            flags[plot] += _joined(
                [verdicts[plot].flags, *(c[plot].flags for c in counts.values()), misplaced]
            )
            if spacings and not any(spacing.has_rows[plot] for spacing in spacings.values()):
                flags[plot].append(NO_ROWS)
            if heights:
                flags[plot] += heights.flags(plot)
        columns["flags"] = as_column([" ".join(own) for own in flags], object)
        return FlightResult(
            orthomosaic=orthomosaic,
            plots=plots,
            columns=columns,
            verdicts=verdicts,
            stands=stands,
            count_verdicts=counts,
            spacings=spacings,
            means=means,
            heights=classes[1:] if heights else [],
            whole_field=whole_field,
            base_map=base_map,
        )

    def _count(
        self, rule: CountGuarantee, maps: MapReader, summary: MapSummary, sums: ZonalSums
    ) -> StandCount:
        """Count a class's plants. A watershed that was not fitted guesses their size."""
        outlines = self.plots.outlines
        if rule.has_centres:
            finders = self.orthomosaic.predictor.finders(summary.scale)
            finder, index = finders[rule.label], list(finders).index(rule.label)
            candidates = find_centres(maps, index, finder, outlines)
            return StandCount.of_centres(candidates, finder.threshold, outlines)
        splitting = rule.splitting or Splitting(guess_radius(maps, rule.label))
        plants = find_plants(maps, rule.label, splitting, outlines)
        return StandCount.of(plants, outlines, sums.cover[:, rule.label])

    def _mapped_areas(self, sums: ZonalSums, summary: MapSummary) -> dict[int, MappedArea]:
        """Return what is known of each plot that has data, by its index."""
        changes = self.orthomosaic.changes(self.guarantee, summary) if self.guarantee else None
        no_change = ChangeCost.none(sums.counts.shape[1])
        return {
            plot: MappedArea(
                pixels=sums.valid[plot],
                evidence=sums.evidence[plot],
                cover=sums.cover[plot],
                novel_fraction=sums.novel_fraction[plot],
                change=changes.within(self.plots.outlines[plot]) if changes else no_change,
            )
            for plot in np.flatnonzero(sums.has_data).tolist()
        }

    def _judge_covers(
        self,
        sums: ZonalSums,
        areas: Mapping[int, MappedArea],
        counts: Sequence[Sequence[CountVerdict]],
    ) -> list[Verdict]:
        """Return each plot's cover intervals, or the reasons why it has none.

        Without a calibration of cover, all that is known is what is novel, unless the interval of
        one of the `counts` has allowed for that. Where most of a flight is not covered, the plots
        that seem to be have slipped through, and so lose their intervals too.
        """
        level = self.options.level
        if not (self.guarantee and self.guarantee.errors.has_cover_intervals(level)):
            fit = self.orthomosaic.predictor.novelty_fit
            is_novel = sums.novel_fraction > (fit.warning_fraction if fit else np.inf)
            for own in counts:
                is_novel &= [verdict.low is None for verdict in own]
            return [Verdict(["novel"] if novel else []) for novel in is_novel]
        verdicts = [Verdict([]) for _ in self.plots.outlines]
        for plot, area in areas.items():
            verdicts[plot] = self.guarantee.judge(area, level)
        is_kept = np.array([verdict.ends is not None for verdict in verdicts])
        is_judged = sums.has_data & ["size" not in verdict.flags for verdict in verdicts]
        if 2 * is_kept.sum() < is_judged.sum():
            for plot in np.flatnonzero(is_kept).tolist():
                verdicts[plot] = Verdict(["flight"])
        return verdicts

    def _cover_errors(
        self, sums: ZonalSums, areas: Mapping[int, MappedArea], verdicts: Sequence[Verdict]
    ) -> Doubles:
        """Return the covers' standard errors `(plots, classes)`, with NaN where no interval is."""
        errors, guarantee, level = np.full(sums.counts.shape, np.nan), self.guarantee, SE_LEVEL
        if not guarantee:
            return errors
        if not guarantee.errors.has_cover_intervals(level):
            level = self.options.level
        for plot, area in areas.items():
            ends = verdicts[plot].ends
            if ends is not None and level != self.options.level:
                ends = guarantee.judge(area, level).ends
            if ends is not None:
                errors[plot] = cover_se(ends[0], ends[1], centre_and_scale(area.evidence)[0], level)
        return errors


def _counted_classes(orthomosaic: Orthomosaic, options: PlotOptions) -> dict[int, str]:
    """Return the classes to count, as names by index. A run without cover counts unasked."""
    run = orthomosaic.predictor.run
    asked = orthomosaic.find_classes("--count", options.counted)
    if run.manifest.has_cover:
        if options.spacing and not asked:
            raise UserError(
                "--spacing measures the rows of counted plants, and no class is counted. Add "
                f"--count with one of {', '.join(run.class_names[1:])}."
            )
        return asked
    learnt = {each.label: run.class_names[each.label] for each in run.manifest.centres}
    for label, name in asked.items():
        if label not in learnt:
            raise UserError(
                f"{run.given_path} has learnt no points of {name}, so it cannot count that. "
                f"Give --count {' or '.join(learnt.values())}, or leave it out."
            )
    return asked or learnt


def _judge_counts(
    rule: CountGuarantee, stand: StandCount, areas: Mapping[int, MappedArea]
) -> list[CountVerdict]:
    """Return the verdict on each plot's count. `areas` are those of the plots with data."""
    found = [
        FoundCount(area, int(stand.counts[plot]), stand.variances[plot], bool(stand.merged[plot]))
        for plot, area in areas.items()
    ]
    judged = dict(zip(areas, rule.judge(found), strict=True))
    return [judged.get(plot, CountVerdict([])) for plot in range(len(stand.counts))]


def _count_errors(
    rule: CountGuarantee,
    stand: StandCount,
    areas: Mapping[int, MappedArea],
    verdicts: Sequence[CountVerdict],
) -> Doubles:
    """Return the counts' standard errors, with NaN where `verdicts` have no interval."""
    usual = replace(rule, level=SE_LEVEL)
    if rule.level != SE_LEVEL and not (rule.why_no_interval or usual.why_no_interval):
        rule, verdicts = usual, _judge_counts(usual, stand, areas)
    low, high = np.array([(verdict.low, verdict.high) for verdict in verdicts], float).T
    return count_se(low, high, stand.counts.astype(float), rule.level)


def _joined(verdicts: Sequence[Sequence[str]]) -> list[str]:
    """Return the flags of a plot's verdicts once each. Only its causes precede `widened`."""
    doubts = [flag for own in verdicts if WIDENED not in own for flag in own]
    causes = [f for own in verdicts if WIDENED in own for f in own if f not in (WIDENED, *doubts)]
    if any(WIDENED in own for own in verdicts):
        causes.append(WIDENED)
    return list(dict.fromkeys([*causes, *doubts]))


def _covers(
    names: Sequence[str], sums: ZonalSums, verdicts: Sequence[Verdict], errors: Doubles
) -> dict[str, Doubles]:
    """Return each class's cover with its interval and standard error, by their columns' names."""
    ends = np.full((2, *sums.counts.shape), np.nan)
    for plot, verdict in enumerate(verdicts):
        if verdict.ends is not None:
            ends[:, plot] = verdict.ends
    numbers, kinds = {}, {"": sums.cover, "_low": ends[0], "_high": ends[1], "_se": errors}
    for label, name in enumerate(names):
        for suffix, values in kinds.items():
            numbers[f"{name}_cover{suffix}"] = values[:, label]
    return numbers


def _count_columns(
    name: str,
    stand: StandCount,
    verdicts: Sequence[CountVerdict],
    errors: Doubles,
    sums: ZonalSums,
    area: Doubles,
) -> Columns:
    """Return a class's count, its interval and standard error, and its plants per m² of `area`."""
    counts = np.where(sums.has_data, stand.counts, np.nan)
    low, high = np.array([(verdict.low, verdict.high) for verdict in verdicts], float).T
    whole = {"count": counts, "count_low": low, "count_high": high}
    columns = {
        f"{name}_{key}": as_column(np.nan_to_num(own), np.int64, np.isnan(own))
        for key, own in whole.items()
    }
    columns[f"{name}_count_se"] = np.ma.masked_invalid(errors)
    with np.errstate(all="ignore"):
        return columns | {f"{name}_per_m2": np.ma.masked_invalid(counts / area)}
