"""What `compare` and `sweep` show: a page, and the same tables in the terminal."""

import statistics
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import rich.box
import rich.table
from matplotlib.ticker import MaxNLocator
from rich.console import Console
from rich.text import Text

from agriuq.evaluation.compare.comparison import SHIFTED, Comparison, ComparisonRow, Estimate
from agriuq.evaluation.compare.cost import SIDE, Cost
from agriuq.evaluation.compare.intruder_dimensions import COSINE, LEADING
from agriuq.evaluation.evaluate import SCORE_TITLES
from agriuq.evaluation.robustness.page import overlay
from agriuq.reporting.figures import new_figure
from agriuq.reporting.html import embed, format_number, write_page
from agriuq.reporting.painting import ACCENT, MUTED

_STYLES = {"better": "green", "worse": "red", "": ""}
_SHOWN = {
    "segmentation": ("miou", "nll", "ece", "foreground_ece", "error_auroc"),
    "classification": ("accuracy", "macro_f1", "nll", "ece", "error_auroc"),
}
_HIGHER_IS_BETTER = ("miou", "accuracy", "macro_f1", "error_auroc")


@dataclass(frozen=True)
class TableCell:
    """One cell of a table: its text, and a smaller second line such as an interval."""

    text: str
    detail: str = ""
    verdict: str = ""
    """Either `better` or `worse` if a difference's interval excludes 0, and otherwise empty."""


@dataclass(frozen=True)
class TextTable:
    """A table of formatted text, in which each row is a name and its cells."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[TableCell]]]


def write_report(path: Path, comparison: Comparison) -> None:
    """Write a comparison's HTML report: its tables, its intervals and any robustness curves."""
    studies = comparison.studies
    shifted = SHIFTED[comparison.task] if studies else ()
    write_page(
        path,
        "evaluation/compare/page.html",
        comparison=comparison,
        first=comparison.rows[0].entry.scored.metrics,
        tables=_tables(comparison),
        intervals=_intervals(comparison),
        curves={SCORE_TITLES[score]: overlay(studies, score) for score in shifted},
    )


def print_comparison(comparison: Comparison) -> None:
    """Print a comparison's tables and notes to the terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in _tables(comparison):
        rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        rich_table.add_column(table.title, overflow="fold")
        for title in table.header:
            rich_table.add_column(title, justify="right", overflow="fold")
        for name, cells in table.rows:
            texts = [Text(f"{c.verdict} {c.text}".strip(), _STYLES[c.verdict]) for c in cells]
            rich_table.add_row(name, *texts)
            if any(cell.detail for cell in cells):
                rich_table.add_row("", *(cell.detail for cell in cells), style="dim")
        console.print(rich_table, "")
    for note in comparison.notes:
        console.print(note, soft_wrap=True)


def _intervals(comparison: Comparison) -> str:
    """Return a data URI of each run's scores and 95% intervals, with a panel for each score."""
    rows = comparison.rows
    names = _SHOWN[comparison.task]
    labels = [textwrap.fill(row.entry.name, 32, max_lines=2) for row in rows]
    with new_figure(10.5, min(0.9 + 0.33 * len(rows), 100)) as figure:
        for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
            for position, row in enumerate(rows):
                estimate = row.scores.get(name)
                if estimate is None:
                    continue
                if estimate.low is not None and estimate.high is not None:
                    axes.plot([estimate.low, estimate.high], [position, position], color=ACCENT)
                axes.plot(estimate.value, position, "o", color=ACCENT, markersize=4)
                if position == 0:
                    axes.axvline(estimate.value, color=MUTED, linestyle=":", zorder=0)
            better = "higher" if name in _HIGHER_IS_BETTER else "lower"
            axes.set(
                title=SCORE_TITLES[name], xlabel=f"{better} is better", ylim=(len(rows) - 0.5, -0.5)
            )
            axes.set_yticks(range(len(rows)), labels)
            axes.xaxis.set_major_locator(MaxNLocator(3))
        return embed(figure)


def _tables(comparison: Comparison) -> list[TextTable]:
    """Return all tables of a comparison that have at least one row."""
    rows, names = comparison.rows, _SHOWN[comparison.task]
    scores = [build(rows, names) for build in (_scores, _differences, _over_seeds)]
    tables = [*scores, _costs(rows), _diversity(rows), _shifted(comparison)]
    return [table for table in tables if table.rows]


