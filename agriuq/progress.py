"""Progress and remarks, on stderr."""

import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

LOGGER = logging.getLogger("agriuq")
SECONDS_BETWEEN_LINES = 20
T = TypeVar("T")


class Advance(Protocol):
    def __call__(self, amount: float = 1, note: str = "", earlier: bool = False) -> None:
        """Work that was done `earlier` says nothing about the time left."""


def warn(text: str) -> None:
    """Tell the user of something that may affect a result, through the logger `agriuq`."""
    LOGGER.warning(text)


def say(text: str) -> None:
    """Print one line of progress."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, done: float = 0) -> Iterator[Advance]:
    """A terminal gets a bar with the time left; a log gets a line now and then."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=int(done), status="")
    began = spoke = time.monotonic()
    first = done

    def advance(amount: float = 1, note: str = "", earlier: bool = False) -> None:
        nonlocal done, first, spoke
        done += amount
        if earlier:
            first += amount
            return
        now = time.monotonic()
        left = timedelta(seconds=round((now - began) / (done - first) * (total - done)))
        status = f"{left} left  {note}".rstrip()
        bar.update(task, completed=done, status=status)
        if bar.disable and (now - spoke > SECONDS_BETWEEN_LINES or math.isclose(done, total)):
            say(f"{title} {done / total:4.0%}  {status}")
            spoke = now

    with bar:
        yield advance


def track(title: str, items: Sequence[T]) -> Iterator[T]:
    """The items, with their progress."""
    if items:
        with progress(title, len(items)) as advance:
            for item in items:
                yield item
                advance()
