"""The `agriuq init` command."""

from pathlib import Path

from agriuq.api import configs
from agriuq.cli.options import argument, command, data_assignments, option
from agriuq.errors import abbreviate


@command(
    data=argument(
        Path, "DATA", "The folder of labelled images. With --draft, an orthomosaic or photos."
    ),
    out=option(Path, "Write the YAML config to this file.", dir_okay=False, metavar="CONFIG"),
    force=option(bool, "Replace an existing config.", "--force"),
    draft=option(bool, "Draft soil and plant from a vegetation index, without labels.", "--draft"),
)
def init(
    data: Path,
    out: Path,
    assignments: list[str] | None = None,
    force: bool = False,
    nodata: float | None = None,
    draft: bool = False,
    band_names: str | None = None,
) -> None:
    """Write a training config for a folder of labelled images, or for images without labels.

    It detects the label format, the classes and the splits.
    """
    dataset = configs.init(
        data, out, data_assignments(assignments, nodata, band_names), force, draft
    )

    from agriuq.datasets.init.draft_config import describe_splits

    names = (class_.name for class_ in dataset.classes)
    class_names = abbreviate((f'"{name}"' if "," in name else name for name in names), 10)
    print(f"Found {describe_splits(dataset)}, with {class_names}.")
    print(f"Read {out}, then run agriuq check on it.")
