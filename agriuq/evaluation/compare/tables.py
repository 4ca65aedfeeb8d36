"""A comparison as tables of text, the same in the terminal and on the page."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agriuq.evaluation.compare.comparison import SHIFTED, Comparison, ComparisonRow, Estimate
from agriuq.evaluation.compare.cost import SIDE, Cost
from agriuq.evaluation.compare.intruder_dimensions import COSINE, LEADING
from agriuq.evaluation.results import SCORE_TITLES
from agriuq.reporting.html import format_figure

SHOWN = {
    "segmentation": ("miou", "nll", "ece", "foreground_ece", "error_auroc"),
    "classification": ("accuracy", "macro_f1", "nll", "ece", "error_auroc"),
}
HIGHER_IS_BETTER = ("miou", "accuracy", "macro_f1", "error_auroc")


@dataclass(frozen=True)
class TableCell:
    text: str
    detail: str = ""
    verdict: str = ""
    """`better` or `worse`, where an interval says so."""


@dataclass(frozen=True)
class TextTable:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[TableCell]]]


def tables(comparison: Comparison) -> list[TextTable]:
    """Those that have rows."""
    builders = _scores, _differences, _over_seeds, _costs, _diversity
    built = [build(comparison.rows, SHOWN[comparison.task]) for build in builders]
    return [table for table in [*built, _shifted(comparison)] if table.rows]


def _scores(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    return TextTable(
        "Quality and calibration",
        "With 95% intervals from resampling images. Lower is better for NLL and ECE.",
        [SCORE_TITLES[name] for name in names],
        [(row.entry.name, [_cell(row.scores.get(n), _digits(n)) for n in names]) for row in rows],
    )


def _differences(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    def cell(name: str, gap: Estimate | None) -> TableCell:
        if gap is None or not gap.excludes_zero:
            return _cell(gap, f"+{_digits(name)}")
        better = (gap.value > 0) == (name in HIGHER_IS_BETTER)
        return _cell(gap, f"+{_digits(name)}", "better" if better else "worse")

    paired = [row for row in rows if row.differences]
    return TextTable(
        f"Against {rows[0].entry.name}",
        "Paired differences, marked where the 95% interval leaves out 0. The intervals cover the "
        "choice of images, not the luck of a seed.",
        [SCORE_TITLES[name] for name in names],
        [(row.entry.name, [cell(n, row.differences.get(n)) for n in names]) for row in paired],
    )


def _over_seeds(rows: Sequence[ComparisonRow], names: Sequence[str]) -> TextTable:
    def cell(name: str, group: Sequence[ComparisonRow]) -> TableCell:
        values = [row.scores[name].value for row in group if name in row.scores]
        if len(values) < 2:
            return TableCell("–")
        mean, spread = statistics.mean(values), statistics.stdev(values)
        return TableCell(format(mean, _digits(name)), f"± {spread:{_digits(name)}}")

    groups = defaultdict(list)
    for row in rows:
        if "seed" in (varied := row.entry.varied):
            groups[", ".join(v for key, v in varied.items() if key != "seed") or "all"].append(row)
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
    columns: dict[str, Callable[[Cost], str]] = {
        "trained": lambda cost: _scaled(cost.trained_parameters),
        "total": lambda cost: _scaled(cost.total_parameters),
        "on disk": lambda cost: _scaled(cost.disk_bytes, "B"),
        "FLOPs": lambda cost: _scaled(cost.flops),
        "training": lambda cost: f"{cost.training_seconds / 60:.1f} min",
        "latency": lambda cost: f"{1000 * cost.latency_seconds:.0f} ms",
        "memory": lambda cost: _scaled(cost.peak_memory_bytes, "B"),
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
    def cells(row: ComparisonRow) -> list[TableCell]:
        members = len(row.entry.scored.metrics["members"])
        disagreement = _cell(row.scores["disagreement"] if members > 1 else None, ".2%")
        return [
            TableCell(str(members)),
            disagreement,
            TableCell(format_figure(row.entry.intruders, ".2f")),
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
    names, entries = SHIFTED[comparison.task], [row.entry for row in comparison.rows]
    return TextTable(
        "Under shift",
        "Means over the shifts and severities that all of these runs were scored on.",
        [SCORE_TITLES[name] for name in names],
        [
            (entry.name, [TableCell(format_figure(comparison.shifted(entry, n))) for n in names])
            for entry in entries
            if entry.robustness
        ],
    )


def _digits(name: str) -> str:
    return ".3f" if name in HIGHER_IS_BETTER else ".4f"


def _cell(estimate: Estimate | None, spec: str, verdict: str = "") -> TableCell:
    if estimate is None:
        return TableCell("–")
    ends = "" if estimate.low is None else f"{estimate.low:{spec}} to {estimate.high:{spec}}"
    return TableCell(format(estimate.value, spec), ends, verdict)


def _scaled(value: int, unit: str = "") -> str:
    power = min((len(str(value)) - 1) // 3, 4)
    return f"{value / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}".rstrip()
