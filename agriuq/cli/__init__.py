"""The `agriuq` command. Each command imports its work when it runs, so `--help` is instant."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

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
from agriuq.errors import UserError, explaining_os_errors, first_line
from agriuq.progress import LOGGER, say

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    init.init,
    check.check,
    train.train,
    evaluate.evaluate,
    calibrate.calibrate,
    predict.predict,
    plots.plots,
    spray.spray,
    scout.scout,
    robustness.robustness,
    ood.ood,
    compare.compare,
    sweep.sweep,
    distill.distill,
    export.export,
    bundle.bundle,
    info.info,
):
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
