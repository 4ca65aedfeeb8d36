from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import SetOption
from agriuq.errors import UserError, abbreviate
from agriuq.files import write_text
from agriuq.progress import warn


def init(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder of labelled images.")],
    out: Annotated[Path, typer.Option(dir_okay=False, metavar="CONFIG", help="The file to write.")],
    assignments: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing config.")] = False,
) -> None:
    """Look at labelled images, and write a config for them."""
    from agriuq.datasets.init.draft_config import describe_splits, draft_config
    from agriuq.datasets.loading import list_problems

    text, dataset = draft_config(data, assignments or [])
    if out.exists() and not force and out.read_bytes() != text.encode():
        raise UserError(f"{out} exists. Change --out, or add --force to replace it.")
    write_text(out, text)
    if remarks := [*dataset.problems, *dataset.notes]:
        warn(list_problems(remarks))
    print(
        f"Found {describe_splits(dataset)}, with {abbreviate((c.name for c in dataset.classes), 10)}."
    )
    print(f"Read {out}, then run agriuq check on it.")
