"""The `agriuq init` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandNamesOption,
    NodataOption,
    SetOption,
    with_band_names,
    with_nodata,
)
from agriuq.errors import UserError, abbreviate
from agriuq.files import write_text
from agriuq.progress import warn


def init(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="The folder of labelled images. With --draft, an orthomosaic or photos.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(dir_okay=False, metavar="CONFIG", help="Write the YAML config to this file."),
    ],
    assignments: SetOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing config.")] = False,
    nodata: NodataOption = None,
    draft: Annotated[
        bool,
        typer.Option(
            "--draft", help="Draft soil and plant from a vegetation index, without labels."
        ),
    ] = False,
    band_names: BandNamesOption = None,
) -> None:
    """Write a training config for a folder of labelled images, or for images without labels.

    It detects the label format, the classes and the splits.
    """
    assignments = with_band_names(with_nodata(assignments, nodata), band_names)

    from agriuq.datasets.init.draft_config import describe_splits, draft_config
    from agriuq.datasets.messages import join_messages

    text, dataset = draft_config(data, assignments or [], draft, out)
    if out.exists() and not force and out.read_bytes() != text.encode():
        raise UserError(f"{out} exists. Change --out, or add --force to replace it.")
    write_text(out, text)
    remarks = [*dataset.problems, *dataset.notes]
    if remarks:
        warn(join_messages(remarks))
    names = (class_.name for class_ in dataset.classes)
    class_names = abbreviate((f'"{name}"' if "," in name else name for name in names), 10)
    print(f"Found {describe_splits(dataset)}, with {class_names}.")
    print(f"Read {out}, then run agriuq check on it.")
