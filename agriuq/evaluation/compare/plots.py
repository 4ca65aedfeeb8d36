"""The figures of a comparison, each of which is saved as a PDF and embedded in the page."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from agriuq.evaluation.compare import measures
from agriuq.evaluation.compare.comparison import Comparison
from agriuq.evaluation.compare.measures import Measure
from agriuq.evaluation.compare.run_tables import column_of
from agriuq.evaluation.compare.summary import SHIFTED, SeedGroup
from agriuq.reporting.figures import LINE_COLOURS, new_figure
from agriuq.reporting.html import embed
from agriuq.reporting.painting import ACCENT, MUTED

FIGURE_NAMES = (
    *("clean", "runs", "harmful_flights", "shifted"),
    *(f"shifted_{name}" for name in ("miou", "accuracy", "mae", "f1", "ece", "total")),
    *(f"ood_*_{experiment}" for experiment in measures.OOD_EXPERIMENTS),
)
"""Patterns of the names of all figures."""
_WIDTH = 10.5
_PANELS_IN_A_ROW = 5
_LABEL_WIDTH, _LEGEND_WIDTH = 32, 120
"""The numbers of characters in a line of a label, and across a figure."""


@dataclass(frozen=True)
class PageFigure:
    """A figure as the page shows it."""

    uri: str
    caption: str


@dataclass(frozen=True)
class _Dot:
    """A value to plot, with the ends of its bar and the single values behind it."""

    value: float
    low: float | None
    high: float | None
    singles: Sequence[float] = ()


class ComparisonPlots:
    """A painter of a comparison's figures, which saves each as a PDF in `folder`.

    Each method returns the figures on one subject that have anything to show.
    """

    def __init__(self, comparison: Comparison, folder: Path) -> None:
        self._comparison = comparison
        self._summary = comparison.summary
        self._folder = folder

    def clean(self) -> list[PageFigure]:
        """Return the figure of the main scores: over seeds if there are any, else of each run."""
        shown = measures.HEADLINES[self._comparison.subject]
        if self._summary.has_several_seeds:
            return self._over_seeds("clean", "The clean images.", shown)
        panels = {
            measure: {
                row.entry.name: _Dot(score.value, score.low, score.high)
                for row in self._comparison.rows
                if (score := row.scores.get(column_of(measure)))
            }
            for measure in shown
        }
        caption = "Each run's scores, with 95% intervals from resampling images."
        return self._dots(
            "runs", caption, [row.entry.name for row in self._comparison.rows], panels
        )

    def under_shift(self) -> list[PageFigure]:
        """Return the figure of the mean scores under shift, and the curves over the severities."""
        if not self._summary.levels:
            return []
        subject = self._comparison.subject
        means = [measure.under(SHIFTED) for measure in measures.HEADLINES[subject]]
        second = measures.PLANT_F1 if subject == "counting" else measures.ECE
        return [
            *self._over_seeds("shifted", "The mean over all shifts and severities.", means),
            *map(self._curves, (measures.QUALITY[subject], second, measures.TOTAL)),
        ]

    def harmful_flights(self) -> list[PageFigure]:
        """Return the figure of how well each uncertainty finds the harmful flights."""
        caption = "The AUROC with which a flight's mean uncertainty finds the harmful flights."
        return self._over_seeds("harmful_flights", caption, measures.HARM_AUROCS)

    def ood(self) -> list[PageFigure]:
        """Return a figure of the AUROCs for each set of foreign images and each OOD experiment."""
        return [
            plot
            for name in self._summary.foreign
            for experiment, title in measures.OOD_EXPERIMENTS.items()
            for plot in self._over_seeds(
                f"ood_{name}_{experiment}",
                f"{title}: {name}. The AUROC of each score.",
                measures.ood_measures(name, experiment, "auroc"),
            )
        ]

    def _over_seeds(self, name: str, caption: str, shown: Sequence[Measure]) -> list[PageFigure]:
        """Plot each setting's mean and standard deviation, and its seeds."""

        def dot(group: SeedGroup) -> _Dot:
            sd = group.sd or 0
            return _Dot(group.mean, group.mean - sd, group.mean + sd, list(group.by_seed.values()))

        panels = {
            measure: {
                setting: dot(group)
                for setting, group in self._summary.groups(
                    measure.condition, measure.metric
                ).items()
            }
            for measure in shown
        }
        if self._summary.has_several_seeds:
            caption += " A bar is the mean ± standard deviation, and a grey tick is one seed."
        return self._dots(name, caption, list(self._summary.seeds), panels)

    def _dots(
        self,
        name: str,
        caption: str,
        order: Sequence[str],
        panels: Mapping[Measure, Mapping[str, _Dot]],
    ) -> list[PageFigure]:
        """Plot a panel for each measure, with a row for each name. The first is the reference."""
        panels = {measure: dots for measure, dots in panels.items() if dots}
        if not panels:
            return []
        rows = [row for row in order if any(row in dots for dots in panels.values())]
        with new_figure(_WIDTH, min(1 + 0.33 * len(rows), 100)) as figure:
            grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
            for axes, (measure, dots) in zip(grid, panels.items(), strict=True):
                for row, dot in dots.items():
                    _draw_dot(axes, dot, rows.index(row))
                if order[0] in dots:
                    axes.axvline(dots[order[0]].value, color=MUTED, linestyle=":", zorder=0)
                better = "higher" if measure.better == measures.HIGHER else "lower"
                axes.set(title=measure.title, xlabel=f"{better} is better")
                axes.set_ylim(len(rows) - 0.5, -0.5)
                axes.set_yticks(range(len(rows)), [_label(row) for row in rows])
                axes.xaxis.set_major_locator(MaxNLocator(3))
                axes.ticklabel_format(axis="x", useOffset=False)
            return [self._save(figure, name, f"{caption} A dotted line marks {order[0]}.")]

    def _curves(self, measure: Measure) -> PageFigure:
        """Plot a measure against the severity, with a panel for each shift."""
        summary = self._summary
        curves = {shift: summary.curves(shift, measure.metric) for shift in summary.shifts}
        looks = cycle(product("os^D", ("-", "--", ":"), LINE_COLOURS))
        styles = dict(zip(summary.seeds, looks, strict=False))
        rows = math.ceil(len(curves) / _PANELS_IN_A_ROW)
        columns = math.ceil(len(curves) / rows)
        longest = min(max(map(len, styles)), _LABEL_WIDTH)
        legend_columns = _LEGEND_WIDTH // (longest + 8)  # A line's sample takes some 8 characters.
        legend_height = 0.25 * math.ceil(len(styles) / legend_columns)
        with new_figure(_WIDTH, min(2.3 * rows + 0.3 + legend_height, 100)) as figure:
            grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
            lines = {}
            for axes, (shift, by_setting) in zip(grid, curves.items(), strict=False):
                # The first on top, or a calibrator that changes nothing would hide its setting.
                for setting, groups in reversed(by_setting.items()):
                    lines[setting] = _draw_curve(axes, groups, *styles[setting])
                levels = [level for (other, _), level in summary.levels.items() if other == shift]
                span = " … ".join(dict.fromkeys([levels[0], levels[-1]]))
                axes.set(title=summary.shifts[shift], xlabel=f"severity\n{_label(span)}")
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            for axes in grid[::columns]:
                axes.set_ylabel(measure.title)
            for axes in grid[len(curves) :]:
                axes.set_axis_off()
            drawn = [setting for setting in styles if setting in lines]
            handles, labels = [lines[name] for name in drawn], [_label(name) for name in drawn]
            figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)
            caption = f"Under shift: {measure.title}, from the unshifted images at severity 0."
            if summary.has_several_seeds:
                caption += " A band is the mean ± standard deviation over the seeds."
            return self._save(figure, f"shifted_{measure.metric.split('.')[-1]}", caption)

    def _save(self, figure: Figure, name: str, caption: str) -> PageFigure:
        if self._comparison.caveat:
            figure.suptitle(textwrap.fill(self._comparison.caveat, _LEGEND_WIDTH), fontsize=9)
        uri = embed(figure)
        figure.set_layout_engine("none")  # The layout is found, and takes half of the time.
        figure.savefig(self._folder / f"{name}.pdf", format="pdf")
        return PageFigure(uri, caption)


def _draw_dot(axes: Axes, dot: _Dot, position: int) -> None:
    if len(dot.singles) > 1:
        axes.plot(dot.singles, [position] * len(dot.singles), "|", color=MUTED)
    if dot.low is not None and dot.high is not None:
        axes.plot([dot.low, dot.high], [position, position], color=ACCENT)
    axes.plot(dot.value, position, "o", color=ACCENT, markersize=4)


def _draw_curve(
    axes: Axes, groups: Mapping[int, SeedGroup], marker: str, dashes: str, colour: str
) -> Line2D:
    """Draw one setting's means by severity inside their band, and return the line."""
    severities = list(groups)
    means = np.array([group.mean for group in groups.values()])
    sds = np.array([group.sd or 0 for group in groups.values()])
    axes.fill_between(severities, means - sds, means + sds, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(severities, means, color=colour, linestyle=dashes, marker=marker, ms=3)[0]


def _label(name: str) -> str:
    """Return a name in two short lines at most. A longer one loses its middle."""
    name = " ".join(name.split())
    if len(name) > 2 * _LABEL_WIDTH:
        name = f"{name[: _LABEL_WIDTH - 1]}…{name[-_LABEL_WIDTH:]}"
    return textwrap.fill(name, _LABEL_WIDTH)
