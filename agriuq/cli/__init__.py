"""The `agriuq` command. Each command imports its work when it runs, so `--help` is instant."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import agriuq
from agriuq.cli import (
    bundle,
    calibrate,
    check,
    compare,
    demo,
    distill,
    evaluate,
    export,
    info,
    init,
    ood,
    plots,
    predict,
    robustness,
    scout,
    spray,
    sweep,
    train,
)
from agriuq.errors import UserError, explaining_os_errors
from agriuq.progress import LOGGER, say

_GROUPS: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo.demo, init.init, check.check],
    "Train a model": [train.train, calibrate.calibrate, distill.distill],
    "Map a field": [predict.predict, plots.plots, spray.spray, scout.scout],
    "Evaluate and compare": [
        evaluate.evaluate,
        robustness.robustness,
        ood.ood,
        compare.compare,
        sweep.sweep,
    ],
    "Inspect and share a run": [info.info, export.export, bundle.bundle],
}


class _GroupedCommands(TyperGroup):
    """Lists the commands by job, each with its whole first paragraph."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, functions in _GROUPS.items():
            rows = [
                (f.__name__.ljust(width), (f.__doc__ or "").split("\n\n")[0]) for f in functions
            ]
            with formatter.section(title):
                formatter.write_dl([(name, " ".join(text.split())) for name, text in rows])


app = typer.Typer(
    cls=_GroupedCommands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in chain.from_iterable(_GROUPS.values()):
    app.command(no_args_is_help=command is not demo.demo)(command)


def _print_version(asked: bool) -> None:
    if asked:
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
    # With small pages, a quarter of the time on a large tile goes to page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that the console's encoding lacks must not fail a finished command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _printing_warnings(), explaining_os_errors():
            app(arguments, prog_name="agriuq")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


class _StderrHandler(logging.Handler):
    """Prints each record where progress goes, so that it appears above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _printing_warnings() -> Iterator[None]:
    handler, propagated = _StderrHandler(), LOGGER.propagate
    LOGGER.addHandler(handler)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.propagate = propagated
