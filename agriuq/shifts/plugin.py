"""A user's own shift, as a row of the table of shifts."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agriuq.errors import UserError, first_line
from agriuq.shifts.table import Array, Random, Shift

_TRIAL_SHAPE = 64, 96, 3
_WIDEST_RANGE = 16
"""A value that no shift of an image in 0–1 reaches, and that one in 0–255 passes."""


def user_shift(name: str, change: Callable[..., Any], levels: Sequence[Any]) -> Shift:
    """Return the row for the arguments of `agriuq.register_shift`, after trying each level."""
    levels = np.asarray(levels).tolist() if isinstance(levels, np.ndarray) else levels
    if not (isinstance(levels, list | tuple | range) and len(levels)):
        raise UserError(f"The levels of the shift {name} are {levels!r}. Give a list of them.")
    further = list(inspect.signature(change).parameters.values())[2:3]
    is_random = any(p.kind < p.VAR_POSITIONAL and p.default in (p.empty, None) for p in further)

    def apply(image: Array, level: Any, random: Random) -> Array:
        return np.asarray(change(image, level, random) if is_random else change(image, level))

    for level in levels:
        if problem := _trial(apply, level):
            raise UserError(
                f"At the level {level}, the shift {name} {problem}. It gets floats (height, width, "
                "3) in 0–1, must return the like, and draws only from its third argument."
            )
    return Shift(name.replace("_", " "), apply, tuple(levels), "{}")


def _trial(apply: Callable[[Array, Any, Random], Array], level: Any) -> str | None:
    """Return what is wrong with a shift's result for a random image, if anything."""
    image = np.random.default_rng(0).random(_TRIAL_SHAPE, np.float32)
    try:
        one, other = (apply(image.copy(), level, np.random.default_rng(0)) for _ in range(2))
    except Exception as error:
        return f"fails ({type(error).__name__}: {first_line(error)})"
    if one.shape != image.shape or one.dtype.kind != "f":
        return f"returns {one.dtype} {one.shape} for an image {image.shape}"
    if not np.abs(one).max() < _WIDEST_RANGE:
        return f"returns values up to {np.abs(one).max():.3g}"
    return None if np.array_equal(one, other) else "gives another image each time"
