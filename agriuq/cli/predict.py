import re
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import Device, OutFolder, Precision, RunFolder
from agriuq.errors import UserError


def predict(
    run: RunFolder,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, GeoTIFFs or folders of them.")
    ],
    out: OutFolder,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    tile: Annotated[int | None, typer.Option(help="A tile's side in pixels.")] = None,
    overlap: Annotated[
        int | None, typer.Option(help="Pixels that neighbouring tiles share.")
    ] = None,
    bands: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="The red, green and blue bands, from 1.")
    ] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    weights: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the run's backbone is, if it moved.")
    ] = None,
) -> None:
    """Write class and uncertainty maps for photos and mosaics."""
    from agriuq.mapping.inputs import find_inputs

    if bands is not None and not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*){2}", bands):
        raise UserError(f"--bands {bands} is not three band numbers from 1. Write --bands 3,2,1.")
    files = find_inputs(inputs)

    from agriuq.inference.predictor import open_predictor
    from agriuq.mapping.batch import map_inputs
    from agriuq.mapping.maps import Mapper
    from agriuq.run import Run

    saved = Run.open(run)
    predictor = open_predictor(saved, device, precision, tile, overlap, weights)
    mapper = Mapper(predictor, saved.manifest, out, probabilities)
    summaries = map_inputs(mapper, files, [int(b) for b in bands.split(",")] if bands else None)
    for stem, summary in summaries.items():
        cover = [
            f"{name} {share:.1%}" for name, share in summary.cover.items() if share is not None
        ]
        print(f"{out / stem}_*: {', '.join(cover) or 'no data'}")
