"""The `agriuq` command line, with one module for each command.

Each command imports the heavy modules only when it runs, so that `--help` is instant.
"""

import io
import sys
from importlib import import_module
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import agriuq
from agriuq.environment import avoid_page_faults, sleeping_threads
from agriuq.errors import UserError, explaining_os_errors
from agriuq.progress import saying_warnings

_GROUPS = {
    "Start here": ["demo", "label", "init", "check", "windows"],
    "Train a model": ["train", "calibrate", "distill"],
    "Map a field": ["predict", "layout", "plots", "spray", "scout"],
    "Evaluate and compare": ["evaluate", "robustness", "ood", "compare", "sweep"],
    "Inspect and share a run": ["info", "export", "bundle"],
}
"""The commands by job. Each is the function of its name in the module of its name."""


class _GroupedCommands(TyperGroup):
    """A command group whose help lists the commands by job, with uncut descriptions."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write a section for each job, with the first paragraph of each command's docstring."""
        width = max(map(len, self.commands))
        for title, names in _GROUPS.items():
            rows = []
            for name in names:
                first_paragraph = (self.commands[name].help or "").split("\n\n")[0]
                rows.append((name.ljust(width), " ".join(first_paragraph.split())))
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_GroupedCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in chain.from_iterable(_GROUPS.values()):
    app.command(no_args_is_help=name != "demo")(getattr(import_module(f"agriuq.cli.{name}"), name))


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

    A `UserError` is printed without a traceback, and gives the exit code 2.
    """
    command = next(iter(sys.argv[1:] if arguments is None else arguments), None)
    avoid_page_faults(trains=command in ("train", "distill", "sweep"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that the console's encoding lacks must not fail a finished command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with saying_warnings(), explaining_os_errors(), sleeping_threads():
            app(arguments, prog_name="agriuq")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
