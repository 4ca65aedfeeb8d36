"""Measuring the plots in one flight: the computed columns of the table, and the counted plants."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.guarantee import MappedArea, Verdict
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.band_means import open_values
from agriuq.field.plots.canopy_cover import WholeField, ZonalSums, zonal_sums
from agriuq.field.plots.outlines import Plots
from agriuq.field.plots.stand_counts import CountRule, StandCount
from agriuq.field.viewer.scene import BaseMap
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.mapping.mapper import MapSummary
from agriuq.shell import command_line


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


@dataclass(frozen=True, eq=False)
class FlightResult:
    """All that was measured in one flight."""

    orthomosaic: Orthomosaic
    plots: Plots
    columns: Columns
    """The computed columns, with a row for each plot."""
    verdicts: Sequence[Verdict]
    stands: dict[str, StandCount]
    """The counted plants, by the name of their class."""
    means: dict[str, tuple[str, str]]
    """The class and the name of the value, for each column that is a mean."""
    whole_field: WholeField
    base_map: BaseMap


class FlightSurvey:
    """The measurement of one flight. Making it checks the options, before anything is predicted."""

    def __init__(self, orthomosaic: Orthomosaic, plots: Plots, options: PlotOptions) -> None:
        self.orthomosaic, self.plots, self.options = orthomosaic, plots, options
        level, errors = options.level, orthomosaic.mapper.errors
        self.guarantee = orthomosaic.guarantee() if errors else None
        if errors:
            errors.conformal.quantiles(level)  # Reject an unreachable level before predicting.
        else:
            orthomosaic.note(
                "The intervals are empty, because the run has no errors on labelled images to make "
                "them from. For those, run: "
                + command_line("agriuq", "calibrate", orthomosaic.predictor.run.path)
            )
        fitted = errors.counts if errors else {}
        self.rules = [
            CountRule(label, name, fitted.get(label), self.guarantee, level)
            for label, name in orthomosaic.find_classes("--count", options.counted).items()
        ]
        orthomosaic.note(*(rule.why_no_interval for rule in self.rules if rule.why_no_interval))
        with open_values(orthomosaic, options.rasters, options.indices, options.band_names):
            pass  # Opening them rejects a wrong raster or index.

    def measure(self, flights: int) -> FlightResult:
        """Predict if necessary, and measure. The page is shared among that many `flights`."""
        orthomosaic, plots, options = self.orthomosaic, self.plots, self.options
        classes = orthomosaic.predictor.class_names
        with (
            orthomosaic.maps() as (maps, summary),
            open_values(
                orthomosaic, options.rasters, options.indices, options.band_names
            ) as values,
        ):
            sums = zonal_sums(maps, plots.outlines, len(classes), values)
            verdicts = self._judge(sums, summary)
            stands = {
                rule.name: rule.count(maps, plots.outlines, sums.cover) for rule in self.rules
            }
            whole_field = WholeField.measure(orthomosaic, maps, summary, options.level)
            base_map = BaseMap.of(orthomosaic, maps, summary, flights)
        valid = sums.valid_fraction(plots.outlines)
        numbers = {"valid_fraction": valid, "area_m2": plots.areas}
        numbers |= _covers(classes, sums, verdicts)
        columns = {name: np.ma.masked_invalid(own) for name, own in numbers.items()}
        for rule in self.rules:
            columns |= _count_columns(rule, stands[rule.name], sums, verdicts, plots.areas * valid)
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
        for own, verdict in zip(flags, verdicts, strict=True):
            own += verdict.flags
        for plot in np.flatnonzero(np.any([s.merged & sums.has_data for s in stands.values()], 0)):
            flags[plot].append("merged")
        columns["flags"] = as_column([" ".join(own) for own in flags], object)
        return FlightResult(
            orthomosaic, plots, columns, verdicts, stands, means, whole_field, base_map
        )

    def _judge(self, sums: ZonalSums, summary: MapSummary) -> list[Verdict]:
        """Return each plot's cover intervals, or the reasons why it has none.

        A run without a calibration knows only what is novel. Where most of a flight is not covered,
        the plots that seem to be have slipped through, and so lose their intervals too.
        """
        if not self.guarantee:
            fit = self.orthomosaic.predictor.novelty_fit
            is_novel = sums.novel_fraction > (fit.warning_fraction if fit else np.inf)
            return [Verdict(["novel"] if novel else []) for novel in is_novel]
        changes = self.orthomosaic.changes(self.guarantee, summary)
        verdicts = [Verdict([]) for _ in self.plots.outlines]
        for plot in np.flatnonzero(sums.has_data):
            area = MappedArea(
                pixels=sums.valid[plot],
                evidence=sums.evidence[plot],
                cover=sums.cover[plot],
                novel_fraction=sums.novel_fraction[plot],
                change=changes.within(self.plots.outlines[plot]),
            )
            verdicts[plot] = self.guarantee.judge(area, self.options.level)
        is_kept = np.array([verdict.ends is not None for verdict in verdicts])
        is_judged = sums.has_data & ["size" not in verdict.flags for verdict in verdicts]
        if 2 * is_kept.sum() < is_judged.sum():
            for plot in np.flatnonzero(is_kept):
                verdicts[plot] = Verdict(["flight"])
        return verdicts


def _covers(
    names: Sequence[str], sums: ZonalSums, verdicts: Sequence[Verdict]
) -> dict[str, Doubles]:
    """Return each class's cover and the ends of its interval, by the names of their columns."""
    ends = np.full((2, *sums.counts.shape), np.nan)
    for plot, verdict in enumerate(verdicts):
        if verdict.ends is not None:
            ends[:, plot] = verdict.ends
    numbers = {}
    for label, name in enumerate(names):
        for suffix, values in zip(("", "_low", "_high"), (sums.cover, *ends), strict=True):
            numbers[f"{name}_cover{suffix}"] = values[:, label]
    return numbers


def _count_columns(
    rule: CountRule, stand: StandCount, sums: ZonalSums, verdicts: Sequence[Verdict], area: Doubles
) -> Columns:
    """Return a class's count with its interval, and the plants for each m² of `area`."""
    counts = np.where(sums.has_data, stand.counts, np.nan)
    widening = [np.nan if v.widening is None else v.widening[rule.label] for v in verdicts]
    margins = np.rint(rule.margins(stand.counts, sums.valid) * widening)
    margins[stand.merged] = np.nan
    whole = {
        "count": counts,
        "count_low": (counts - margins).clip(0),
        "count_high": counts + margins,
    }
    columns = {
        f"{rule.name}_{key}": as_column(np.nan_to_num(own), np.int64, np.isnan(own))
        for key, own in whole.items()
    }
    with np.errstate(all="ignore"):
        return columns | {f"{rule.name}_per_m2": np.ma.masked_invalid(counts / area)}
