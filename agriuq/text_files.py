"""Reading the text files that users save, and the tables in them."""

import csv
import io
import math
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from agriuq.errors import UserError, first_line

MAX_MEGABYTES = 200
_UNICODE = ["utf_8", "utf_16", "utf_32"]

Rows = list[list[str]]
"""The cells of each row of a table, without the spaces around them."""


def read_text(path: Path, megabytes: int = MAX_MEGABYTES, windows_1252: bool = False) -> str:
    """Read a text file of limited size, in UTF-8 or in the UTF-16 that Windows tools save.

    `windows_1252` admits the encoding of Excel's plain CSV too. Other legacy encodings pass for
    that one with wrong letters, so it is not for files whose words must match, such as class names.
    """
    if path.stat().st_size > megabytes * 1e6:
        raise UserError(
            f"{path} is over {megabytes} MB, too large for its kind. Check that it is the right "
            "file, or make it smaller."
        )
    encodings = [*_UNICODE, "cp1252"] if windows_1252 else _UNICODE
    # Without a threshold, text is not refused for looking unlike any language.
    best = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=math.inf).best()
    if best is None or "\0" in str(best):
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8. In a spreadsheet, save it as CSV UTF-8."
        )
    return str(best)


def guess_delimiter(file: Path, text: str, delimiters: str, fit: Callable[[Rows], int]) -> str:
    """Return the first of the `delimiters` that gives a file's text the rows of highest `fit`."""
    delimiter = max(delimiters, key=lambda delimiter: fit(split_rows(file, text, delimiter)))
    rows = split_rows(file, f"{text}\nend", delimiter)
    if rows[-1] != ["end"]:
        raise UserError(
            f"{file}, line {len(rows)}, has a quote that is never closed. Remove it, or save the "
            "file again from the spreadsheet."
        )
    return delimiter


def split_rows(file: Path, text: str, delimiter: str) -> Rows:
    """Split a file's text as CSV, with an empty row for each empty line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in cells] for cells in reader]
    except csv.Error as error:
        raise UserError(
            f"{file}, line {reader.line_num}, is no CSV ({first_line(error)}). Save it again."
        ) from error
