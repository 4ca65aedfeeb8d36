from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import ConfigArgument, SetOption
from agriuq.errors import UserError
from agriuq.progress import warn


def check(
    config: ConfigArgument,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="A folder for the page, else it is beside the config."),
    ] = None,
    assignments: SetOption = None,
) -> None:
    """List every problem with the labelled images, and write a page that shows them."""
    from agriuq.config.parsing import assign, read_config, validate

    settings = assign(read_config(config), assignments)
    source = f"{config} with --set" if assignments else config
    validate(settings, source)

    from agriuq.datasets.check.checks import check_dataset
    from agriuq.datasets.check.page import write_report
    from agriuq.methods.defaults import resolve

    resolved = resolve(settings, source)
    found = check_dataset(resolved)
    page = out / "report.html" if out else config.with_name(f"{config.stem}_check.html")
    write_report(page, resolved, found)
    for note in found.notes:
        warn(note)
    if problems := [*found.errors, *found.warnings]:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise UserError("\n".join([f"{count}, also on {page}.", *(f"- {p}" for p in problems)]))
    images = ", ".join(f"{len(samples)} {split}" for split, samples in found.splits.items())
    print(f"No problems in {images} images. See that the labels lie right in {page}.")
