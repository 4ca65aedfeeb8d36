from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    CalibratedOption,
    DeterministicOption,
    DeviceOption,
    OutOption,
    OverlapOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    TileOption,
    WeightsOption,
    band_numbers,
    require_share,
)
from agriuq.errors import UserError, require_extra
from agriuq.progress import say


def predict(
    run: RunArgument,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, GeoTIFFs or folders of them.")
    ],
    out: OutOption,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    bands: BandsOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    deterministic: DeterministicOption = None,
    calibrated: CalibratedOption = None,
    scheduler: SchedulerOption = None,
    level: Annotated[
        float | None, typer.Option(help="Of a calibrated run's cover intervals.  [default: 0.9]")
    ] = None,
) -> None:
    """Write class and uncertainty maps or, with a classifier, predictions.csv."""
    from agriuq.mapping.inputs import find_inputs

    if scheduler is not None:
        require_extra("dask", "--scheduler", "distributed")
    if level is not None:
        require_share("--level", level)
    files = find_inputs(inputs)

    from agriuq.calibration.guarantee import require_conformal
    from agriuq.inference.loading import LoadOptions
    from agriuq.mapping.batch import map_inputs, on_cluster
    from agriuq.mapping.classification import TABLE, classify_inputs
    from agriuq.mapping.mapper import Mapper

    options = LoadOptions(device, precision, tile, overlap, weights, deterministic, calibrated)
    predictor = options.load(run)
    order = band_numbers(bands, predictor.run.manifest.bands)
    for note in predictor.notes:
        say(note)
    if level is not None:
        require_conformal(predictor).quantiles(level)
    if predictor.task == "classification":
        if scheduler is not None:
            raise UserError(
                f"{run} classifies whole photos, which have no blocks. Drop --scheduler."
            )
        counts = Counter(classify_inputs(predictor, files, out, order, probabilities))
        print(f"{out / TABLE}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        return
    local = Mapper(predictor, out, probabilities, order, level=level or Mapper.level)
    with on_cluster(local, scheduler, options) as mapper:
        summaries = map_inputs(mapper, files)
    for stem, summary in summaries.items():
        print(f"{out / stem}_*: {summary.describe()}")
    if condition := next((s.condition for s in summaries.values() if s.condition), None):
        print(f"{mapper.level:.0%} of such intervals hold the true cover. {condition}")
