"""Calls of agriuq's public functions, which the page makes and shows as commands to type."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agriuq import api
from agriuq.config.parsing import assignment
from agriuq.config.schema import as_list_of_values
from agriuq.files import publishing_path
from agriuq.progress import ProgressCallback
from agriuq.shell import command_line

_OPTION_NAMES = {"from_run": "from", "classes": "class"}
"""The options whose keywords differ, since Python reserves their names."""


@dataclass(frozen=True)
class Command:
    """A public function's name, with its arguments and its keyword options."""

    name: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]

    @property
    def line(self) -> str:
        """The command that does the same in a terminal."""
        options = (word for pair in self.options.items() for word in _option_words(*pair))
        arguments = (word for each in self.arguments for word in as_list_of_values(each))
        return command_line("agriuq", self.name, *arguments, *options)

    def call(self, progress: ProgressCallback) -> Any:
        """Call the function, and return its result."""
        return getattr(api, self.name)(*self.arguments, **self.options, progress=progress)


@dataclass(frozen=True)
class FolderStep:
    """The move of a file or a folder, or the copy of a folder."""

    source: Path
    target: Path
    is_copy: bool = False

    @property
    def line(self) -> str:
        """The step as a user would type it."""
        copy, move = (["xcopy", "/E", "/I"], "move") if os.name == "nt" else (["cp", "-R"], "mv")
        return command_line(*(copy if self.is_copy else [move]), self.source, self.target)

    def take(self) -> None:
        """Move the folder, or copy it whole or not at all."""
        if self.is_copy:
            with publishing_path(self.target) as staged:
                shutil.copytree(self.source, staged)
        else:
            self.source.rename(self.target)


@dataclass(frozen=True)
class NewFolder:
    """The making of an empty folder."""

    path: Path

    @property
    def line(self) -> str:
        """The step as a user would type it."""
        return command_line("mkdir", self.path)

    def take(self) -> None:
        """Make the folder."""
        self.path.mkdir()


Step = FolderStep | NewFolder | Command


@dataclass(frozen=True)
class JobPlan:
    """The steps of one of the page's jobs."""

    steps: Sequence[Step]
    notes: Sequence[str] = ()
    """What the user should know before the steps are taken, and of their result."""

    @property
    def lines(self) -> list[str]:
        """The steps as a user would type them."""
        return [step.line for step in self.steps]


def _option_words(name: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    if name == "overrides":
        return [f"--set={assignment(*pair)}" for pair in value.items()]
    option = "--" + _OPTION_NAMES.get(name, name.replace("_", "-"))
    if value is True:
        return [option]
    if isinstance(value, str | Path):
        return [option, str(value)]
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return [word for each in value for word in (option, each)]
    return [option, ",".join(f"{number:.12g}" for number in np.ravel(value))]
