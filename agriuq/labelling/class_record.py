"""A project's `classes.json`: which class is the crop, and what has become of runs' classes.

Neither teaches a model, so they are kept out of the config, whose changes ask for a new training.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agriuq.datasets.formats.class_names import normalise_name
from agriuq.errors import UserError, first_line
from agriuq.geo.vegetation import PLANT

CLASS_RECORD = "classes.json"
_CROPS, _WEEDS = {"crop", "crops"}, {"weed", "weeds"}


class ClassRecord(BaseModel, frozen=True):
    """The content of `classes.json`. A project has none until its classes are first changed."""

    crop: str | None = None
    """The name of the crop's class, once that has been settled."""
    runs: Mapping[str, Sequence[str | None]] = {}
    """By a run's key, the present name of each of its classes, or None for one that is removed."""

    @classmethod
    def read(cls, folder: Path) -> "ClassRecord | None":
        """Return the record in a project's folder, if it has one."""
        file = folder / CLASS_RECORD
        try:
            return cls.model_validate_json(file.read_bytes()) if file.exists() else None
        except ValidationError as error:
            raise UserError(
                f"{file} is damaged ({first_line(error)}). Delete it, and choose the crop again."
            ) from error


def likely_crop(names: Sequence[str], taught: Collection[int]) -> int:
    """Return the class that is the crop unless the user says otherwise, given the `taught` ones.

    It is the one called crop, or else the first that is no weed. The `plant` that a project begins
    with is passed over if the user has left it unused, and has taught a weed and another class.
    """
    words = {label: set(normalise_name(name).split("_")) for label, name in enumerate(names)}
    plants = [label for label in words if label and not words[label] & _WEEDS]
    named = [label for label in plants if words[label] & _CROPS]
    has_weed = any(label and label not in plants for label in taught)
    is_left_over = words[PLANT] == {"plant"} and PLANT not in taught and has_weed
    successors = [label for label in plants if label in taught and is_left_over]
    return next(iter([*named, *successors, *plants]), PLANT)


def keep_places(then: Sequence[str], now: Sequence[str]) -> bool:
    """Tell whether some classes can have become others by renaming and adding alone."""
    has_moved = any(name in now and now.index(name) != place for place, name in enumerate(then))
    return len(then) <= len(now) and not has_moved
