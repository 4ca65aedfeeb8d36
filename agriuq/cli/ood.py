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

_TITLES = {"image": "Foreign images", "pixel": "Pasted plants (synthetic)", "held_out": "Held out"}


def ood(
    run: RunArgument,
    out: OutOption,
    foreign: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Photos of something else, or images/ and masks/."),
    ] = None,
    images: ImagesOption = None,
    seed: SeedOption = 0,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Score how well a run notices foreign images and unknown plants, into ood.json."""
    from agriuq.config.parsing import parse_assignments
    from agriuq.evaluation.ood.study import study_ood
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.reporting.html import format_figure
    from agriuq.run.saved_run import Run

    options = EvaluationOptions(split, parse_assignments(assignments), precision, device)
    results = study_ood(Run.open(run), foreign, out, options, images, seed)
    for key, title in _TITLES.items():
        if scores := [f"{name} {row['auroc']:.3f}" for name, row in results[key].items()]:
            print(f"{title}, AUROC: {', '.join(scores)}")
    if warned := {kind: format_figure(share, ".0%") for kind, share in results["warned"].items()}:
        print(
            "{foreign} of the foreign images get the warning, and {known} of the known.".format(
                **warned
            )
        )
    print(*results["notes"], f"The report is {out / 'report.html'}", sep="\n")
