"""Finding the plot of each line of a field book, by its position or else by its number.

The layout's `range` is a line of plots, and its `row` a plot's place in that line. A book that has
rows and columns means the other axis by `row`, and need not count from 1.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from agriuq.errors import UserError, abbreviate

PAIRS = (
    ("range", "row"),
    ("range", "pass"),
    ("range", "column"),
    ("row", "column"),
    ("row", "pass"),
)
"""The keys that give a position together. The first one usually counts the layout's ranges."""
_WHOLE_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")
_RENAME = (
    "Name its positions row and range, so that row counts from corner 1 to corner 2, and range "
    "from corner 1 to corner 4."
)


@dataclass(frozen=True, eq=False)
class KeyColumn:
    """A column of a field book that says which plot a line is of."""

    title: str
    cells: Mapping[int, str]
    """The cells that are not empty, by the number of their line."""

    @cached_property
    def numbers(self) -> dict[int, int]:
        """The cells that hold a whole number, by the number of their line."""
        matches = {line: _WHOLE_NUMBER.fullmatch(text) for line, text in self.cells.items()}
        return {line: int(match[1]) for line, match in matches.items() if match}

    @cached_property
    def span(self) -> range:
        """The numbers from the least to the greatest."""
        values = self.numbers.values()
        return range(min(values, default=1), max(values, default=0) + 1)

    def first_of(self, count: int) -> int | None:
        """Return the number that stands for the first of `count` places, or None if that is unsure.

        Numbers that span just those places may start anywhere. Others are taken as they are, if
        they lie within the places, or start at 1 and are no other numbering of them, like 1, 3, 5.
        """
        if len(self.span) == count:
            return self.span.start
        is_within = self.span.start >= 1 and self.span.stop <= count + 1
        goes_on = self.span.start == 1 and len(set(self.numbers.values())) != count
        return 1 if is_within or goes_on else None

    def __str__(self) -> str:
        return f"{self.title} {self.span.start} to {self.span.stop - 1}"


@dataclass(frozen=True, eq=False)
class Placement:
    """The line of a field book that each plot gets."""

    by: Mapping[str, KeyColumn]
    """The book's column that stands for each of the layout's `range` and `row`, or its `plot`."""
    lines: list[int | None]
    """The line for each plot, in the layout's order."""

    def __str__(self) -> str:
        return " and ".join(f"its {own} as the layout's {axis}" for axis, own in self.by.items())


