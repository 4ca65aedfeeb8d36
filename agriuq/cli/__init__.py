"""The `agriuq` command line.

Each command imports the heavy modules only when it runs, so that `--help` is instant.
"""

import io
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import agriuq
from agriuq.cli import comparisons, data, demo, experiments, field, info, runs, studies
from agriuq.environment import avoid_page_faults, sleeping_threads
from agriuq.errors import UserError, explaining_os_errors
from agriuq.progress import saying_warnings, warn
from agriuq.registry import load_plugins

_GROUPS: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo.demo, data.label, data.init, data.check, data.windows],
    "Train a model": [runs.train, runs.calibrate, runs.distill],
    "Map a field": [runs.predict, field.layout, field.plots, field.spray, field.scout],
    "Evaluate and compare": [
        studies.evaluate,
        studies.robustness,
        studies.ood,
        comparisons.compare,
        comparisons.sweep,
        experiments.experiment,
    ],
    "Inspect and share a run": [info.info, runs.export, runs.bundle],
}
"""The commands by job."""


class _GroupedCommands(TyperGroup):
    """A command group whose help lists the commands by job, with uncut descriptions."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write a section for each job, with the first paragraph of each command's docstring."""
        width = max(map(len, self.commands))
        for title, commands in _GROUPS.items():
            rows = []
            for command in commands:
                first_paragraph = (command.__doc__ or "").split("\n\n")[0]
                rows.append((command.__name__.ljust(width), " ".join(first_paragraph.split())))
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_GroupedCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in chain.from_iterable(_GROUPS.values()):
    app.command(no_args_is_help=function is not demo.demo)(function)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"agriuq {agriuq.__version__}")
        raise typer.Exit


@app.callback()
def _agriuq(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Segment crop imagery, and say where the result should not be believed."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line on `arguments`, or on `sys.argv`.

    A `UserError` is printed without a traceback, and gives the exit code 2. Installed plugins are
    loaded first, unless the arguments only ask for help or the version.
    """
    words = sys.argv[1:] if arguments is None else arguments
    command = next(iter(words), None)
    only_asks = "--help" in words or (len(words) < 2 and command != "demo")
    avoid_page_faults(trains=command in ("train", "distill", "sweep", "experiment"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that the console's encoding lacks must not fail a finished command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with saying_warnings(), explaining_os_errors(), sleeping_threads():
            for problem in [] if only_asks else load_plugins():
                warn(problem)
            app(arguments, prog_name="agriuq")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
