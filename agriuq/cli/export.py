"""The `agriuq export` command."""

import re
from pathlib import Path
from typing import Any

from agriuq.api import runs
from agriuq.cli.options import command, option
from agriuq.errors import UserError


@command(
    runs.export,
    out=option(Path, "Write the ONNX model to this file.", dir_okay=False, metavar="FILE.onnx"),
    size=option(
        str,
        "Export for input images of this size in pixels, such as 640x480. The default is "
        "one tile of the sliding window.",
        metavar="WIDTHxHEIGHT",
    ),
    target=option(
        str,
        "Export for the QGIS plugin Deepness, which takes tiles and gives only classes.",
        "--for",
        metavar="deepness",
    ),
)
def export(out: Path, size: str | None = None, **options: Any) -> None:
    """Export a run as one ONNX file that computes classes and uncertainty from an image."""
    frame = runs.export(out=out, size=_parse_size(size), **options)
    if frame is None:
        print(f"{out} is ready. Choose it in Deepness, and load its default parameters.")
        return
    height, width = frame.size
    print(
        f"{out} takes frames {width} wide and {height} high, and gives {', '.join(frame.outputs)}."
    )


def _parse_size(size: str | None) -> tuple[int, int] | None:
    """Parse the value of `--size`, which is width by height, into `(height, width)`."""
    if size is None:
        return None
    match = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×*,]\s*([1-9]\d{0,4})\s*", size)
    if not match:
        raise UserError(f"--size {size} is not a width and a height. Write --size 640x480.")
    return int(match[2]), int(match[1])
