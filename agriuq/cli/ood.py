from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    Assignments,
    Device,
    Images,
    OutFolder,
    Precision,
    RunFolder,
    Seed,
    Split,
)

_TITLES = {"image": "Foreign images", "pixel": "Pasted plants (synthetic)", "held_out": "Held out"}


def ood(
    run: RunFolder,
    out: OutFolder,
    foreign: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Photos of something else, or images/ and masks/."),
    ] = None,
    images: Images = None,
    seed: Seed = 0,
    split: Split = "test",
    assignments: Assignments = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Score how well a run notices foreign images and unknown plants, into ood.json."""
    from agriuq.evaluation.ood.study import study_ood
    from agriuq.evaluation.options import Scoring
    from agriuq.reporting.html import format_figure
    from agriuq.run.saved_run import Run

    scoring = Scoring(split, assignments or [], precision, device)
    results = study_ood(Run.open(run), foreign, out, scoring, images, seed)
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
