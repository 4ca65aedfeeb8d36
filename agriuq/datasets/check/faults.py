"""Keeping a list of problems short where many files share one fault."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_SHOWN = 3


@dataclass(frozen=True)
class Fault:
    """The messages of one kind of problem."""

    shown: Sequence[str]
    others: Sequence[str]


def group_faults(messages: Iterable[str]) -> list[Fault]:
    """Group messages by the fix that they end with, whatever paths and numbers it names."""
    by_fix: dict[str, list[str]] = {}
    for message in messages:
        fix = re.split(r"(?<=[.?])\s(?=[A-Z])", message)[-1]
        by_fix.setdefault(re.sub(r"\S*[/\\\d]\S*", "", fix), []).append(message)
    return [Fault(alike[:_SHOWN], alike[_SHOWN:]) for alike in by_fix.values()]


def condense(messages: Iterable[str]) -> list[str]:
    """Return the first few messages of each fault, and a line that counts its others."""
    lines: list[str] = []
    for fault in group_faults(messages):
        lines += fault.shown
        if fault.others:
            lines.append(f"{len(fault.others)} more like this. The page of agriuq check has all.")
    return lines
