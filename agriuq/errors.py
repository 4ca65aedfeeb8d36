"""The one error that means "your input", as opposed to "our bug"."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class UserError(Exception):
    """A mistake in the input. The message names the file or key, the cause and the fix."""


class ClusterError(UserError):
    """The fault is with Dask's scheduler or workers, and not with the file that they worked on."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(
            f'{purpose} needs {abbreviate(missing)}. Run: pip install "agriuq[{extra}]"'
        )


def match_name(word: str, names: Collection[str]) -> str | None:
    """The name that was typed or, failing that, the only one that differs in letter case alone."""
    alike = [name for name in names if name.casefold() == word.strip().casefold()]
    return word if word in names else alike[0] if len(alike) == 1 else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = list(choices)
    if near := get_close_matches(word.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(choices)}."


def abbreviate(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def first_line(error: BaseException) -> str:
    """A library's own reason, short enough to stand inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def require_share(option: str, value: float) -> None:
    if not 0 < value < 1:
        percent = value if 1 < value < 100 else 5
        raise UserError(
            f"{option} {value:g} is no share between 0 and 1. "
            f"For {percent:g}%, write {percent / 100:g}."
        )


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Turn an `OSError`, such as a full disk's, into a `UserError` that names the file."""
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or first_line(error.__cause__ or error)
        raise UserError(
            f"{place}{cause}. Check the path, its permissions and the free disk space."
        ) from error
