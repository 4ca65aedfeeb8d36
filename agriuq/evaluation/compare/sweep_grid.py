"""The cells of a sweep, from what the user typed after `--vary`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from agriuq.digests import bytes_digest
from agriuq.errors import UserError

MAX_CELLS = 1000
_LONGEST_NAME = 100
_TOKEN = re.compile(r"""  "[^"]*" | '[^']*' | .  """, re.VERBOSE | re.DOTALL)


@dataclass(frozen=True)
class SweepCell:
    """One combination of the varied config values, which becomes one run."""

    values: Mapping[str, str]
    """The value of each varied key, as the user typed it."""
    setting: str | None = None
    """The name that the cell shares with its other seeds. Without one, its values name it."""

    @property
    def assignments(self) -> list[str]:
        """The values as `key=value` overrides."""
        return [f"{key}={value}" for key, value in self.values.items()]

    @property
    def name(self) -> str:
        """The cell's name, such as `name=sve,seed=1`, which does not depend on the other cells."""
        if self.setting is None:
            return _short_name(self.values)
        return (
            f"{self.setting},seed={self.values['seed']}" if "seed" in self.values else self.setting
        )

    @property
    def folder(self) -> str:
        """The name of the cell's folder: its own name, or its setting's followed by `_seed<n>`."""
        if self.setting is None or "seed" not in self.values:
            return _safe(self.name)
        return f"{_safe(self.setting)}_seed{_safe(self.values['seed'])}"

    @property
    def setting_name(self) -> str:
        """The name of the cell without its seed, which is empty if only the seed is varied."""
        others = {key: value for key, value in self.values.items() if key != "seed"}
        return _short_name(others) if self.setting is None else self.setting


def _short_name(values: Mapping[str, str]) -> str:
    """Join config values as `key=value`, each without its section."""
    return ",".join(re.sub(r"^[^.=]+\.", "", f"{key}={value}") for key, value in values.items())


def _safe(name: str) -> str:
    """Return a name if every file system takes it, and else a sanitised form with a digest."""
    safe = re.sub(r"[^a-z0-9_=,+.-]+", "_", name.lower())[:_LONGEST_NAME].rstrip(".")
    return safe if safe and safe == name else f"{safe}_{bytes_digest(name.encode())[:8]}"


def read_grid(options: Sequence[str]) -> list[SweepCell]:
    """Return every combination of the `--vary key=a,b` options.

    The first key changes slowest. A key that is given twice has the values of both.
    """
    axes: dict[str, list[str]] = {}
    for option in options:
        key, _, text = option.partition("=")
        values = _split(text)
        if not key.strip() or not all(values):
            raise UserError(f"--vary {option} lacks a value. Write --vary method.name=st_lora,sve.")
        axes[key.strip()] = list(dict.fromkeys([*axes.get(key.strip(), []), *values]))
    if not axes:
        raise UserError("There is nothing to vary. Give a config key and its values.")
    count = math.prod(len(values) for values in axes.values())
    if count > MAX_CELLS:
        raise UserError(f"--vary gives {count:,} runs, over the limit of {MAX_CELLS}. Vary less.")
    return [SweepCell(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _split(text: str) -> list[str]:
    """Split at commas outside brackets and quotes, so that `[mlp],[mlp,decoder]` is two values."""
    values = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
