"""Parsing of label maps, the files that say which mask colour or value is which class."""

import re
from dataclasses import dataclass
from pathlib import Path

from agriuq.config.schema import Colour
from agriuq.errors import UserError
from agriuq.text_files import Rows, guess_delimiter, read_text, split_rows

_FORMAT_ADVICE = "Write a line `name:red,green,blue` for each class."
_DELIMITERS = ";\t|:,"
"""A comma comes last, since it also parts the numbers of a colour, and may stand in a name."""
_LONGEST_FIELD = _MOST_FIELDS = 200
_COMMENT = re.compile(r'"*(#(?![0-9a-fA-F]{6}\b|N/A|[A-Z/0]+[!?])|sep=)')
"""A comment or Excel's `sep=` line, but neither a hex colour nor a spreadsheet's error."""
_CODE = r"\d+(\.0+)?|#[0-9a-fA-F]{6}"
_FILE = re.compile(
    r"_?(label_?map|labels|classes|class_?(names|dict)|obj)\.(txt|csv|tsv|names)", re.IGNORECASE
)
_HEADINGS = (
    r"(class|label)(.?name)?|name",
    r"(pixel.?|class.?)?(value|index|id)",
    r"r|red",
    r"g|green",
    r"b|blue",
    r"colou?r(.?rgb)?|rgb|hex",
)


@dataclass(frozen=True)
class LabelMapEntry:
    """One class of a label map: its name, its mask value and any colour."""

    name: str
    value: int
    """The mask value that the file gives, or else the entry's position in it, from 0."""
    colour: Colour | None


def find_label_map(root: Path) -> Path | None:
    """Return the first file named like a label map, in the root or one folder below it."""
    candidates = [path for path in sorted(root.glob("*")) if _FILE.fullmatch(path.name)]
    candidates += [path for path in sorted(root.glob("*/*")) if _FILE.fullmatch(path.name)]
    return candidates[0] if candidates else None


def read_label_map(path: Path) -> list[LabelMapEntry]:
    """Parse a label map into one entry for each class.

    Each line holds a name, and may hold a value and a colour, in any order and with any usual
    separator.
    """
    lines = [line.strip() for line in read_text(path, 1).splitlines()]
    text = "\n".join("" if _COMMENT.match(line) else line for line in lines)
    delimiter = guess_delimiter(path, text, _DELIMITERS, fit=_count_split_rows)
    rows = [_split_cells(fields) for fields in split_rows(path, text, delimiter) if fields]
    rows = [_split_colours(cells) for cells in _below_header(rows)]
    rows = [row for row in rows if row and row[0] != "__ignore__"]
    if len(rows) > 1 and len(rows[0]) == 1 and all(len(row) > 1 for row in rows[1:]):
        rows = rows[1:]  # The first line is a title.
    entries = [
        _parse_entry(row, position, path)
        for position, row in enumerate(_split_values(_rejoin_names(rows)))
    ]
    colours = [entry.colour for entry in entries if entry.colour]
    if not entries or len(colours) not in (0, len(entries)):
        raise UserError(f"{path} lacks a class or a colour. {_FORMAT_ADVICE}")
    if len(set(colours)) < len(colours) or len({entry.value for entry in entries}) < len(entries):
        raise UserError(f"{path} gives two classes one colour or value. Give each its own.")
    return entries


def _count_split_rows(rows: Rows) -> int:
    return sum(len(fields) > 1 for fields in rows)


def _split_cells(fields: list[str]) -> list[str]:
    """Split a row's fields at colons, and those that list codes or headings, such as `0,255,0`."""
    cells = []
    for field in ":".join(field[:_LONGEST_FIELD] for field in fields[:_MOST_FIELDS]).split(":"):
        parts = [_trim(part) for part in re.split(r"[,;\t|]", field)]
        has_code = any(re.fullmatch(_CODE, part) for part in parts)
        headings = sum(bool(re.fullmatch("|".join(_HEADINGS), part, re.I)) for part in parts)
        cells += parts if has_code or headings > 1 or not all(parts) else [_trim(field)]
    return cells


def _trim(cell: str) -> str:
    """Strip quotes and brackets, but not the bracket that ends a name such as `weed (grass)`."""
    text = cell.strip(" \"'()[]\xa0")
    return f"{text})" if re.search(r"\(\D[^)]*$", text) and ")" in cell else text


def _rejoin_names(rows: list[list[str]]) -> list[list[str]]:
    """Join each row's words into one name, if their first alone would give two rows one name."""
    words = [[cell for cell in row if not re.fullmatch(_CODE, cell)] for row in rows]
    if len({tuple(cells[:1]) for cells in words}) == len({tuple(cells) for cells in words}):
        return rows
    return [
        [", ".join(cells), *(cell for cell in row if cell not in cells)] if cells else row
        for row, cells in zip(rows, words, strict=True)
    ]


def _below_header(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows below a header, or all rows if there is no header.

    Only the columns that `_HEADINGS` knows are kept, in its order.
    """
    for number, header in enumerate(rows[:10]):
        columns = [
            next((n for n, cell in enumerate(header) if re.fullmatch(heading, cell, re.I)), None)
            for heading in _HEADINGS
        ]
        known = [column for column in columns if column is not None]
        if columns[0] is not None and len(known) > 1:
            below = rows[number + 1 :]
            return [[row[n] for n in known] if len(row) == len(header) else row for row in below]
    return rows


def _split_colours(cells: list[str]) -> list[str]:
    """Split cells such as `crop 0 255 0` into a name and three numbers, and drop empty ones."""
    # Spaces separate only a colour at either end: a name may hold them, and end in a number.
    spaced = r"(.*?) *\b(\d+) +(\d+) +(\d+)|(\d+) +(\d+) +(\d+) +(\D.*)"
    pieces: list[str] = []
    for cell in cells:
        match = re.fullmatch(spaced, cell)
        pieces += match.groups() if match else [cell]
    return [piece for piece in pieces if piece]


def _split_values(rows: list[list[str]]) -> list[list[str]]:
    """Split first cells such as `1 crop` or `crop 1` into a name and a value.

    This is done only if every row has that form and the names then differ.
    """
    for pattern in (r"(?P<value>\d+) +(?P<name>\D.*)", r"(?P<name>.*\S) +(?P<value>\d+)"):
        matches = [match for row in rows if (match := re.fullmatch(pattern, row[0]))]
        if len({match["name"] for match in matches}) == len(rows):
            return [[m["name"], m["value"], *row[1:]] for m, row in zip(matches, rows, strict=True)]
    return rows


def _parse_entry(cells: list[str], position: int, path: Path) -> LabelMapEntry:
    """Parse one row's cells into a name, a value and a colour."""
    numbers: list[int] = []
    names = []
    colour = []
    for cell in cells:
        if re.fullmatch(r"\d{1,5}(\.0+)?", cell):
            numbers.append(int(float(cell)))
        elif re.fullmatch(r"#[0-9a-fA-F]{6}", cell):
            colour = list(bytes.fromhex(cell[1:]))
        else:
            names.append(cell)
    if not names and len(numbers) in (1, 4):
        names = [str(numbers.pop(0))]
    if len(numbers) >= 3 and not colour:
        numbers, colour = numbers[:-3], numbers[-3:]
    if not names or len(numbers) > 1 or max(colour, default=0) > 255:
        raise UserError(
            f"{path}: the line with {' '.join(cells)[:60]} is unclear. {_FORMAT_ADVICE}"
        )
    rgb = (colour[0], colour[1], colour[2]) if colour else None
    return LabelMapEntry(names[0], numbers[0] if numbers else position, rgb)
