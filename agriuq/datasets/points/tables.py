"""Reading a CSV of points as a spreadsheet, ImageJ or napari saves it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agriuq.datasets.instances import Points
from agriuq.errors import UserError, abbreviate
from agriuq.text_files import Rows, guess_delimiter, read_text, split_rows

MAX_MEGABYTES = 50
_DELIMITERS = ",;\t| "
_AXES = ("x", "y"), ("cx", "cy"), ("col", "row"), ("column", "row"), ("axis1", "axis0")
"""The names of the two coordinates, across and down, with the preferred ones first."""
_FILLERS = {"px", "pixel", "pixels", "in", "centre", "center", "centroid", "point", "image"}
_FILLERS |= {"pos", "position", "coord", "coordinate"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")
_ROWS_TRIED = 50


@dataclass(frozen=True, eq=False)
class PointTable:
    """A CSV's points as it gives them, and the cells of its other columns by their names."""

    points: Points
    columns: dict[str, list[str]]


def read_table(file: Path) -> PointTable:
    """Read the columns `x` and `y` by their names or, without a header, as the first two."""
    text = read_text(file, MAX_MEGABYTES, windows_1252=True)
    rows = split_rows(file, text, guess_delimiter(file, text, _DELIMITERS, fit=_fit))
    lines = [(number, cells) for number, cells in enumerate(rows, start=1) if any(cells)]
    if not lines:
        raise UserError(
            f"{file} is empty. If its photo shows no plant, write the header x,y into it. If the "
            "photo is not labelled yet, delete the file."
        )
    header, body = _split_header(file, lines)
    axes = _find_axes(header) or (0, 1)
    table = []
    for number, cells in body:
        if any(cells[len(header) :]):
            raise UserError(
                f"{file}, line {number}, has more cells than the columns {abbreviate(header)}. "
                "Write decimals with a point, or part the columns with semicolons."
            )
        cells = [*cells, *[""] * (len(header) - len(cells))]
        if not all(_NUMBER.fullmatch(cells[axis]) for axis in axes):
            x, y = (cells[axis][:40] for axis in axes)
            raise UserError(
                f'{file}, line {number}, has "{x}" as x and "{y}" as y, which are not two numbers. '
                "Give the point in pixels, or delete the line."
            )
        table.append(cells)
    numbers = [cells[axis] for cells in table for axis in axes]
    _refuse_thousands(file, numbers)
    points = np.array([float(cell.replace(",", ".")) for cell in numbers]).reshape(-1, 2)
    others = (index for index in range(len(header)) if index not in axes)
    return PointTable(points, {header[i]: [cells[i] for cells in table] for i in others})


def _split_header(
    file: Path, lines: Sequence[tuple[int, list[str]]]
) -> tuple[list[str], Sequence[tuple[int, list[str]]]]:
    """Return the columns' names, and the numbered lines below them. Title lines are left out."""
    for place, (_, cells) in enumerate(lines):
        if _find_axes(cells):
            return cells, lines[place + 1 :]
        if _starts_with_point(cells):
            is_below_titles = all(sum(map(bool, above)) == 1 for _, above in lines[:place])
            third = [cell for cell in cells[2:] if cell]
            # Of three numbers, the first may as well be an index.
            if is_below_titles and len(third) <= 1 and not any(map(_NUMBER.fullmatch, third)):
                return ["x", "y", "class"][: 2 + len(third)], lines[place:]
            break
    first = abbreviate(cell[:40] for cell in lines[0][1])
    raise UserError(
        f"{file} has no columns x and y, and starts with {first}. Name them in a header. They are "
        "the pixels from the photo's left and from its top."
    )


def _find_axes(header: Sequence[str]) -> tuple[int, int] | None:
    """Return the places of x and y in a header, or None if it is none."""
    words = (re.findall(r"[a-z]+|\d+", cell.lower()) for cell in header)
    names = ["".join(word for word in own if word not in _FILLERS) for own in words]
    for across, down in _AXES:
        if names.count(across) == names.count(down) == 1:
            return names.index(across), names.index(down)
    return None


def _starts_with_point(cells: Sequence[str]) -> bool:
    return len(cells) >= 2 and all(map(_NUMBER.fullmatch, cells[:2]))


def _fit(rows: Rows) -> int:
    """Score a way to split the text: a header counts most, and then each row of two numbers."""
    rows = rows[:_ROWS_TRIED]
    with_numbers = sum(sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 2 for cells in rows)
    has_header = any(map(_find_axes, rows))
    return 2 * _ROWS_TRIED * has_header + with_numbers + sum(map(_starts_with_point, rows))


def _refuse_thousands(file: Path, numbers: Sequence[str]) -> None:
    """Raise `UserError` if the only numbers with a point or a comma are such as `1,204`."""
    marked = [cell for cell in numbers if "," in cell or "." in cell]
    if 0 < len(marked) < len(numbers) and all(map(_THOUSANDS.fullmatch, marked)):
        raise UserError(
            f"{file} has numbers such as {marked[0]} among whole ones, which seem to have a "
            "thousands separator. Save them without it."
        )
