"""Reading a flight's date from the name of its file or folder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for spelling in (name, name[:3])
}
_GAP = r"[-_., ]{1,2}"
_YEAR, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAMED = rf"(?<![a-z])(?P<month>{'|'.join(_MONTH_NUMBERS)})(?![a-z])"
_MONTH_2, _DAY_2 = r"(?P<month>\d\d)", r"(?P<day>\d\d)"
_TIME = r"(?:\d{4}|\d{6})?"


def _orders(month: str, day: str, gap: str, second_gap: str) -> list[str]:
    orders = (_YEAR, month, day), (day, month, _YEAR), (month, day, _YEAR)
    return [first + gap + second + second_gap + third for first, second, third in orders]


_SPELLINGS = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        *_orders(r"(?P<month>\d\d?)", _DAY, f"(?P<gap>{_GAP})", "(?P=gap)"),
        *_orders(_NAMED, _DAY, f"(?:{_GAP})?", f"(?:{_GAP})?"),
        *(pattern + _TIME for pattern in _orders(_MONTH_2, _DAY_2, "", "")),
    )
]


def date_of(path: Path, root: Path) -> date | None:
    """Return the date in a file's name or else in the nearest of its folders below `root`."""
    folders = (folder.name for folder in path.parents if root in folder.parents)
    return next(filter(None, map(date_in_name, (path.stem, *folders))), None)


def date_in_name(name: str) -> date | None:
    """Return the first date in a name, or None if it has none or that one is ambiguous.

    The year has four digits. `03-05-2026` is ambiguous, and `25-05-2026` and `05-25-2026` are not.
    """
    readings = sorted(_readings(name.lower()))
    if not readings:
        return None
    # Readings that share characters with the first one compete with it, as in 25_05_2026_10_30.
    rivals = {day for start, _, day in readings if start < readings[0][1]}
    return rivals.pop() if len(rivals) == 1 else None


def _readings(name: str) -> Iterator[tuple[int, int, date]]:
    """Yield the start, the end and the date of each way to read a part of the name as a date."""
    for spelling in _SPELLINGS:
        for start in range(len(name)):
            if match := spelling.match(name, start):
                month = _MONTH_NUMBERS.get(match["month"]) or int(match["month"])
                with suppress(ValueError):
                    yield *match.span(), date(int(match["year"]), month, int(match["day"]))
