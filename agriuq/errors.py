"""The error for a mistake in the user's input, and helpers that word its messages."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Real


class UserError(Exception):
    """A mistake in the input. The message names the file or key, the cause and the fix."""


class ClusterError(UserError):
    """A failure of Dask's scheduler or workers, rather than of the file that they worked on."""


class BusyError(UserError):
    """A refusal for a reason that passes, such as a file that another program is writing."""


class CompileError(Exception):
    """A network that could not be turned into a compiled graph. The message says why."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise `UserError` unless the modules of an optional extra are installed.

    `purpose` names the command or option that needs them, for the message.
    """
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise UserError(
            f'{purpose} needs {abbreviate(missing)}. Run: pip install "agriuq[{extra}]"'
        )


def match_name(word: str, names: Collection[str]) -> str | None:
    """Return `word` if it is one of the names, or else the only name that matches it loosely.

    A loose match ignores letter case and the spaces around `word`. With no such match, or with
    several, the result is None.
    """
    if word in names:
        return word
    matches = [name for name in names if name.casefold() == word.strip().casefold()]
    return matches[0] if len(matches) == 1 else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, or lists all if none is close."""
    choices = list(choices)
    if near := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(choices)}."


def abbreviate(items: Iterable[object], most: int = 5) -> str:
    """Join the first `most` items with commas, and say how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, to quote inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def require_fraction(option: str, value: float) -> None:
    """Raise `UserError` unless the option's value lies strictly between 0 and 1."""
    if not 0 < value < 1:
        percent = value if 1 < value < 100 else 5
        raise UserError(
            f"{option} {value:g} is not a fraction between 0 and 1. "
            f"For {percent:g}%, write {percent / 100:g}."
        )


def check_nodata(value: object) -> float | None:
    """Return the value of `--nodata` as a float. NaN and infinity, always nodata, give None."""
    if value is None:
        return None
    if not isinstance(value, Real):
        raise UserError(f"nodata={value!r} is not a number. For a black border, write nodata=0.")
    return float(value) if math.isfinite(value) else None


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turn an `OSError`, such as a full disk's, into a `UserError` that names the file."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or first_line(error.__cause__ or error)
        fix = "Check the path, its permissions and the free disk space."
        if isinstance(error, PermissionError):
            fix += " If a program such as QGIS or Excel has the file open, close it."
        raise UserError(f"{place}{cause}. {fix}") from error


def printable(text: str) -> str:
    """Return text in which those bytes of file names that are not UTF-8 are written as escapes."""
    return text.encode(errors="backslashreplace").decode()
