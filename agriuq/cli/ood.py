"""The `agriuq ood` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    DeviceOption,
    ImagesOption,
    OutOption,
    PrecisionOption,
    RunArgument,
    SeedOption,
    SetOption,
    SplitOption,
)

_TITLES = {
    "image": "OOD images",
    "pixel": "Pasted OOD plants (synthetic)",
    "held_out": "Held-out class",
}


def ood(
    run: RunArgument,
    out: OutOption,
    foreign: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Use the photos in this folder as OOD images. If it holds images/ and masks/, "
            "their plants are also pasted into in-distribution images, to score OOD pixels.",
        ),
    ] = None,
    images: ImagesOption = None,
    seed: SeedOption = 0,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Evaluate how well a run detects out-of-distribution (OOD) images and plants.

    It needs OOD images from --foreign, or a run that was trained with data.held_out. It writes
    ood.json and report.html.
    """
    from agriuq.config.parsing import parse_assignments
    from agriuq.evaluation.ood.study import study_ood
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.locks import locked_report
    from agriuq.reporting.html import format_number
    from agriuq.run.saved_run import Run

    options = EvaluationOptions(split, parse_assignments(assignments), precision, device)
    with locked_report(out):
        results = study_ood(Run.open(run), foreign, out, options, images, seed)
    for key, title in _TITLES.items():
        aurocs = [f"{name} {row['auroc']:.3f}" for name, row in results[key].items()]
        if aurocs:
            print(f"{title}, AUROC: {', '.join(aurocs)}")
    warned = {kind: format_number(share, ".0%") for kind, share in results["warned"].items()}
    if warned:
        print(
            f"{warned['foreign']} of the OOD images get the OOD warning, "
            f"and {warned['known']} of the in-distribution images."
        )
    print(*results["notes"], f"The report is {out / 'report.html'}", sep="\n")
