"""A comparison as tables of text, the same in the terminal and on the page."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agriuq.evaluation.compare.comparison import SHIFTED, Comparison, ComparisonRow, Estimate
from agriuq.evaluation.compare.cost import SIDE, Cost
from agriuq.evaluation.compare.intruder_dimensions import COSINE, LEADING
from agriuq.evaluation.results import SCORE_TITLES
from agriuq.reporting.html import format_number

SHOWN = {
    "segmentation": ("miou", "nll", "ece", "foreground_ece", "error_auroc"),
    "classification": ("accuracy", "macro_f1", "nll", "ece", "error_auroc"),
}
HIGHER_IS_BETTER = ("miou", "accuracy", "macro_f1", "error_auroc")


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


def tables(comparison: Comparison) -> list[TextTable]:
    """Return all tables of a comparison that have at least one row."""
    builders = _scores, _differences, _over_seeds, _costs, _diversity
    built = [build(comparison.rows, SHOWN[comparison.task]) for build in builders]
    return [table for table in [*built, _shifted(comparison)] if table.rows]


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
        better = (gap.value > 0) == (name in HIGHER_IS_BETTER)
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


def _costs(rows: Sequence[ComparisonRow], _: Sequence[str]) -> TextTable:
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


def _diversity(rows: Sequence[ComparisonRow], _: Sequence[str]) -> TextTable:
    """Build the table of how much each run's members differ."""

    def cells(row: ComparisonRow) -> list[TableCell]:
        members = len(row.entry.scored.metrics["members"])
        disagreement = _cell(row.scores["disagreement"] if members > 1 else None, ".2%")
        return [
            TableCell(str(members)),
            disagreement,
            TableCell(format_number(row.entry.intruders, ".2f")),
        ]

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
    return ".3f" if name in HIGHER_IS_BETTER else ".4f"


def _cell(estimate: Estimate | None, spec: str, verdict: str = "") -> TableCell:
    if estimate is None:
        return TableCell("–")
    ends = "" if estimate.low is None else f"{estimate.low:{spec}} to {estimate.high:{spec}}"
    return TableCell(format(estimate.value, spec), ends, verdict)


def _with_si_prefix(value: int, unit: str = "") -> str:
    """Format a number with an SI prefix, such as `1.5 MB`."""
    power = min((len(str(value)) - 1) // 3, 4)
    return f"{value / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}".rstrip()
