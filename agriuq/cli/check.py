"""The `agriuq check` command."""

from pathlib import Path
from typing import Any

from agriuq.api import configs
from agriuq.cli.options import command, option
from agriuq.errors import UserError


@command(
    configs.check,
    out=option(
        Path,
        "Write report.html to this folder. By default, the report goes beside the config.",
        file_okay=False,
    ),
)
def check(**options: Any) -> None:
    """Check the labelled images for problems, such as unreadable files and data leakage.

    It lists the problems, prints the training plan and its time, says which guarantees the
    validation images will allow, and writes an HTML report with the labels drawn over the images.
    The exit code is 2 if there is any problem.
    """
    found = configs.check(**options)

    from agriuq.datasets.messages import condense

    for line in found.outlook:
        print(line)
    page, problems = found.page, found.problems
    if problems:
        noun = "problems" if len(problems) > 1 else "problem"
        heading = f"{len(problems)} {noun}, also listed in {page}."
        raise UserError("\n".join([heading, *(f"- {problem}" for problem in condense(problems))]))
    images = ", ".join(f"{count} {split}" for split, count in found.images.items())
    print(f"No problems in {images} images. Check in {page} that the labels line up with them.")
