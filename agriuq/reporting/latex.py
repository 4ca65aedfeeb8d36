"""Writing tables as a LaTeX document (booktabs) that pdflatex compiles, whatever their text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from agriuq.files import write_text
from agriuq.reporting.tables import TableCell, TableRow, TextTable

_LINES_ON_A_PAGE = 40
_NAME_WIDTH, _CELL_WIDTH = 32, 24
"""The numbers of characters after which a row's name, and a cell's text, go on in a new line."""
_LONGEST_WORD = 30
_PREAMBLE = r"""% Compile this file with pdflatex, or copy a table into a paper.
% A table needs only the packages booktabs and graphicx, and shrinks if it is wider than the line.
\documentclass{article}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}"""
_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%#_{}"},
    "$": r"$\$$",  # In text it would come from a bitmap font.
    # Brackets and a star would be read as options of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "–": "--",
    "—": "---",
    "‘": "{`}",
    "’": "{'}",
    "“": "{``}",
    "”": "{''}",
    "…": r"\ldots{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
    "°": r"$^\circ$",
    "²": "$^2$",
    "³": "$^3$",
    "µ": r"$\mu$",
}
_LETTERS = {"ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "Æ": "AE", "ł": "l", "Ł": "L", "ı": "i"}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
"""LaTeX's accent command for each combining character."""


def write_latex(path: Path, title: str, tables: Sequence[TextTable], notes: Sequence[str]) -> None:
    """Write a document with a title, the notes and the tables, of which a long one is split."""
    floats = [
        _float(table, rows, is_continued=number > 0)
        for table in tables
        for number, rows in enumerate(_pages(table.rows))
    ]
    paragraphs = [rf"\noindent {_paragraph(note)}\par\medskip" for note in notes]
    heading = rf"\section*{{{_paragraph(title)}}}"
    opening = f"{_PREAMBLE}\n\\extrafloats{{{len(floats)}}}\n\\begin{{document}}\n\\sloppy"
    write_text(path, "\n\n".join([opening, heading, *paragraphs, *floats, "\\end{document}\n"]))


def escape(text: str) -> str:
    """Return text as ASCII LaTeX that prints it, on one line.

    A character that LaTeX's standard fonts lack is printed as its code, such as `[U+7530]`.
    """
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    # Two hyphens would merge into a dash, and a hyphen before a number is a minus sign.
    parts = re.split(r"(?<=-)(?=-)", re.sub(r"(?<!\S)-(?=\d)", "−", plain))
    return "{}".join("".join(map(_escape_character, part)) for part in parts)


def _escape_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character in _LETTERS:
        return f"{{\\{_LETTERS[character]}}}"
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if character.isupper() else name}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if character.isascii() and character.isprintable():
        return character
    if letter.isascii() and letter.isalpha() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _paragraph(text: str) -> str:
    """Escape running text, and let a line break inside a long word such as a path."""
    words = [
        r"\allowbreak{}".join(map(escape, textwrap.wrap(word, _LONGEST_WORD // 3)))
        if len(word) > _LONGEST_WORD or len(escape(word)) > 3 * _LONGEST_WORD
        else escape(word)
        for word in text.split()
    ]
    return " ".join(words)


def _pages(rows: Sequence[TableRow]) -> Iterator[list[TableRow]]:
    """Split rows into parts that fit on a page, and repeat the heading that a split interrupts."""
    page: list[TableRow] = []
    heading: list[TableRow] = []
    for row in rows:
        if sum(map(_height, [*page, row])) > _LINES_ON_A_PAGE and any(r.cells for r in page):
            yield page if page[-1].cells else page[:-1]
            page = list(heading) if row.cells else []
        if not row.cells:
            heading = [row]
        page.append(row)
    yield page


def _height(row: TableRow) -> int:
    """Return the number of lines that a row takes."""
    cells = [len(_lines(cell.text, _CELL_WIDTH)) + bool(cell.detail) for cell in row.cells]
    return max([len(_lines(row.name, _NAME_WIDTH)), *cells])


def _float(table: TextTable, rows: Sequence[TableRow], is_continued: bool) -> str:
    """Return the `table` environment for some of a table's rows."""
    caption = f"{table.title}{' (continued)' if is_continued else ''}. {table.caption}"
    caption = _paragraph(caption)
    if any(cell.verdict for row in rows for cell in row.cells):
        caption += r" The marks $^\ast$ and $^\dagger$ mean better and worse."
    header = [_stack([escape(line) for line in _lines(t, _CELL_WIDTH)], "r") for t in table.header]
    lines = [
        r"\begin{table}[!htbp]",
        r"\centering\small",
        rf"\caption{{{caption}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(header)}}}",
        r"\toprule",
        " & ".join(["", *header]) + r" \\",
    ]
    for number, row in enumerate(rows):
        if number == 0 or not row.cells:
            lines.append(r"\midrule")
        if row.cells:
            name = _stack([escape(line) for line in _lines(row.name, _NAME_WIDTH)], "l")
            lines.append(" & ".join([name, *map(_cell, row.cells)]) + r" \\")
        else:
            lines.append(
                rf"\multicolumn{{{len(header) + 1}}}{{l}}{{\emph{{{escape(row.name)}}}}} \\"
            )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


def _cell(cell: TableCell) -> str:
    lines = [escape(line) for line in _lines(cell.text, _CELL_WIDTH)]
    lines[-1] += {"better": r"\rlap{$^\ast$}", "worse": r"\rlap{$^\dagger$}", "": ""}[cell.verdict]
    if cell.detail:
        lines.append(rf"{{\scriptsize {escape(cell.detail)}}}")
    return _stack(lines, "r")


def _lines(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width) or [""]


def _stack(lines: Sequence[str], alignment: str) -> str:
    """Return lines of LaTeX as the content of one cell."""
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"