@dataclass(frozen=True, eq=False)
class PlotFinder:
    """The search for the plots of a field book's lines. It refuses where it would have to guess."""

    file: Path
    keys: Mapping[str, KeyColumn]
    """The book's columns among `plot` and the keys of `PAIRS`."""
    layout: Mapping[str, Sequence[int]]
    """Each plot's `plot`, `row` and `range`."""

    def place(self) -> Placement:
        """Place the lines by the pairs of positions that fit, which must agree, or by plot."""
        placements, refusals = [], []
        for pair in pairs_among(self.keys):
            try:
                placements.append(self._by_position(*pair))
            except UserError as refusal:
                refusals.append(refusal)
        if not placements:
            if refusals:
                raise refusals[0]
            return self._by_number()
        for one, other in pairwise(placements):
            if one.lines != other.lines:
                raise UserError(
                    f"{self.file} fits the layout with {one}, and also with {other}. "
                    f"{_RENAME} Delete any further position."
                )
        return placements[0]

    def _by_number(self) -> Placement:
        """Place the lines by their plot numbers, which no lone position may contradict."""
        plot, count = self.keys["plot"], len(self.layout["plot"])
        self._require_single_lines(plot)
        placement = self._fitted({"plot": plot})
        if not (placement and any(placement.lines)):
            written = (f"plot {text} (line {line})" for line, text in plot.cells.items())
            raise UserError(
                f"The plots of {self.file} are not the layout's. It has {abbreviate(written, 3)}, "
                f"and the layout runs from plot 1 to plot {count}. Check --rows and --ranges, or "
                "give it the columns row and range, counted from 1."
            )
        for key, column in self.keys.items():
            axes = ("range",) if key == "range" else ("row", "range")
            if key != "plot" and not any(self._counts(column, axis, placement) for axis in axes):
                raise UserError(
                    f"The column {column.title} of {self.file} contradicts the layout's plot "
                    "numbers. Check --serpentine, --rows and --ranges, or give the book both row "
                    f"and range. If {column.title} is no position, rename it."
                )
        return placement

    def _counts(self, column: KeyColumn, axis: str, placement: Placement) -> bool:
        """Tell whether a column counts along an axis of the layout, from any number."""
        pairs = zip(placement.lines, self.layout[axis], strict=True)
        return len({column.numbers[at] - own for at, own in pairs if at in column.numbers}) <= 1

    def _by_position(self, first: str, second: str) -> Placement:
        """Place the lines by two keys. Without a `range`, either may count the ranges."""
        ranges, rows = self.keys[first], self.keys[second]
        for column in (ranges, rows):
            if not column.numbers:
                raise UserError(
                    f"The column {column.title} of {self.file} holds "
                    f"{abbreviate(dict.fromkeys(column.cells.values()), 3)}. Write positions as "
                    "whole numbers. If it is no position, rename it."
                )
        self._require_single_lines(ranges, rows)
        placement = self._fitted({"range": ranges, "row": rows})
        turned = None if first == "range" else self._fitted({"range": rows, "row": ranges})
        if placement and turned and placement.lines != turned.lines:
            if not self._is_numbered_along(ranges, rows):
                raise UserError(
                    f"{self.file} fits the layout both with {placement} and with {turned}. "
                    f"{_RENAME}"
                )
        elif not placement and self._is_numbered_along(rows, ranges):
            placement = turned
        if not (placement and any(placement.lines)):
            raise UserError(
                f"{self.file} has {ranges} and {rows}, which do not fit --rows "
                f"{max(self.layout['row'])} --ranges {max(self.layout['range'])}. Give --rows "
                f"{len(rows.span)} --ranges {len(ranges.span)}, with corner 2 at the end of "
                f"{ranges.title} {ranges.span.start}, or correct the book. {_RENAME}"
            )
        if (first, second) != ("range", "row"):
            self._require_one_first_plot(ranges, rows)
        return placement

    def _fitted(self, by: Mapping[str, KeyColumn]) -> Placement | None:
        """Return the placement with those columns as the layout's axes, or None if they misfit."""
        excess, places = [], []
        for axis, column in by.items():
            count = max(self.layout[axis])
            first = column.first_of(count)
            if first is None:
                return None
            excess.append(column.span.stop - first - count)
            places.append([place - 1 + first for place in self.layout[axis]])
        if min(excess) < 0 < max(excess):  # Too long one way and too short the other.
            return None
        lines = {place: line for line, place in _places(*by.values()).items()}
        return Placement(by, [lines.get(place) for place in zip(*places, strict=True)])

    def _require_single_lines(self, *columns: KeyColumn) -> None:
        lines: dict[tuple[int, ...], int] = {}
        for line, place in _places(*columns).items():
            if lines.setdefault(place, line) != line:
                raise UserError(
                    f"{self.file} has {_describe(columns, place)} twice, in lines {lines[place]} "
                    f"and {line}. Keep one line for each plot, of one location and one trial, and "
                    "count plots and positions through all its blocks."
                )

    def _numbered_places(self, *columns: KeyColumn) -> list[tuple[int, ...]]:
        """Return the places in the order of the book's plot numbers. A filler's 0 is none."""
        numbers = self.keys["plot"].numbers if "plot" in self.keys else {}
        places = _places(*columns)
        return [places[at] for at in sorted(filter(numbers.get, places), key=numbers.__getitem__)]

    def _is_numbered_along(self, ranges: KeyColumn, rows: KeyColumn) -> bool:
        """Tell whether most of the book's plots are followed by their neighbour in that range."""
        steps = list(pairwise(self._numbered_places(ranges, rows)))
        along = sum(one[0] == other[0] and abs(one[1] - other[1]) == 1 for one, other in steps)
        return 2 * along > len(steps)

    def _require_one_first_plot(self, *columns: KeyColumn) -> None:
        """Refuse a book whose numbers start at another corner than its positions do.

        Corner 1 could be either, and the wrong one would mirror the trial.
        """
        places = self._numbered_places(*columns)
        origin = tuple(column.span.start for column in columns)
        if origin not in places[1:]:
            return
        ends = ((column.span[0], column.span[-1]) for column in columns)
        if all(number in own for number, own in zip(places[0], ends, strict=True)):
            raise UserError(
                f"The first plot of {self.file} lies at {_describe(columns, places[0])}, so corner "
                f"1 could be there or at {_describe(columns, origin)}. Start --corners at the "
                f"latter. {_RENAME}"
            )


def pairs_among(keys: Collection[str | None]) -> list[tuple[str, str]]:
    """Return the `PAIRS` that the keys make up."""
    return [(first, second) for first, second in PAIRS if first in keys and second in keys]


def _places(*columns: KeyColumn) -> dict[int, tuple[int, ...]]:
    """Return the numbers of each line that has one in all of the columns."""
    lines = (line for line in columns[0].numbers if all(line in c.numbers for c in columns))
    return {line: tuple(column.numbers[line] for column in columns) for line in lines}


def _describe(columns: Sequence[KeyColumn], place: Sequence[int]) -> str:
    return " ".join(f"{column.title} {at}" for column, at in zip(columns, place, strict=True))
