"""Reading a field book from CSV as spreadsheets save it, and joining it to a trial's plots."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, filterfalse
from pathlib import Path

import numpy as np

from agriuq.errors import UserError, abbreviate
from agriuq.field.layout.positions import KeyColumn, Placement, PlotFinder, pairs_among
from agriuq.geo.vector_writing import Column, Columns, as_column
from agriuq.text_files import Rows, guess_delimiter, read_text, split_rows

MAX_MEGABYTES, MAX_COLUMNS = 20, 500
_DELIMITERS = "\t,;|"
_SPELLINGS = {
    "plot": "plot",
    "range": "range",
    "row": "row|positioncoordinatey",
    "column": "column|col|tier|positioncoordinatex",
    "pass": "pass",
}
_KEY = re.compile(
    "(?:fieldmap|field|plot)?(?:{})(?:id|no|nr|num|number)?".format(
        "|".join(f"(?P<{key}>{spellings})" for key, spellings in _SPELLINGS.items())
    )
)
_SITE = re.compile(r"(?:location|loc|site|environment|env|year|studyyear)(?:name|id)?")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "."}
"""How R, spreadsheets, databases and SAS write that a number is missing."""
_INTEGER = re.compile(r"-?(?:0|[1-9]\d{0,14})")
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?(?:[eE][-+]\d\d)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True, eq=False)
class JoinedBook:
    """A trial's columns with those of its field book beside them."""

    columns: Columns
    placement: Placement
    notes: list[str]
    """Warnings of what did not match."""


