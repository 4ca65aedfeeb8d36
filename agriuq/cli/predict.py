from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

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
    parse_bands,
)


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
        level=level,
        tile=tile,
        overlap=overlap,
        deterministic=deterministic,
        calibrated=calibrated,
        weights=weights,
        precision=precision,
        device=device,
        scheduler=scheduler,
    )

    from agriuq.mapping.classification import TABLE
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "classification":
        counts = Counter(row["class"] for row in results)
        print(f"{out / TABLE}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
        return
    for stem, summary in zip(stems, results, strict=True):
        print(f"{out / stem}_*: {_describe(summary)}")
    guaranteed = next((summary for summary in results if summary["condition"]), None)
    if guaranteed:
        share, condition = guaranteed["level"], guaranteed["condition"]
        print(f"{share:.0%} of such intervals hold the true cover. {condition}")


def _describe(summary: Mapping[str, Any]) -> str:
    """Put an image's cover by class, its intervals and its flags into one line."""
    low, high, parts = summary["cover_low"], summary["cover_high"], []
    for name, share in summary["cover"].items():
        if share is not None:
            interval = f" ({low[name]:.1%} to {high[name]:.1%})" if low else ""
            parts.append(f"{name} {share:.1%}{interval}")
    flagged = f"; flagged: {', '.join(summary['flags'])}" if summary["flags"] else ""
    return (", ".join(parts) or "no data") + flagged