def _scores(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    """Build the table of each run's scores, with their intervals."""
    return TextTable(
        "Quality and calibration",
        "With 95% intervals from resampling images. Lower is better for NLL and ECE.",
        [SCORE_TITLES[name] for name in names],
        [
            (row.entry.name, [_cell(row.scores.get(n), _format_spec(n)) for n in names])
            for row in rows
        ],
    )


def _differences(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    """Build the table of paired differences from the first run."""

    def cell(name: str, gap: Estimate | None) -> TableCell:
        if gap is None or not gap.excludes_zero:
            return _cell(gap, f"+{_format_spec(name)}")
        better = (gap.value > 0) == (name in _HIGHER_IS_BETTER)
        return _cell(gap, f"+{_format_spec(name)}", "better" if better else "worse")

    paired = [row for row in rows if row.differences]
    return TextTable(
        f"Against {rows[0].entry.name}",
        "Paired differences, marked where the 95% interval leaves out 0. The intervals cover the "
        "choice of images, not the variation between seeds.",
        [SCORE_TITLES[name] for name in names],
        [(row.entry.name, [cell(n, row.differences.get(n)) for n in names]) for row in paired],
    )


def _over_seeds(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    """Build the table of means and standard deviations over a sweep's seeds."""

    def cell(name: str, group: Sequence[ComparisonRow]) -> TableCell:
        values = [row.scores[name].value for row in group if name in row.scores]
        if len(values) < 2:
            return TableCell("–")
        mean, spread = statistics.mean(values), statistics.stdev(values)
        return TableCell(format(mean, _format_spec(name)), f"± {spread:{_format_spec(name)}}")

    groups = defaultdict(list)
    for row in rows:
        varied = row.entry.varied
        if "seed" in varied:
            other_values = [value for key, value in varied.items() if key != "seed"]
            groups[", ".join(other_values) or "all"].append(row)
    return TextTable(
        "Over seeds",
        "The mean and the standard deviation of runs that differ in their seed alone.",
        ["seeds", *(SCORE_TITLES[name] for name in names)],
        [
            (label, [TableCell(str(len(group))), *(cell(name, group) for name in names)])
            for label, group in groups.items()
        ],
    )


def _costs(rows: Sequence[ComparisonRow]) -> TextTable:
    """Build the table of each run's cost."""
    columns: dict[str, Callable[[Cost], str]] = {
        "trained": lambda cost: _with_si_prefix(cost.trained_parameters),
        "total": lambda cost: _with_si_prefix(cost.total_parameters),
        "on disk": lambda cost: _with_si_prefix(cost.disk_bytes, "B"),
        "FLOPs": lambda cost: _with_si_prefix(cost.flops),
        "training": lambda cost: f"{cost.training_seconds / 60:.1f} min",
        "latency": lambda cost: f"{1000 * cost.latency_seconds:.0f} ms",
        "memory": lambda cost: _with_si_prefix(cost.peak_memory_bytes, "B"),
    }
    costs = [(row.entry.name, row.entry.cost) for row in rows if row.entry.cost]
    return TextTable(
        "Cost",
        "Parameters are of all members together; the checkpoint is not counted on disk. FLOPs, "
        f"latency and the tensors' peak memory are for predicting one {SIDE}×{SIDE} image here.",
        list(columns),
        [(name, [TableCell(show(cost)) for show in columns.values()]) for name, cost in costs],
    )


def _diversity(rows: Sequence[ComparisonRow]) -> TextTable:
    """Build the table of how much each run's members differ."""

    def cells(row: ComparisonRow) -> list[TableCell]:
        members = len(row.entry.scored.metrics["members"])
        disagreement = _cell(row.scores["disagreement"] if members > 1 else None, ".2%")
        intruders = TableCell(format_number(row.entry.intruders, ".2f"))
        return [TableCell(str(members)), disagreement, intruders]

    return TextTable(
        "Diversity",
        "How often two members choose different classes. For low-rank methods, how many of an "
        f"adapted weight's {LEADING} leading singular vectors have a cosine under {COSINE} with "
        "every pretrained one.",
        ["members", "disagreement", "intruder dimensions"],
        [(row.entry.name, cells(row)) for row in rows],
    )


def _shifted(comparison: Comparison) -> TextTable:
    """Build the table of mean scores under distribution shift."""
    names = SHIFTED[comparison.task]
    entries = [row.entry for row in comparison.rows]
    return TextTable(
        "Under shift",
        "Means over the distribution shifts and severities that all of these runs were scored on.",
        [SCORE_TITLES[name] for name in names],
        [
            (entry.name, [TableCell(format_number(comparison.shifted(entry, n))) for n in names])
            for entry in entries
            if entry.robustness
        ],
    )


def _format_spec(name: str) -> str:
    return ".3f" if name in _HIGHER_IS_BETTER else ".4f"


def _cell(estimate: Estimate | None, spec: str, verdict: str = "") -> TableCell:
    if estimate is None:
        return TableCell("–")
    ends = "" if estimate.low is None else f"{estimate.low:{spec}} to {estimate.high:{spec}}"
    return TableCell(format(estimate.value, spec), ends, verdict)


def _with_si_prefix(value: int, unit: str = "") -> str:
    """Format a number with an SI prefix, such as `1.5 MB`."""
    power = min((len(str(value)) - 1) // 3, 4)
    return f"{value / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}".rstrip()
