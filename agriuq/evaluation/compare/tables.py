"""A comparison as tables of text, the same in the terminal and on the page."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agriuq.evaluation.compare.comparison import SHIFTED, Comparison, Estimate, Row
from agriuq.evaluation.compare.cost import SIDE, Cost
from agriuq.evaluation.compare.intruder_dimensions import COSINE, LEADING
from agriuq.evaluation.results import TITLES
from agriuq.reporting.html import format_figure

SHOWN = {
    "segmentation": ("miou", "nll", "ece", "foreground_ece", "error_auroc"),
    "classification": ("accuracy", "macro_f1", "nll", "ece", "error_auroc"),
}
HIGHER_IS_BETTER = ("miou", "accuracy", "macro_f1", "error_auroc")


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    verdict: str = ""
    """`better` or `worse`, where an interval says so."""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]


def tables(comparison: Comparison) -> list[Table]:
    """Those that have rows."""
    builders = _scores, _differences, _over_seeds, _costs, _diversity
    built = [build(comparison.rows, SHOWN[comparison.task]) for build in builders]
    return [table for table in [*built, _shifted(comparison)] if table.rows]


def _scores(rows: Sequence[Row], names: Sequence[str]) -> Table:
    return Table(
        "Quality and calibration",
        "With 95% intervals from resampling images. Lower is better for NLL and ECE.",
        [TITLES[name] for name in names],
        [(row.entry.name, [_cell(row.scores.get(n), _digits(n)) for n in names]) for row in rows],
    )


def _differences(rows: Sequence[Row], names: Sequence[str]) -> Table:
    def cell(name: str, gap: Estimate | None) -> Cell:
        if gap is None or not gap.excludes_zero:
            return _cell(gap, f"+{_digits(name)}")
        better = (gap.value > 0) == (name in HIGHER_IS_BETTER)
        return _cell(gap, f"+{_digits(name)}", "better" if better else "worse")

    paired = [row for row in rows if row.differences]
    return Table(
        f"Against {rows[0].entry.name}",
        "Paired differences, marked where the 95% interval leaves out 0. The intervals cover the "
        "choice of images, not the luck of a seed.",
        [TITLES[name] for name in names],
        [(row.entry.name, [cell(n, row.differences.get(n)) for n in names]) for row in paired],
    )


def _over_seeds(rows: Sequence[Row], names: Sequence[str]) -> Table:
    def cell(name: str, group: Sequence[Row]) -> Cell:
        values = [row.scores[name].value for row in group if name in row.scores]
        if len(values) < 2:
            return Cell("–")
        mean, spread = statistics.mean(values), statistics.stdev(values)
        return Cell(format(mean, _digits(name)), f"± {spread:{_digits(name)}}")

    groups = defaultdict(list)
    for row in rows:
        if "seed" in (varied := row.entry.varied):
            groups[", ".join(v for key, v in varied.items() if key != "seed") or "all"].append(row)
    return Table(
        "Over seeds",
        "The mean and the standard deviation of runs that differ in their seed alone.",
        ["seeds", *(TITLES[name] for name in names)],
        [
            (label, [Cell(str(len(group))), *(cell(name, group) for name in names)])
            for label, group in groups.items()
        ],
    )


def _costs(rows: Sequence[Row], _: Sequence[str]) -> Table:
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
    return Table(
        "Cost",
        "Parameters are of all members together; the checkpoint is not counted on disk. FLOPs, "
        f"latency and the tensors' peak memory are for predicting one {SIDE}×{SIDE} image here.",
        list(columns),
        [(name, [Cell(show(cost)) for show in columns.values()]) for name, cost in costs],
    )


def _diversity(rows: Sequence[Row], _: Sequence[str]) -> Table:
    def cells(row: Row) -> list[Cell]:
        members = len(row.entry.scored.metrics["members"])
        disagreement = _cell(row.scores["disagreement"] if members > 1 else None, ".2%")
        return [Cell(str(members)), disagreement, Cell(format_figure(row.entry.intruders, ".2f"))]

    return Table(
        "Diversity",
        "How often two members choose different classes. For low-rank methods, how many of an "
        f"adapted weight's {LEADING} leading singular vectors have a cosine under {COSINE} with "
        "every pretrained one.",
        ["members", "disagreement", "intruder dimensions"],
        [(row.entry.name, cells(row)) for row in rows],
    )


def _shifted(comparison: Comparison) -> Table:
    names, entries = SHIFTED[comparison.task], [row.entry for row in comparison.rows]
    return Table(
        "Under shift",
        "Means over the shifts and severities that all of these runs were scored on.",
        [TITLES[name] for name in names],
        [
            (entry.name, [Cell(format_figure(comparison.shifted(entry, n))) for n in names])
            for entry in entries
            if entry.robustness
        ],
    )


def _digits(name: str) -> str:
    return ".3f" if name in HIGHER_IS_BETTER else ".4f"


def _cell(estimate: Estimate | None, spec: str, verdict: str = "") -> Cell:
    if estimate is None:
        return Cell("–")
    ends = "" if estimate.low is None else f"{estimate.low:{spec}} to {estimate.high:{spec}}"
    return Cell(format(estimate.value, spec), ends, verdict)


def _scaled(value: int, unit: str = "") -> str:
    power = min((len(str(value)) - 1) // 3, 4)
    return f"{value / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}".rstrip()
