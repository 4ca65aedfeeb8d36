"""Calls of agriuq's public functions, which the page makes and shows as commands to type."""

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from agriuq import api
from agriuq.api.findings import calibration_findings, map_findings
from agriuq.config.parsing import assignment
from agriuq.config.schema import as_list_of_values
from agriuq.environment import avoid_page_faults
from agriuq.errors import UserError
from agriuq.progress import ProgressCallback, reporting_to, say, saying_warnings
from agriuq.registry import load_plugins
from agriuq.shell import command_line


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


def call_in_process(command: Command, pipe: Connection) -> None:
    """Run a command as this process's one job, and send each `ProgressEvent` through a pipe.

    Warnings and findings are sent as lines of news, and a failure as a `UserError`. Once nobody
    listens, the next event ends the job.
    """
    avoid_page_faults(trains=command.name == "train")
    with reporting_to(pipe.send), saying_warnings(), suppress(BrokenPipeError, KeyboardInterrupt):
        try:
            for problem in load_plugins():
                say(problem)
            for line in _findings(command, command.call(pipe.send)):
                say(line)
        except UserError as error:
            pipe.send(UserError(str(error)))
        except Exception:
            pipe.send(UserError(traceback.format_exc()))


def _findings(command: Command, result: Any) -> list[str]:
    """Return the sentences that the command line prints of a result."""
    if command.name == "calibrate":
        return calibration_findings(command.arguments[0], result)
    if command.name == "predict":
        return map_findings([Path(summary["source"]).name for summary in result], result)
    return []


def _option_words(name: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    if name == "overrides":
        return [f"--set={assignment(*pair)}" for pair in value.items()]
    if name == "from_run":
        return ["--from", str(value)]
    if value is True:
        return [f"--{name}"]
    if isinstance(value, str | Path):
        return [f"--{name}", str(value)]
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return [word for each in value for word in (f"--{name}", each)]
    return [f"--{name}", ",".join(f"{number:.12g}" for number in np.ravel(value))]
