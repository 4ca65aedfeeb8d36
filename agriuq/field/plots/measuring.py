"""Measuring the plots in one flight: the computed columns of the table, and the counted plants."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from agriuq.calibration.conformal import Doubles
from agriuq.calibration.guarantee import Verdict
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.band_means import open_values
from agriuq.field.plots.canopy_cover import (
    ZonalSums,
    cover_columns,
    data_flags,
    flag_novel_plots,
    judge_plots,
    zonal_sums,
)
from agriuq.field.plots.outlines import Plots
from agriuq.field.plots.stand_counts import CountRule, StandCount, find_plants
from agriuq.field.plots.whole_field import WholeField
from agriuq.field.viewer.backdrop import Backdrop
from agriuq.geo.vector_writing import Columns, as_column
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
    backdrop: Backdrop


class FlightSurvey:
    """The measurement of one flight. Making it checks the options, before anything is predicted."""

    def __init__(self, orthomosaic: Orthomosaic, plots: Plots, options: PlotOptions) -> None:
        self.orthomosaic, self.plots, self.options = orthomosaic, plots, options
        level = options.level
        self.errors = orthomosaic.mapper.errors
        self.guarantee = orthomosaic.guarantee() if self.errors else None
        if self.errors:
            self.errors.conformal.quantiles(level)  # Reject an unreachable level before predicting.
        else:
            orthomosaic.note(
                "The intervals are empty, because the run has no errors on labelled images to make "
                "them from. For those, run: "
                + command_line("agriuq", "calibrate", orthomosaic.predictor.run.path)
            )
        fitted = self.errors.counts if self.errors else {}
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
        predictor = orthomosaic.predictor
        classes = predictor.class_names
        with (
            orthomosaic.maps() as (maps, summary),
            open_values(
                orthomosaic, options.rasters, options.indices, options.band_names
            ) as values,
        ):
            sums = zonal_sums(maps, plots.outlines, len(classes), values)
            if self.guarantee:
                changes = orthomosaic.changes(self.guarantee, summary)
                verdicts = judge_plots(plots, sums, self.guarantee, changes, options.level)
            else:
                verdicts = flag_novel_plots(sums, predictor.novelty_fit)
            numbers = cover_columns(plots, sums, classes, verdicts)
            stands = {rule.name: self._count(rule, maps, sums) for rule in self.rules}
            whole_field = WholeField.measure(orthomosaic, maps, summary, self.errors, options.level)
            backdrop = Backdrop.of(orthomosaic, maps, summary, flights)
        columns = {name: np.ma.masked_invalid(own) for name, own in numbers.items()}
        for rule in self.rules:
            area = plots.areas * numbers["valid_fraction"]
            columns |= _count_columns(rule, stands[rule.name], sums, verdicts, area)
        means = {}
        for place, value in enumerate(name for each in values for name in each.names):
            for label, name in enumerate(classes):
                means[f"{name}_{value}_mean"] = name, value
                columns[f"{name}_{value}_mean"] = np.ma.masked_invalid(sums.means[:, place, label])
        fit = predictor.novelty_fit
        novel = sums.novel_fraction if fit else np.full_like(sums.novel_fraction, np.nan)
        columns["novel_fraction"] = np.ma.masked_invalid(novel)
        extent = shapely.box(0, 0, *maps.shape[::-1])
        flags = data_flags(plots, sums, extent)
        for own, verdict in zip(flags, verdicts, strict=True):
            own += verdict.flags
        for plot in np.flatnonzero(np.any([s.merged & sums.has_data for s in stands.values()], 0)):
            flags[plot].append("merged")
        columns["flags"] = as_column([" ".join(own) for own in flags], object)
        return FlightResult(
            orthomosaic, plots, columns, verdicts, stands, means, whole_field, backdrop
        )

    def _count(self, rule: CountRule, maps: MapReader, sums: ZonalSums) -> StandCount:
        plants = find_plants(maps, rule.label, rule.splitting(maps), self.plots.outlines)
        return StandCount.of(plants, self.plots.outlines, sums.cover[:, rule.label])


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
