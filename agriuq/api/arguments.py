"""What all functions share: the frame of a call, and the checking of a caller's arguments."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from agriuq.environment import sleeping_threads
from agriuq.errors import UserError, explaining_os_errors
from agriuq.progress import ProgressCallback, reporting_to

StrPath = str | PathLike[str]
StrPaths = StrPath | Iterable[StrPath]
GivenNames = str | Iterable[str]
GivenConfig = StrPath | Mapping[str, Any]
GivenOverrides = Mapping[str, Any] | Iterable[tuple[str, Any]] | None
P = ParamSpec("P")
T = TypeVar("T")


def public_call(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function report to its `progress`, and raise `UserError` in place of `OSError`.

    It also calms torch's threads, and undoes the warning filters that libraries add.
    """

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with (
            reporting_to(cast(ProgressCallback | None, options.get("progress"))),
            warnings.catch_warnings(),
            explaining_os_errors(),
            sleeping_threads(),
        ):
            return function(*arguments, **options)

    return call


def as_list(given: Any) -> list[Any]:
    """Return the values of a repeatable option, which may be given as one value or as None."""
    if given is None:
        return []
    is_one = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)


def as_paths(given: StrPaths | None) -> list[Path]:
    """Return one path or several as a list."""
    return [Path(path) for path in as_list(given)]


def as_numbers(option: str, given: object, count: int, example: str) -> list[float]:
    """Return `count` numbers, from nested lists or from text as a GIS copies it, with brackets."""
    text = str(to_json_types(given))
    try:
        numbers = [float(word) for word in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise UserError(
            f"{option} {text} is not {count} numbers. Write {example}, with decimal points."
        )
    return numbers


def as_band_names(given: GivenNames | None) -> list[str] | None:
    """Return the roles of a file's bands, from a list or from text such as `blue,green,red,nir`."""
    if given is None:
        return None

    from agriuq.geo.bands import check_band_names

    names = [name.strip().lower() for text in as_list(given) for name in str(text).split(",")]
    check_band_names(names, "--band-names")
    return names


def require_positive(option: str, value: float) -> float:
    """Return an option's value, or raise `UserError` unless it lies between 1e-6 and 1e6."""
    if not 1e-6 <= value <= 1e6:
        wanted = "from 0.000001 to 1000000" if value > 0 else "above 0"
        raise UserError(f"{option} {value:g} is out of range. Give a number {wanted}.")
    return float(value)


def require_whole(option: str, value: int, least: int, most: float = math.inf) -> int:
    """Return an option's value, or raise `UserError` unless it is a whole number in that range."""
    if not (isinstance(value, Integral) and least <= value <= most):
        wanted = f"from {least}" if most == math.inf else f"from {least} to {most}"
        raise UserError(f"{option} {value} is out of range. Give a whole number {wanted}.")
    return int(value)


def as_overrides(overrides: GivenOverrides, nodata: float | None = None) -> list[tuple[str, Any]]:
    """Return the caller's overrides, and then any `nodata`, as dotted keys with JSON values."""
    if isinstance(overrides, Mapping):
        overrides = overrides.items()
    pairs = list(overrides or [])
    if not all(isinstance(pair, tuple) and isinstance(pair[0], str) for pair in pairs):
        raise UserError(
            f"overrides={overrides!r} has no dotted keys with values. "
            'Write overrides={"train.steps": 200}.'
        )
    if nodata is not None:
        pairs.append(("data.nodata", nodata))
    return [(key, to_json_types(value)) for key, value in pairs]


def read_settings(
    config: GivenConfig, changes: Sequence[tuple[str, Any]] = ()
) -> tuple[dict[str, Any], str]:
    """Return a config's settings with the `changes` applied, and their name for messages."""
    from agriuq.config.parsing import apply_overrides, read_config

    if isinstance(config, Mapping):
        settings, source = to_json_types(dict(config)), "the config"
    else:
        settings, source = read_config(Path(config)), str(Path(config))
    return apply_overrides(settings, changes), f"{source} with --set" if changes else source


def to_json_types(value: Any) -> Any:
    """Return a copy in JSON's types, converting paths, tuples and NumPy values."""
    from pydantic_core import to_jsonable_python

    def from_numpy(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            raise UserError(f"{item!r} cannot be a config's value. Give text, numbers or lists.")
        return item.tolist()

    return to_jsonable_python(value, fallback=from_numpy)
