"""The cells of a sweep, from what the user typed after `--vary`."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from agriuq.errors import UserError

MAX_CELLS = 1000
_LONGEST_NAME = 100
_TOKEN = re.compile(r"""  "[^"]*" | '[^']*' | .  """, re.VERBOSE | re.DOTALL)


@dataclass(frozen=True)
class SweepCell:
    values: Mapping[str, str]
    """As typed, by key."""

    @property
    def assignments(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.values.items()]

    @property
    def name(self) -> str:
        """Such as `name=sve,seed=1`. It does not depend on the rest of the grid."""
        return ",".join(re.sub(r"^[^.=]+\.", "", text) for text in self.assignments)

    @property
    def folder(self) -> str:
        """The name, or where that is unsafe on some system, what is safe of it and a digest."""
        safe = re.sub(r"[^a-z0-9_=,+.-]+", "_", self.name.lower())[:_LONGEST_NAME].rstrip(".")
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:8]
        return safe if safe == self.name else f"{safe}_{digest}"


def read_grid(options: Sequence[str]) -> list[SweepCell]:
    """The first key changes slowest. A key given twice has the values of both."""
    axes: dict[str, list[str]] = {}
    for option in options:
        key, _, text = option.partition("=")
        values = _split(text)
        if not key.strip() or not all(values):
            raise UserError(f"--vary {option} lacks a value. Write --vary method.name=st_lora,sve.")
        axes[key.strip()] = list(dict.fromkeys([*axes.get(key.strip(), []), *values]))
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise UserError(f"--vary gives {count:,} runs, over the limit of {MAX_CELLS}. Vary less.")
    return [SweepCell(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes, so that `[mlp],[mlp,decoder]` is two values."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
