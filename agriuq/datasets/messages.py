"""Keeping a list of problems short where many files share one fault."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_SHOWN = 3
_UP_TO_LAST_PATH = re.compile(r".*(?:[/\\]|\w\.[A-Za-z])\S*", re.DOTALL)


@dataclass(frozen=True)
class Fault:
    """The messages of one kind of problem."""

    shown: Sequence[str]
    others: Sequence[str]


def group_faults(messages: Iterable[str]) -> list[Fault]:
    """Group the messages that agree after their last path, apart from numbers."""
    by_fault: dict[str, list[str]] = {}
    for message in messages:
        paths = _UP_TO_LAST_PATH.match(message)
        fault = re.sub(r"\d+", "0", message[paths.end() if paths else 0 :])
        by_fault.setdefault(fault or message, []).append(message)
    return [Fault(alike[:_SHOWN], alike[_SHOWN:]) for alike in by_fault.values()]


def condense(messages: Iterable[str]) -> list[str]:
    """Return the first few messages of each fault, the last of them with a count of the others."""
    lines: list[str] = []
    for fault in group_faults(messages):
        lines += fault.shown
        if fault.others:
            lines[-1] += f" The same goes for {len(fault.others)} more."
    return lines


def join_messages(messages: Iterable[str], most: int = 10) -> str:
    """Condense the messages into one text of `most` entries, and say how many more there are."""
    lines = condense(messages)
    if len(lines) > most:
        lines[most:] = [f"{len(lines) - most} more: agriuq check lists them."]
    return "\n".join(lines)
