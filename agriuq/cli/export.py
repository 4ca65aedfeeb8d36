"""The `agriuq export` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    CalibratedOption,
    DeterministicOption,
    OverlapOption,
    RunArgument,
    TileOption,
    WeightsOption,
)
from agriuq.errors import UserError, match_name, require_extra


def export(
    run: RunArgument,
    out: Annotated[
        Path,
        typer.Option(
            dir_okay=False, metavar="FILE.onnx", help="Write the ONNX model to this file."
        ),
    ],
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WIDTHxHEIGHT",
            help="Export for input images of this size in pixels, such as 640x480. The default is "
            "one tile of the sliding window.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="deepness",
            help="Export for the QGIS plugin Deepness, which takes tiles and gives only classes.",
        ),
    ] = None,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    weights: WeightsOption = None,
    deterministic: DeterministicOption = None,
    calibrated: CalibratedOption = None,
) -> None:
    """Export a run as one ONNX file that computes classes and uncertainty from an image."""
    frame_size = _parse_size(size)
    if out.suffix.lower() != ".onnx":
        raise UserError(f"--out {out} does not end in .onnx. Write --out model.onnx.")
    if target is None:
        require_extra("onnx", "export", "onnxscript")
    elif not match_name(target, ["deepness"]):
        raise UserError(f"--for {target} is unknown. Write --for deepness, or drop it.")
    elif size:
        raise UserError("--size does not apply to Deepness, which takes square tiles. Give --tile.")

    from agriuq.inference.deepness import export_for_deepness
    from agriuq.inference.export import export
    from agriuq.inference.loading import load
    from agriuq.progress import say, warn

    predictor = load(
        run,
        device="cpu",
        precision="fp32",
        backend="torch",
        tile=tile,
        overlap=overlap,
        weights=weights,
        deterministic=deterministic,
        calibrated=calibrated,
    )
    for note in predictor.notes:
        warn(note)
    if target:
        export_for_deepness(predictor, out)
        print(f"{out} is ready. Choose it in Deepness, and load its default parameters.")
        return
    say("Exporting. An ensemble takes about a minute.")
    frame = export(predictor, out, frame_size)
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
