"""The `agriuq predict` command."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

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

    from agriuq.mapping.classification import TABLE
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "classification":
        counts = Counter(row["class"] for row in results)
        totals = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        print(f"{out / TABLE}: {totals}")
        return
    for stem, summary in zip(stems, results, strict=True):
        print(f"{out / stem}_*: {_describe(summary)}")
    _print_guarantee([summary for summary in results if summary["level"]])


def _print_guarantee(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Say how often the intervals of some summaries hold, and why any of them has none."""
    from agriuq.calibration.flags import count_flags, explain

    written = [summary for summary in summaries if summary["cover_low"]]
    empty = [summary["flags"] for summary in summaries if not summary["cover_low"]]
    if written:
        coverage, condition = written[0]["level"], written[0]["condition"]
        print(f"{coverage:.0%} of such intervals contain the true cover. {condition}")
    if empty:
        which = f" for {len(empty)} of the {len(summaries)} inputs" if len(summaries) > 1 else ""
        print(f"There is no interval{which}. {explain(count_flags(empty))}")


def _describe(summary: Mapping[str, Any]) -> str:
    """Describe an image's canopy cover by class, its intervals and its flags in one line."""
    low, high = summary["cover_low"], summary["cover_high"]
    parts = []
    for name, share in summary["cover"].items():
        if share is not None:
            interval = f" ({low[name]:.1%} to {high[name]:.1%})" if low else ""
            parts.append(f"{name} {share:.1%}{interval}")
    flagged = f"; flagged: {', '.join(summary['flags'])}" if summary["flags"] else ""
    return (", ".join(parts) or "no data") + flagged
