"""Remembering the `--set` of a calibration, so that the next one is made on the same data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.config.parsing import Overrides, flatten, is_within
from agriuq.datasets.base import expand_path
from agriuq.files import path_after_move
from agriuq.run.data import reconfigure
from agriuq.run.saved_run import Run

_ROOT = "data.root"
_IN_ROOT = "data.images", "data.labels", "data.points", "data.outline", "data.windows"
"""The paths that are looked for in the root first, and then in the current folder."""
_PATHS = _ROOT, *_IN_ROOT, "model.weights"
_REPLACES = {
    _ROOT: "data",
    "data.images": "data",
    "data.windows": "data",
    "data.flights": "data",
    "data.format": "data.labels",
}
"""The earlier keys that no longer apply once a key has a new value."""


@dataclass(frozen=True)
class CalibrationOverrides:
    """The values of `--set` for one calibration, with paths that hold in any working folder."""

    given: Mapping[str, Any]
    """Those of this call."""
    kept: Mapping[str, Any]
    """Those of the run's calibration that still apply."""
    dropped: Mapping[str, Any]
    """Those of the run's calibration that described other data than this call names."""

    @classmethod
    def of(cls, run: Run, overrides: Overrides) -> "CalibrationOverrides":
        """Join a call's overrides with those that the run's calibration was made with."""
        earlier = _recall(run)
        given: dict[str, Any] = {}
        for key, value in overrides:
            given |= {key: value} if "." in key else flatten({key: value})
        root = Path(reconfigure(run, list((earlier | given).items())).data.root).expanduser()
        given = _change_paths(given, lambda key, name: _anchored(key, name, root))
        replaced = [
            _REPLACES[key] for key in _REPLACES if key in given and given[key] != earlier.get(key)
        ]
        rest = {key: value for key, value in earlier.items() if not is_within(key, given)}
        dropped = {key: value for key, value in rest.items() if is_within(key, replaced)}
        return cls(given, {key: rest[key] for key in rest if key not in dropped}, dropped)

    @property
    def values(self) -> dict[str, Any]:
        """All the values that apply, by their dotted keys."""
        return {**self.kept, **self.given}

    @property
    def names_data(self) -> bool:
        """Whether this call itself says which images or labels to use."""
        return any(key in self.given for key in (*_REPLACES, "data.labels", "data.points"))


def _recall(run: Run) -> dict[str, Any]:
    """Return the overrides of a run's calibration, with the paths as they are after any move."""
    calibration = run.manifest.calibration
    if not (calibration and calibration.overrides and calibration.run_folder):
        return {}
    then, now = Path(calibration.run_folder), run.path.resolve()
    return _change_paths(calibration.overrides, lambda _, name: _followed(name, then, now))


def _change_paths(values: Mapping[str, Any], change: Callable[[str, str], str]) -> dict[str, Any]:
    """Return the values with `change(key, path)` in the place of each path."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [changed(key, item) for item in value]
        return change(key, value) if isinstance(value, str) else value

    return {key: changed(key, value) if key in _PATHS else value for key, value in values.items()}


def _anchored(key: str, name: str, root: Path) -> str:
    """Return a path as an absolute one, unless it is found from the root or is no file's."""
    typed = expand_path(name)
    is_in_root = key in _IN_ROOT and not typed.is_absolute() and (root / typed).exists()
    if is_in_root or not typed.exists():
        return name
    # A link to a file keeps its name, which the names of the samples follow.
    return str(typed.resolve() if typed.is_dir() else typed.parent.resolve() / typed.name)


def _followed(name: str, then: Path, now: Path) -> str:
    """Return the file that lies to a run's folder `now` as `name` did `then`, or else `name`."""
    original = Path(name)
    if original.is_absolute():
        own = path_after_move(original, then, now)
        if own.exists() and _is_copy(own, original, now):
            return str(own)
    return name


def _is_copy(own: Path, original: Path, run: Path) -> bool:
    """Tell whether a path stands for the original. Any run has folders above it, so not all do."""
    if own not in run.parents or not original.is_dir():
        return True
    beside_run = (entry for entry in own.iterdir() if not run.is_relative_to(entry))
    return any((original / entry.name).exists() for entry in beside_run)
