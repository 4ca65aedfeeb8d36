"""The tables of single runs, whose intervals come from resampling the images."""

from collections.abc import Callable

from agriuq.evaluation.compare.comparison import Comparison, ComparisonRow, Estimate
from agriuq.evaluation.compare.measures import HEADLINES, Measure
from agriuq.reporting.tables import TableCell, TableRow, TextTable


def run_tables(comparison: Comparison) -> list[TextTable]:
    """Return the table of each run's scores and, if any is paired, that of their differences."""
    measures = HEADLINES[comparison.subject]
    header = [measure.title for measure in measures]
    scores = [
        TableRow(row.entry.name, [_score(row, measure) for measure in measures])
        for row in comparison.rows
    ]
    differences = [
        TableRow(row.entry.name, [_difference(row, measure) for measure in measures])
        for row in comparison.rows
        if row.differences
    ]
    errors = "MAE and RMSE" if comparison.subject == "counting" else "NLL and ECE"
    tables = [
        TextTable(
            "Each run",
            f"With 95% intervals from resampling images. Lower is better for {errors}.",
            header,
            scores,
        ),
        TextTable(
            f"Against {comparison.rows[0].entry.name}",
            "Differences paired by image, marked where the 95% interval leaves out 0. The "
            "intervals cover the choice of images, not the variation between seeds.",
            header,
            differences,
        ),
    ]
    return [table for table in tables if table.rows]


def column_of(measure: Measure) -> str:
    """Return a measure's name among a run's estimates, which is its column in `comparison.csv`."""
    return measure.metric.replace(".", "_")


def _score(row: ComparisonRow, measure: Measure) -> TableCell:
    return _cell(row.scores.get(column_of(measure)), measure.show)


def _difference(row: ComparisonRow, measure: Measure) -> TableCell:
    gap = row.differences.get(column_of(measure))
    verdict = measure.verdict(gap.value) if gap and gap.excludes_zero else ""
    return _cell(gap, measure.show_signed, verdict)


def _cell(estimate: Estimate | None, show: Callable[[float], str], verdict: str = "") -> TableCell:
    if estimate is None:
        return TableCell("–")
    low, high = estimate.low, estimate.high
    ends = "" if low is None or high is None else f"{show(low)} to {show(high)}"
    return TableCell(show(estimate.value), ends, verdict)
