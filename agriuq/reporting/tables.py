"""Tables of formatted text, which a page, the terminal and LaTeX all show alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

_STYLES = {"better": "green", "worse": "red", "": ""}
_REDIRECTED_WIDTH = 200


@dataclass(frozen=True)
class TableCell:
    """One cell of a table: its text, and a smaller second line such as an interval."""

    text: str
    detail: str = ""
    verdict: str = ""
    """Either `better` or `worse` if the cell differs from the reference, and otherwise empty."""


@dataclass(frozen=True)
class TableRow:
    """A name and its cells. Without cells, it is the heading of the rows below it."""

    name: str
    cells: Sequence[TableCell] = ()


@dataclass(frozen=True)
class TextTable:
    """A table of formatted text."""

    title: str
    caption: str
    header: Sequence[str]
    """The titles of the cells' columns, without one for the rows' names."""
    rows: Sequence[TableRow]


def print_tables(tables: Sequence[TextTable], notes: Sequence[str]) -> None:
    """Print tables to the terminal, and notes below them."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_WIDTH
    for table in tables:
        rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for title in ("", *table.header):
            rich_table.add_column(title, justify="right" if title else "left", overflow="fold")
        for row in table.rows:
            texts = [Text(f"{c.verdict} {c.text}".strip(), _STYLES[c.verdict]) for c in row.cells]
            rich_table.add_row(row.name, *texts, style="" if row.cells else "italic")
            if any(cell.detail for cell in row.cells):
                rich_table.add_row("", *(cell.detail for cell in row.cells), style="dim")
        console.print(table.title, style="bold")
        console.print(rich_table, "")
    for note in notes:
        console.print(note, soft_wrap=True)
