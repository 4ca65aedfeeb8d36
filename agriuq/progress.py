"""Progress and warnings: on stderr, or through a callback of the caller's."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from agriuq.errors import printable

LOGGER = logging.getLogger("agriuq")
SECONDS_BETWEEN_LINES = 20
T = TypeVar("T")


@dataclass(frozen=True)
class ProgressEvent:
    """What a `progress=` callback is told: how far a task has come, or one line of news."""

    text: str
    """The task's title, such as `Training`, or the line."""
    share: float | None = None
    """How much of the task is done, in 0–1. It is None for a line."""
    status: str = ""
    """The task's time left, and figures such as its loss."""
    seconds_left: float | None = None
    """The time that the task is expected to take from now."""


ProgressCallback = Callable[[ProgressEvent], None]
_CALLBACK = ContextVar[ProgressCallback | None]("progress", default=None)


@contextmanager
def reporting_to(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the progress inside the block to a callback, if one is given, and not to stderr."""
    token = _CALLBACK.set(callback or _CALLBACK.get())
    try:
        yield
    finally:
        _CALLBACK.reset(token)


class Advance(Protocol):
    """The callback that `progress` yields, through which a job reports finished work."""

    def __call__(self, amount: float = 1, note: str = "", earlier: bool = False) -> None:
        """Add `amount` to the work that is done, and show `note` beside the time left.

        Work that was done `earlier`, before a resume, does not count towards the time estimate.
        """


def warn(text: str) -> None:
    """Tell the user of something that may affect a result, through the logger `agriuq`."""
    LOGGER.warning(printable(text))


def say(text: str) -> None:
    """Report one line of progress."""
    if callback := _CALLBACK.get():
        callback(ProgressEvent(text))
    else:
        print(text, file=sys.stderr, flush=True)


class _SayingHandler(logging.Handler):
    """A log handler that passes each record's message to a function."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        """Pass the record's message on."""
        self._tell(record.getMessage())


@contextmanager
def saying_warnings(tell: Callable[[str], None] = say) -> Iterator[None]:
    """Pass the warnings inside the block to `tell`, which by default puts them above the bar."""
    handler = _SayingHandler(tell)
    propagated = LOGGER.propagate
    LOGGER.addHandler(handler)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.propagate = propagated


def duration(seconds: float) -> str:
    """Return an expected time in round seconds, minutes or hours."""
    if seconds < 100:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 100 * 60 else f"{seconds / 3600:.1f} hours"


@contextmanager
def progress(title: str, total: int, done: float = 0) -> Iterator[Advance]:
    """Show a job's progress towards `total`, and yield the callback that advances it.

    A terminal gets a bar with the time left, and a log file gets a line now and then. `done` is the
    work that a resumed job has already finished.
    """
    console, callback = Console(stderr=True), _CALLBACK.get()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=callback is not None or not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=int(done), status="")
    started_at = printed_at = time.monotonic()
    done_earlier = done

    def advance(amount: float = 1, note: str = "", earlier: bool = False) -> None:
        nonlocal done, done_earlier, printed_at
        done += amount
        if earlier:
            done_earlier += amount
            return
        now = time.monotonic()
        seconds_per_unit = (now - started_at) / (done - done_earlier)
        time_left = timedelta(seconds=round(seconds_per_unit * (total - done)))
        status = f"{time_left} left  {note}".rstrip()
        bar.update(task, completed=done, status=status)
        is_due = now - printed_at > SECONDS_BETWEEN_LINES or math.isclose(done, total)
        if callback:
            callback(ProgressEvent(title, min(done / total, 1), status, time_left.total_seconds()))
        elif bar.disable and is_due:
            say(f"{title} {done / total:4.0%}  {status}")
            printed_at = now

    with bar:
        yield advance


def track(title: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, and show the progress through them."""
    if items:
        with progress(title, len(items)) as advance:
            for item in items:
                yield item
                advance()
