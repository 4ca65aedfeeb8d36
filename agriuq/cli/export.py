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
from agriuq.errors import UserError, require_extra


def export(
    run: RunArgument,
    out: Annotated[
        Path, typer.Option(dir_okay=False, metavar="FILE.onnx", help="The file to write.")
    ],
    size: Annotated[
        str | None,
        typer.Option(metavar="WIDTHxHEIGHT", help="Of the camera's frames; by default, one tile."),
    ] = None,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    weights: WeightsOption = None,
    deterministic: DeterministicOption = None,
    calibrated: CalibratedOption = None,
) -> None:
    """Write one ONNX file that turns an image into classes and uncertainty."""
    sides = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×*,]\s*([1-9]\d{0,4})\s*", size or "")
    if size is not None and not sides:
        raise UserError(f"--size {size} is not a width and a height. Write --size 640x480.")
    if out.suffix.lower() != ".onnx":
        raise UserError(f"--out {out} does not end in .onnx. Write --out model.onnx.")
    require_extra("onnx", "export", "onnx", "onnxscript", "onnxruntime")

    from agriuq.inference.export import export
    from agriuq.inference.loading import load
    from agriuq.progress import say, warn

    predictor = load(
        run,
        device="cpu",
        precision="fp32",
        tile=tile,
        overlap=overlap,
        weights=weights,
        deterministic=deterministic,
        calibrated=calibrated,
    )
    for note in predictor.notes:
        warn(note)
    say("Exporting. An ensemble takes about a minute.")
    frame = export(predictor, out, (int(sides[2]), int(sides[1])) if sides else None)
    height, width = frame.size
    print(
        f"{out} takes frames {width} wide and {height} high, and gives {', '.join(frame.outputs)}."
    )
