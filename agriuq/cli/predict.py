"""The `agriuq predict` command."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    CalibratedOption,
    CompactOption,
    DeterministicOption,
    DeviceOption,
    NodataOption,
    OutOption,
    OverlapOption,
    PrecisionOption,
    RunArgument,
    SchedulerOption,
    TileOption,
    WeightsOption,
    parse_bands,
)


def predict(
    run: RunArgument,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT", help="The photos, GeoTIFFs or folders of them to predict on."
        ),
    ],
    out: OutOption,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    compact: CompactOption = False,
    tile: TileOption = None,
    overlap: OverlapOption = None,
    bands: BandsOption = None,
    nodata: NodataOption = None,
    precision: PrecisionOption = "auto",
    backend: Annotated[
        str,
        typer.Option(
            help="Run the network in this back end: auto, torch, or onnx for a graph that is "
            "compiled for the CPU."
        ),
    ] = "auto",
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
    deterministic: DeterministicOption = None,
    calibrated: CalibratedOption = None,
    resample: Annotated[
        bool | None,
        typer.Option(
            "--resample/--no-resample",
            help="Bring an orthomosaic to the training images' ground sampling distance (GSD). The "
            "maps stay on its own grid.  [default: the run's predict.resample]",
        ),
    ] = None,
    scheduler: SchedulerOption = None,
    level: Annotated[
        float | None,
        typer.Option(
            help="Set how often a calibrated run's conformal intervals should contain the true "
            "canopy cover, from 0 to 1.  [default: 0.9]"
        ),
    ] = None,
) -> None:
    """Write class and uncertainty maps for photos and orthomosaics of any size.

    Large images are predicted with a sliding window. A classification run writes predictions.csv
    instead of maps.
    """
    from agriuq import api
    from agriuq.mapping.inputs import choose_stems, find_inputs

    files = find_inputs(inputs)
    stems = choose_stems(files, out)
    results = api.predict(
        run,
        files,
        out,
        probabilities=probabilities,
        bands=parse_bands(bands),
        nodata=nodata,
        level=level,
        tile=tile,
        overlap=overlap,
        deterministic=deterministic,
        calibrated=calibrated,
        weights=weights,
        precision=precision,
        device=device,
        scheduler=scheduler,
        compact=compact,
        backend=backend,
        resample=resample,
    )

    from agriuq.api.findings import map_findings
    from agriuq.mapping.classification import TABLE
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "classification":
        counts = Counter(row["class"] for row in results)
        totals = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        print(f"{out / TABLE}: {totals}")
        return
    print(*map_findings([f"{out / stem}_*" for stem in stems], results), sep="\n")
