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


def robustness(
    run: RunArgument,
    out: OutOption,
    quick: Annotated[
        bool, typer.Option("--quick", help="Three severities, on crops of a few images.")
    ] = False,
    shifts: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these, such as blur,shadows.")
    ] = None,
    images: ImagesOption = None,
    seed: SeedOption = 0,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Score a run in other light, blur and more. Repeated, it goes on where it stopped."""
    from agriuq.config.parsing import parse_assignments
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.evaluation.robustness.study import study_robustness
    from agriuq.evaluation.robustness.suite import ShiftSuite
    from agriuq.run.saved_run import Run

    suite = ShiftSuite.from_options(shifts or [], images, seed, quick)
    options = EvaluationOptions(split, parse_assignments(assignments), precision, device)
    print(*study_robustness(Run.open(run), suite, out, options).findings(), sep="\n")
    print(f"The report is {out / 'report.html'}")
