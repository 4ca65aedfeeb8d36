from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from agriuq.cli.options import (
    Bands,
    Calibrated,
    Deterministic,
    Device,
    OutFolder,
    Overlap,
    Precision,
    RunFolder,
    Tile,
    Weights,
    band_numbers,
)
from agriuq.errors import UserError, require_extra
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
    tile: Tile = None,
    overlap: Overlap = None,
    bands: Bands = None,
    precision: Precision = "auto",
    device: Device = "auto",
    weights: Weights = None,
    deterministic: Deterministic = None,
    calibrated: Calibrated = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Share the blocks out on a Dask cluster.")
    ] = None,
) -> None:
    """Write class and uncertainty maps or, with a classifier, predictions.csv."""
    from agriuq.mapping.inputs import find_inputs

    if scheduler is not None:
        require_extra("dask", "--scheduler", "distributed")
    files = find_inputs(inputs)

    from agriuq.inference.predictor import ImagePredictor, PixelPredictor, load
    from agriuq.mapping.batch import map_inputs
    from agriuq.mapping.maps import Mapper
    from agriuq.mapping.photos import TABLE, classify_inputs

    options: dict[str, Any] = {
        "device": device,
        "precision": precision,
        "tile": tile,
        "overlap": overlap,
        "weights": weights,
        "deterministic": deterministic,
        "calibrated": calibrated,
    }
    predictor = load(run, **options)
    order = band_numbers(bands, predictor.run.manifest.bands)
    for note in predictor.notes:
        say(note)
    if isinstance(predictor, ImagePredictor):
        if scheduler is not None:
            raise UserError(
                f"{run} classifies whole photos, which have no blocks. Drop --scheduler."
            )
        counts = Counter(classify_inputs(predictor, files, out, order, probabilities))
        print(f"{out / TABLE}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        return
    assert isinstance(predictor, PixelPredictor)
    with ExitStack() as connection:
        cluster = None
        if scheduler is not None:
            from agriuq.mapping.cluster import connect

            cluster = connection.enter_context(connect(scheduler, predictor, options))
        summaries = map_inputs(Mapper(predictor, out, probabilities, order, cluster), files)
    for stem, summary in summaries.items():
        cover = [
            f"{name} {share:.1%}" for name, share in summary.cover.items() if share is not None
        ]
        print(f"{out / stem}_*: {', '.join(cover) or 'no data'}")