@dataclass(frozen=True)
class FieldBook:
    """A field book's header and its rows that are not empty."""

    file: Path
    header: list[str]
    rows: dict[int, list[str]]
    """The cells, as many as the header has, by the number of the row in the spreadsheet."""
    decimal_mark: str

    @classmethod
    def read(cls, file: Path) -> "FieldBook":
        """Read the table below the first row that names a plot, or a pair of positions."""
        if not file.is_file():
            raise UserError(f"There is no file {file}. Check --fieldbook.")
        text = read_text(file, MAX_MEGABYTES, windows_1252=True)
        delimiter = guess_delimiter(file, text, _DELIMITERS, fit=_header_fit)
        table = split_rows(file, text, delimiter)
        header = max(table, key=_header_cells, default=[])
        if not _header_cells(header):
            raise UserError(
                f"{file} has no header with a column plot, or with the columns row and range, "
                "row and column, or range and pass. Rename the columns that say which plot a line "
                "is of."
            )
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{file} has over {MAX_COLUMNS} columns. Keep those that you need.")
        rows, start = {}, table.index(header)
        for number, cells in enumerate(table[start + 1 :], start + 2):
            if any(cells[len(header) :]):
                raise UserError(
                    f"{file}, line {number}, has more cells than the header. Put quotes around "
                    f"text that holds {delimiter!r}, or save the file again from the spreadsheet."
                )
            if any(cells) and cells != header:
                rows[number] = (cells + [""] * len(header))[: len(header)]
        return cls(file, header, rows, "," if delimiter == ";" else ".")

    def join(self, plots: Columns) -> JoinedBook:
        """Put each line beside its plot, or raise `UserError` if it is unsure which that is.

        The book's own plot, row and range are kept as `fieldbook_plot` and so on, unless they are
        the layout's.
        """
        layout = {name: column.tolist() for name, column in plots.items()}
        places = self._find_keys()
        keys = {key: self._key_column(place) for key, place in places.items()}
        placement = PlotFinder(self.file, keys, layout).place()
        lines, notes = placement.lines, self._left_over(placement, layout)
        shared = {place: key for key, place in places.items() if key in layout}
        columns = dict(plots)
        for place, title in enumerate(self.header):
            texts = [self.rows[line][place] if line else "" for line in lines]
            if not any(texts) and (not title or title.casefold() in layout):
                continue
            if key := shared.get(place):
                pairs = zip(lines, layout[key], strict=True)
                if all(keys[key].numbers.get(line) == ours for line, ours in pairs if line):
                    continue
                title = f"fieldbook_{key}"
                if key == "plot" and key not in placement.by:
                    notes.append(
                        f"The column {self.header[place]} of {self.file} differs from the layout's "
                        f"plot, and is kept as {title}. If they should agree, check --serpentine "
                        "and the corners' order."
                    )
            title = title or f"column_{place + 1}"
            names = (title if number == 1 else f"{title}_{number}" for number in count(1))
            columns[next(name for name in names if name not in columns)] = self._typed(texts)
        return JoinedBook(columns, placement, notes)

    def _key_column(self, place: int) -> KeyColumn:
        cells = {line: row[place] for line, row in self.rows.items() if not _is_missing(row[place])}
        return KeyColumn(self.header[place], cells)

    def _find_keys(self) -> dict[str, int]:
        """Return the place in the header of each key's column, leaving out those that are empty.

        Of `plot` and `plot_id`, the plain name is taken. Where positions decide, `plot_number` is
        taken before `plot_id`, which is a database's.
        """
        found: dict[str, list[int]] = {}
        for place, title in enumerate(self.header):
            key = _key_of(title)
            if key and self._key_column(place).cells:
                found.setdefault(key, []).append(place)
        has_pair = bool(pairs_among(found))
        if not (has_pair or "plot" in found):
            raise UserError(
                f"No line of {self.file} has a plot or a position. Fill in the column plot, or "
                "row and range."
            )
        keys = {}
        for key, places in found.items():
            places = [place for place in places if self.header[place].casefold() == key] or places
            if key == "plot" and has_pair:
                places = [min(places, key=lambda at: _bare(self.header[at]).endswith("id"))]
            if len(places) > 1:
                raise UserError(
                    f"{self.file} has the columns {abbreviate(self.header[at] for at in places)}, "
                    f"and each could be the {key}. Name just one of them {key}."
                )
            keys[key] = places[0]
        return keys

    def _left_over(self, placement: Placement, layout: Mapping[str, Sequence[int]]) -> list[str]:
        """Return notes on the lines without a plot, and on the plots without a line."""
        placed, axes, notes = set(placement.lines), sorted(placement.by, reverse=True), []
        written = {_key_of(column.title): column.cells for column in placement.by.values()}
        strays = [
            " ".join(f"{name} {cells.get(line, '(empty)')}" for name, cells in written.items())
            + f" (line {line})"
            for line in self.rows
            if line not in placed
        ]
        if strays:
            self._require_one_site()
            notes.append(
                f"The layout has no plot for these of {self.file}: {abbreviate(strays, 20)}."
            )
        missing = [
            " ".join(f"{axis} {layout[axis][plot]}" for axis in axes)
            for plot, line in enumerate(placement.lines)
            if not line
        ]
        if missing:
            notes.append(f"{self.file} has no line for {abbreviate(missing, 20)}.")
        return notes

    def _require_one_site(self) -> None:
        """Refuse a book of several locations or years, of which the layout would get the first."""
        for place, title in enumerate(self.header):
            if _SITE.fullmatch(_bare(title)):
                sites = dict.fromkeys(self._key_column(place).cells.values())
                if len(sites) > 1:
                    raise UserError(
                        f"{self.file} has more plots than the layout, with {abbreviate(sites)} in "
                        f"the column {title}. Keep the lines of this orthomosaic's trial."
                    )

    def _typed(self, texts: Sequence[str]) -> Column:
        """Return a column as numbers where that cannot change what it says, and else as text.

        `NA` and its like are empty among numbers, and stay as they are among text.
        """
        given, empty = set(filterfalse(_is_missing, texts)), list(map(_is_missing, texts))
        if given and all(map(_INTEGER.fullmatch, given)):
            return as_column([int(text) if text in given else 0 for text in texts], np.int64, empty)
        if given and all(map(_DECIMAL.fullmatch, given)):
            numbers = {text: float(text.replace(",", ".")) for text in given}
            # 1.1 and 1.10 may be two entries, and 1,250 a thousand times 1.25.
            are_codes = len(set(numbers.values())) < len(given)
            grouped = (
                self.decimal_mark not in text and _THOUSANDS.fullmatch(text) for text in given
            )
            if not (are_codes or any(grouped)):
                return as_column([numbers.get(text, 0) for text in texts], float, empty)
        return as_column(texts, object, [not text for text in texts])


def has_positions(titles: Iterable[str]) -> bool:
    """Tell whether two of some columns give a plot's position, such as Row and Col."""
    return bool(pairs_among(set(map(_key_of, titles))))


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def _bare(title: str) -> str:
    """Return a title in lower case, without its spaces and punctuation."""
    return re.sub(r"[\W_]", "", title.casefold())


def _key_of(title: str) -> str | None:
    match = _KEY.fullmatch(_bare(title))
    return match.lastgroup if match else None


def _header_cells(cells: Sequence[str]) -> int:
    """Count a row's filled cells if it names a plot or a pair of positions, and else return 0.

    A title may name the plots too, but has fewer cells than the header.
    """
    keys = set(map(_key_of, cells))
    return sum(map(bool, cells)) if "plot" in keys or pairs_among(keys) else 0


def _header_fit(rows: Rows) -> int:
    return max(map(_header_cells, rows), default=0)
