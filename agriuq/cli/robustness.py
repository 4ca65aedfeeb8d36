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


def robustness(
    run: RunFolder,
    out: OutFolder,
    quick: Annotated[
        bool, typer.Option("--quick", help="Three severities, on crops of a few images.")
    ] = False,
    shifts: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these, such as blur,shadows.")
    ] = None,
    images: Images = None,
    seed: Seed = 0,
    split: Split = "test",
    assignments: Assignments = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Score a run in other light, blur and more. Repeated, it goes on where it stopped."""
    from agriuq.evaluation.options import Scoring
    from agriuq.evaluation.robustness.study import study_robustness
    from agriuq.evaluation.robustness.suite import Suite
    from agriuq.run.saved_run import Run

    suite = Suite.from_options(shifts or [], images, seed, quick)
    scoring = Scoring(split, assignments or [], precision, device)
    print(*study_robustness(Run.open(run), suite, out, scoring).findings(), sep="\n")
    print(f"The report is {out / 'report.html'}")
