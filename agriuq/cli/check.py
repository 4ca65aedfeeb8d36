"""The `agriuq check` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import ConfigArgument, NodataOption, SetOption, with_nodata
from agriuq.errors import UserError
from agriuq.progress import warn


def check(
    config: ConfigArgument,
    out: Annotated[
        Path | None,
        typer.Option(
            file_okay=False,
            help="Write report.html to this folder. By default, the report goes beside the config.",
        ),
    ] = None,
    assignments: SetOption = None,
    nodata: NodataOption = None,
) -> None:
    """Check the labelled images for problems, such as unreadable files and data leakage.

    It lists the problems, prints the training plan and its time, says which guarantees the
    validation images will allow, and writes an HTML report with the labels drawn over the images.
    The exit code is 2 if there is any problem.
    """
    assignments = with_nodata(assignments, nodata)

    from agriuq.config.parsing import assign, flatten, read_config, validate

    settings = assign(read_config(config), assignments)
    source = f"{config} with --set" if assignments else config
    validate(settings, source)

    from agriuq.calibration.outlook import guarantee_outlook
    from agriuq.datasets.check.page import write_report
    from agriuq.datasets.messages import condense
    from agriuq.methods.defaults import resolve
    from agriuq.training.preflight import preflight

    resolved = resolve(settings, source)
    report, plan = preflight(resolved, flatten(settings))
    page = out / "report.html" if out else config.with_name(f"{config.stem}_check.html")
    outlook = guarantee_outlook(report, resolved.data)
    write_report(page, resolved, report, outlook)
    for note in condense(report.notes):
        warn(note)
    for line in [*plan, *outlook]:
        print(line)
    problems = [*report.errors, *report.warnings]
    if problems:
        noun = "problems" if len(problems) > 1 else "problem"
        heading = f"{len(problems)} {noun}, also listed in {page}."
        raise UserError("\n".join([heading, *(f"- {problem}" for problem in condense(problems))]))
    images = ", ".join(f"{len(samples)} {split}" for split, samples in report.splits.items())
    print(f"No problems in {images} images. Check in {page} that the labels line up with them.")
