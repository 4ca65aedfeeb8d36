"""Reading a field book from CSV as spreadsheets save it, and joining it to a trial's plots."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import charset_normalizer
import numpy as np

from agriuq.errors import UserError, abbreviate, first_line
from agriuq.geo.vector_writing import Column, Columns, as_column

MAX_MEGABYTES, MAX_COLUMNS = 20, 500
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",;\t|"
_KEY = re.compile(r"(plot|row|range)(?:id|no|nr|num|number)?")
_PLACE = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,14})")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class FieldBook:
    """A field book's header and its rows that are not empty."""

    file: Path
    header: list[str]
    rows: dict[int, list[str]]
    """The cells, as many as the header has, by the number of the row in the spreadsheet."""
    keys: dict[str, int]
    """The place in the header of each of `plot`, `row` and `range` that it has."""
    decimal_mark: str

    @classmethod
    def read(cls, file: Path) -> "FieldBook":
        """Read the table below the first row that names a plot, or a row and a range."""
        text = _read_text(file)
        tables = {delimiter: _split(file, text, delimiter) for delimiter in _DELIMITERS}
        headers = [
            # A title may name the plots too, but has fewer cells than the header.
            (-sum(map(bool, cells)), number, delimiter)
            for delimiter, table in tables.items()
            for number, cells in enumerate(table)
            if _names_plots(cells)
        ]
        if not headers:
            raise UserError(
                f"{file} has no header with a column plot, or with the columns row and range. "
                "Rename the columns that say which plot a line is of."
            )
        _, start, delimiter = min(headers)
        table = tables[delimiter]
        header = table[start]
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{file} has over {MAX_COLUMNS} columns. Keep those that you need.")
        if _split(file, f"{text}\nend", delimiter)[-1] != ["end"]:
            raise UserError(
                f"{file}, line {len(table)}, has a quote that is never closed. Remove it, or save "
                "the file again from the spreadsheet."
            )
        rows = {}
        for number, cells in enumerate(table[start + 1 :], start + 2):
            if any(cells[len(header) :]):
                raise UserError(
                    f"{file}, line {number}, has more cells than the header. Put quotes around "
                    f"text that holds {delimiter!r}, or save the file again from the spreadsheet."
                )
            if any(cells) and cells != header:
                rows[number] = (cells + [""] * len(header))[: len(header)]
        return cls(file, header, rows, _find_keys(file, header), "," if delimiter == ";" else ".")

    def join(self, plots: Columns) -> tuple[Columns, list[str]]:
        """Return the plots' columns with the book's beside them, and notes on what did not match.

        Row and range decide where the book has both. Its own plot numbers are then kept as
        `fieldbook_plot`, unless they are the layout's.
        """
        by = ["row", "range"] if {"row", "range"} <= self.keys.keys() else ["plot"]
        places = list(zip(*(plots[key].tolist() for key in by), strict=True))
        lines, notes = self._match(by, places)
        columns = dict(plots)
        for place, title in enumerate(self.header):
            texts = [self.rows[line][place] if line else "" for line in lines]
            key = next((key for key, at in self.keys.items() if at == place), None)
            if key in by or not (title or any(texts)):
                continue
            if key:
                pairs = zip(map(_place_number, texts), plots[key].tolist(), lines, strict=True)
                if all(theirs == ours for theirs, ours, line in pairs if line):
                    continue
                title = f"fieldbook_{key}"
                notes.append(
                    f"The column {self.header[place]} of {self.file} differs from the layout's "
                    f"{key}, and is kept as {title}. If they should agree, check --serpentine and "
                    "the corners' order."
                )
            title = title or f"column_{place + 1}"
            names = (title if number == 1 else f"{title}_{number}" for number in count(1))
            columns[next(name for name in names if name not in columns)] = self._typed(texts)
        return columns, notes

    def _match(
        self, by: Sequence[str], places: Sequence[tuple[int, ...]]
    ) -> tuple[list[int | None], list[str]]:
        """Return the book's line for each of the plots' places, and notes on those left over."""

        def describe(values: Sequence[object]) -> str:
            return " ".join(
                f"{key} {value or '(empty)'}" for key, value in zip(by, values, strict=True)
            )

        known, strays = set(places), []
        lines: dict[tuple[int | None, ...], int] = {}
        for line, cells in self.rows.items():
            written = [cells[self.keys[key]] for key in by]
            place = tuple(map(_place_number, written))
            if place in lines:
                raise UserError(
                    f"{self.file} has {describe(place)} twice, in lines {lines[place]} and {line}. "
                    "Keep one line for each plot."
                )
            if place in known:
                lines[place] = line
            else:
                strays.append(f"{describe(written)} (line {line})")
        if not lines:
            raise UserError(
                f"No line of {self.file} matches a plot. It has {abbreviate(strays, 3) or 'none'}, "
                f"and the layout runs from {describe(min(places))} to {describe(max(places))}. "
                "Give it the columns row and range, counted from 1."
            )
        notes = []
        if strays:
            notes.append(
                f"The layout has no plot for these of {self.file}: {abbreviate(strays, 20)}."
            )
        if missing := [describe(place) for place in places if place not in lines]:
            notes.append(f"{self.file} has no line for {abbreviate(missing, 20)}.")
        return [lines.get(place) for place in places], notes

    def _typed(self, texts: Sequence[str]) -> Column:
        """Return a column as numbers where that cannot change what it says, and else as text."""
        given, empty = {text for text in texts if text}, [not text for text in texts]
        if given and all(map(_INTEGER.fullmatch, given)):
            return as_column([int(text or 0) for text in texts], np.int64, empty)
        if given and all(map(_DECIMAL.fullmatch, given)):
            numbers = {text: float(text.replace(",", ".")) for text in given}
            # 1.1 and 1.10 may be two entries, and 1,250 a thousand times 1.25.
            are_codes = len(set(numbers.values())) < len(given)
            grouped = (
                self.decimal_mark not in text and _THOUSANDS.fullmatch(text) for text in given
            )
            if not (are_codes or any(grouped)):
                return as_column([numbers.get(text, 0) for text in texts], float, empty)
        return as_column(texts, object, empty)


