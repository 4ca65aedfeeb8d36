import re
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import Device, OutFolder, Precision, RunFolder
from agriuq.errors import UserError, some
from agriuq.progress import say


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
        str | None,
        typer.Option(
            metavar="R,G,B",
            help="The red, green and blue bands, from 1; for a multispectral run, each of its own.",
        ),
    ] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    weights: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where the run's backbone is, if it moved.")
    ] = None,
    deterministic: Annotated[
        bool | None,
        typer.Option("--deterministic/--stochastic", help="Hold random layers at their means."),
    ] = None,
    calibrated: Annotated[
        bool | None,
        typer.Option("--calibrated/--uncalibrated", help="Use what calibrate stored in the run."),
    ] = None,
) -> None:
    """Write class and uncertainty maps or, with a classifier, predictions.csv."""
    from agriuq.mapping.inputs import find_inputs

    if bands is not None and not re.fullmatch(r"[1-9]\d{0,3}(, ?[1-9]\d{0,3})*", bands):
        raise UserError(f"--bands {bands} is not band numbers from 1. Write --bands 3,2,1.")
    files = find_inputs(inputs)

    from agriuq.inference.predictor import ImagePredictor, PixelPredictor, load
    from agriuq.mapping.batch import map_inputs
    from agriuq.mapping.maps import Mapper
    from agriuq.mapping.photos import TABLE, classify_inputs

    order = [int(band) for band in bands.split(",")] if bands else None
    predictor = load(
        run,
        device=device,
        precision=precision,
        tile=tile,
        overlap=overlap,
        weights=weights,
        deterministic=deterministic,
        calibrated=calibrated,
    )
    if order and len(order) != len(names := predictor.run.manifest.bands):
        raise UserError(
            f"--bands {bands} names {len(order)} bands, but the model takes {len(names)}: "
            f"{some(names, 12)}. Give the number of each, in that order."
        )
    for note in predictor.notes:
        say(note)
    if isinstance(predictor, ImagePredictor):
        counts = Counter(classify_inputs(predictor, files, out, order, probabilities))
        print(f"{out / TABLE}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        return
    assert isinstance(predictor, PixelPredictor)
    summaries = map_inputs(Mapper(predictor, out, probabilities), files, order)
    for stem, summary in summaries.items():
        cover = [
            f"{name} {share:.1%}" for name, share in summary.cover.items() if share is not None
        ]
        print(f"{out / stem}_*: {', '.join(cover) or 'no data'}")
