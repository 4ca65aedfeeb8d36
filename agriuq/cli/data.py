"""The commands that prepare labelled data: `label`, `init`, `check` and `windows`."""

import json
import sys
from pathlib import Path
from typing import Any

import typer

from agriuq.api import configs
from agriuq.cli.options import argument, command, data_assignments, option
from agriuq.errors import UserError, abbreviate, require_extra
from agriuq.shell import command_line


@command(
    source=argument(Path, "MOSAIC", help="The orthomosaic, or a folder of flights or photos."),
    out=option(
        Path, help="The project's folder, new or begun.", file_okay=False, metavar="PROJECT"
    ),
    run=option(Path, "--run", help="A run to show, and to check on these images.", metavar="RUN"),
    port=option(int, help="The page's port. The default is 8765, or a free one.", min=0, max=65535),
    no_browser=option(bool, "--no-browser", help="Whether to only print the page's address."),
)
def label(
    source: Path,
    out: Path,
    run: Path | None = None,
    port: int | None = None,
    no_browser: bool = False,
    assignments: list[str] | None = None,
    band_names: str | None = None,
    device: str = "auto",
    nodata: float | None = None,
) -> None:
    """Paint over a model's mistakes in the browser, and get a calibrated map of the whole field.

    It needs no labels to start. The page is served to this computer alone.
    """
    require_extra("label", "agriuq label", "fastapi", "uvicorn")

    from agriuq.labelling.app.server import serve

    assignments = data_assignments(assignments, nodata, band_names)
    serve(source, out, run, port, not no_browser, assignments, device)


@command(
    data=argument(Path, "DATA", help="The labelled images, or with --draft unlabelled ones."),
    out=option(Path, help="The YAML file to write.", dir_okay=False, metavar="CONFIG"),
    force=option(bool, "--force", help="Whether to replace an existing config."),
    draft=option(bool, "--draft", help="Whether to draft soil and plant from a vegetation index."),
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
    from agriuq.datasets.init.draft_config import describe_splits
    from agriuq.datasets.init.point_keys import PointsOrStrokesError

    assignments = data_assignments(assignments, nodata, band_names)
    try:
        dataset = configs.init(data, out, assignments, force, draft)
    except PointsOrStrokesError as doubt:
        if not (sys.stdin and sys.stdin.isatty()):
            raise
        print(doubt.question)
        are_plants = typer.confirm("Does every plant have one point?", default=None)
        answer = f"data.points={json.dumps(doubt.points)}" if are_plants else "data.strokes=true"
        dataset = configs.init(data, out, [*assignments, answer], force, draft)

    names = (class_.name for class_ in dataset.classes)
    class_names = abbreviate((f'"{name}"' if "," in name else name for name in names), 10)
    print(f"Found {describe_splits(dataset)}, with {class_names}.")
    if dataset.clicked:
        clicked = abbreviate(dataset.classes[label].name for label in dataset.clicked)
        cover = "" if dataset.has_cover else " Points alone teach no cover."
        print(f"The run will learn to count {clicked} from the points.{cover}")
    print(f"Read {out}, then run agriuq check on it.")


@command(
    configs.check,
    out=option(Path, help="The report's folder. The default is the config's.", file_okay=False),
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


@command(
    count=option(int, help="The number of windows to have in all.", min=1, max=1000, metavar="N"),
    run=option(Path, "--run", help="A run that drafts the labels, in its classes.", metavar="RUN"),
    dots=option(bool, "--dots", help="Place count windows, in which each plant gets a point."),
)
def windows(
    config: Path, count: int = 30, run: Path | None = None, device: str = "auto", dots: bool = False
) -> None:
    """Place random check windows, and draft their labels for you to correct.

    Training never sees them. Once you have checked them, they calibrate and score a run that has
    learnt from strokes or a draft, or an old run on a new flight.
    """
    from agriuq.labelling.check_windows import add_windows

    placed = add_windows(config, count, run, device, dots)
    kind = "count" if dots else "check"
    print(f"{placed.path} has {placed.total} {kind} windows, of which {placed.added} are new.")
    if placed.path.is_dir():
        tool, shapes, tick = "Open the folder in labelme", "shapes", "its flag checked"
    else:
        tool, shapes, tick = "Open both layers in QGIS", "polygons", "its checked"
    work = "Leave one point on each plant" if dots else f"Correct the {shapes}"
    print(
        f"What is drafted in them is model-labelled. {tool}. {work} in each window, and tick "
        f"{tick}. Take them in their order. Then run:"
    )
    words = ["agriuq", "calibrate", str(run or "RUN")]
    if run or placed.config_changed:
        words += [part for key in placed.assignments for part in ("--set", key)]
    print(f"  {command_line(*words)}")
