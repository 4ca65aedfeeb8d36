"""Reading dates from the names of files and folders, for flights and for the groups of a split.

There is one parser, `_readings`, which finds every way to read a part of a name as a date. A
flight's date must be certain, so `date_in_name` gives none where readings disagree. A group only
has to be the same for all photos of a day, so `date_group` takes the first plain reading.
"""

import re
import string
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for spelling in (name, name[:3])
}
_GAP = r"[-_.,/ ]{1,2}"
_YEAR, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAMED = rf"(?<![a-z])(?P<month>{'|'.join(_MONTH_NUMBERS)})(?![a-z])"
_SPELLINGS = [
    (order, re.compile(rf"(?<!\d){gap.join(parts)}{time}(?!\d)"))
    for month, day, gap, time in (
        (r"(?P<month>\d\d?)", _DAY, _GAP, ""),
        (_NAMED, _DAY, f"(?:{_GAP})?", ""),
        (r"(?P<month>\d\d)", r"(?P<day>\d\d)", "", r"(?:\d{4}|\d{6})?"),
    )
    for order, parts in (
        ("ymd", (_YEAR, month, day)),
        ("dmy", (day, month, _YEAR)),
        ("mdy", (month, day, _YEAR)),
    )
]
_GROUP_SPELLINGS = (("ymd", "", "20"), ("ymd", "[-_./]{2}", "20"), ("dmy", "[-_.]{2}", "40"))
"""The readings that give a group, by precedence: the order, the two gaps and the month's bound.

They decide the splits of saved runs, so they must never change. The last one takes a day for a
month too, since a month before its day still gives each date one group.
"""


@dataclass(frozen=True)
class _Reading:
    """One way to read a part of a name as a date, with the parts as they are written."""

    start: int
    end: int
    order: str
    year: str
    month: str
    day: str
    gaps: list[str]
    """What stands between the numbers, such as `-` and `-`."""

    def as_date(self) -> date | None:
        """Return the date, unless the calendar lacks it or unlike gaps part its three numbers."""
        gaps = {gap.lstrip(string.ascii_lowercase) for gap in self.gaps}
        if len(gaps) <= 1 or self.month in _MONTH_NUMBERS:
            month = _MONTH_NUMBERS.get(self.month) or int(self.month)
            with suppress(ValueError):
                return date(int(self.year), month, int(self.day))
        return None


def date_of(path: Path, root: Path) -> date | None:
    """Return the date in a file's name or else in the nearest of its folders below `root`."""
    folders = (folder.name for folder in path.parents if root in folder.parents)
    return next(filter(None, map(date_in_name, (path.stem, *folders))), None)


def date_in_name(name: str) -> date | None:
    """Return the first date in a name, or None if it has none or that one is ambiguous.

    The year has four digits. `03-05-2026` is ambiguous, and `25-05-2026` and `05-25-2026` are not.
    """
    readings = [reading for reading in _readings(name) if reading.as_date()]
    # Readings that share characters with the first one compete with it, as in 25_05_2026_10_30.
    rivals = {reading.as_date() for reading in readings if reading.start < readings[0].end}
    return rivals.pop() if len(rivals) == 1 else None


def date_group(name: str) -> str | None:
    """Return the text that all names with the same date share, or None if the name has no date."""
    readings = _readings(name)
    for order, gaps, month_bound in _GROUP_SPELLINGS:
        for reading in readings:
            spelled_so = reading.order == order and re.fullmatch(gaps, "".join(reading.gaps))
            if spelled_so and reading.month.zfill(2) < month_bound and reading.day.zfill(2) < "40":
                return f"{reading.year}-{int(reading.month):02}-{int(reading.day):02}"
    return None


def _readings(name: str) -> list[_Reading]:
    """Return each way to read a part of the name as a date, from left to right."""
    name = name.lower()
    readings = []
    for order, spelling in _SPELLINGS:
        match = spelling.search(name)
        while match:
            gaps = re.findall(r"\D+", match[0])[:2]
            year, month, day = match.group("year", "month", "day")
            readings.append(_Reading(match.start(), match.end(), order, year, month, day, gaps))
            # Readings may overlap, so the search goes on inside this one.
            match = spelling.search(name, match.start() + 1)
    return sorted(readings, key=lambda reading: (reading.start, reading.end))
