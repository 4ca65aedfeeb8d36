"""What `compare` and `sweep` show: a page, and the same tables in the terminal."""

import textwrap
from pathlib import Path

import rich.box
import rich.table
from matplotlib.ticker import MaxNLocator
from rich.console import Console
from rich.text import Text

from agriuq.evaluation.compare.comparison import SHIFTED, Comparison
from agriuq.evaluation.compare.tables import HIGHER_IS_BETTER, SHOWN, tables
from agriuq.evaluation.results import SCORE_TITLES
from agriuq.evaluation.robustness.page import overlay
from agriuq.reporting.figures import new_figure
from agriuq.reporting.html import embed, write_page
from agriuq.reporting.painting import ACCENT, MUTED

_STYLES = {"better": "green", "worse": "red", "": ""}


def write_report(path: Path, comparison: Comparison) -> None:
    """Write a comparison's HTML report: its tables, its intervals and any robustness curves."""
    studies = comparison.studies
    shifted = SHIFTED[comparison.task] if studies else ()
    write_page(
        path,
        "evaluation/compare/page.html",
        comparison=comparison,
        first=comparison.rows[0].entry.scored.metrics,
        tables=tables(comparison),
        intervals=_intervals(comparison),
        curves={SCORE_TITLES[score]: overlay(studies, score) for score in shifted},
    )


def print_comparison(comparison: Comparison) -> None:
    """Print a comparison's tables and notes to the terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for table in tables(comparison):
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
    names = SHOWN[comparison.task]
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
            better = "higher" if name in HIGHER_IS_BETTER else "lower"
            axes.set(
                title=SCORE_TITLES[name], xlabel=f"{better} is better", ylim=(len(rows) - 0.5, -0.5)
            )
            axes.set_yticks(range(len(rows)), labels)
            axes.xaxis.set_major_locator(MaxNLocator(3))
        return embed(figure)