def _read_text(file: Path) -> str:
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check --fieldbook.")
    if file.stat().st_size > MAX_MEGABYTES * 1e6:
        raise UserError(f"{file} is over {MAX_MEGABYTES} MB. Keep the columns that you need.")
    decoded = charset_normalizer.from_path(file, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None or "\0" in str(decoded):
        raise UserError(f"{file} is no text. In the spreadsheet, save it as CSV UTF-8.")
    return str(decoded)


def _split(file: Path, text: str, delimiter: str) -> list[list[str]]:
    """Return the rows of cells, without the spaces around them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in cells] for cells in reader]
    except csv.Error as error:
        raise UserError(
            f"{file}, line {reader.line_num}, is no CSV ({first_line(error)}). Save it again."
        ) from error


def _key_of(title: str) -> str | None:
    match = _KEY.fullmatch(re.sub(r"[\W_]", "", title.casefold()))
    return match[1] if match else None


def _names_plots(cells: Sequence[str]) -> bool:
    keys = set(map(_key_of, cells))
    return "plot" in keys or {"row", "range"} <= keys


def _find_keys(file: Path, header: Sequence[str]) -> dict[str, int]:
    """Return the place of each key's column. Of `plot` and `plot_id`, the plain name is taken."""
    keys = {}
    for key in ("plot", "row", "range"):
        places = [place for place, title in enumerate(header) if _key_of(title) == key]
        places = [place for place in places if header[place].casefold() == key] or places
        if len(places) > 1:
            raise UserError(
                f"{file} has the columns {abbreviate(header[place] for place in places)}, and "
                f"each could be the {key}. Name one of them {key}, and the others otherwise."
            )
        if places:
            keys[key] = places[0]
    return keys


def _place_number(text: str) -> int | None:
    match = _PLACE.fullmatch(text)
    return int(match[1]) if match else None
