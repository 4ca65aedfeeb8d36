"""What `compare` and `sweep` show: the same tables on a page, in LaTeX and in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agriuq.evaluation.compare.comparison import Comparison
from agriuq.evaluation.compare.plots import FIGURE_NAMES, ComparisonPlots, PageFigure
from agriuq.evaluation.compare.run_tables import run_tables
from agriuq.evaluation.compare.seed_tables import SeedTables
from agriuq.files import publishing, write_csv
from agriuq.reporting.html import write_page
from agriuq.reporting.latex import write_latex
from agriuq.reporting.tables import TextTable, print_tables

FIGURES = "figures"
_CLEAN, _SHIFT, _HARM = "Clean images", "Under shift", "Harmful flights"
_OOD, _RUNS = "Out-of-distribution detection", "Single runs"


@dataclass(frozen=True)
class _Section:
    """One subject of the page."""

    title: str
    plots: Sequence[PageFigure]
    tables: Sequence[TextTable]


def write_report(comparison: Comparison) -> None:
    """Write a comparison's `summary.csv`, `tables.tex`, PDF figures and `report.html`."""
    out, title = comparison.folder, comparison.title or "Comparison"
    builder = SeedTables(comparison)
    tables = _tables_by_subject(comparison, builder)
    write_csv(out / "summary.csv", builder.records())

    captioned = [
        replace(table, caption=f"{table.caption} {comparison.caveat or ''}".rstrip())
        for table in _main_tables(comparison, tables)
    ]
    write_latex(out / "tables.tex", title, captioned, [*comparison.remarks, *_notes(comparison)])

    plots = _plots_by_subject(comparison, out / FIGURES)
    write_page(
        out / "report.html",
        "evaluation/compare/page.html",
        title=title,
        comparison=comparison,
        first=comparison.rows[0].entry.scored.metrics,
        all_notes=_notes(comparison),
        sections=[_Section(name, plots.get(name, []), own) for name, own in tables.items() if own],
    )


def print_comparison(comparison: Comparison) -> None:
    """Print a comparison's tables and notes to the terminal."""
    tables = _main_tables(comparison, _tables_by_subject(comparison, SeedTables(comparison)))
    print_tables(tables, [*comparison.remarks, *_notes(comparison)])


def _notes(comparison: Comparison) -> list[str]:
    return [*comparison.notes, *comparison.summary.notes]


def _tables_by_subject(comparison: Comparison, builder: SeedTables) -> dict[str, list[TextTable]]:
    return {
        _CLEAN: builder.clean(),
        "Paired tests": builder.tests(),
        _SHIFT: builder.under_shift(),
        _HARM: builder.harmful_flights(),
        _OOD: builder.ood(),
        "Cost and diversity": builder.cost(),
        "Published figures": builder.other_published(),
        _RUNS: run_tables(comparison),
    }


def _main_tables(comparison: Comparison, tables: dict[str, list[TextTable]]) -> list[TextTable]:
    """Return the tables for LaTeX and the terminal, where seeds take the place of single runs."""
    left_out = _RUNS if comparison.summary.has_several_seeds else None
    return [table for title, own in tables.items() if title != left_out for table in own]


def _plots_by_subject(comparison: Comparison, folder: Path) -> dict[str, list[PageFigure]]:
    """Draw the figures, whose PDFs replace those of an earlier comparison in `folder`."""
    folder.mkdir(exist_ok=True)
    earlier = [path for name in FIGURE_NAMES for path in folder.glob(f"{name}.pdf")]
    with publishing(folder, folder / ".staging", outdated=earlier) as staging:
        plots = ComparisonPlots(comparison, staging)
        return {
            _CLEAN: plots.clean(),
            _SHIFT: plots.under_shift(),
            _HARM: plots.harmful_flights(),
            _OOD: plots.ood(),
        }
