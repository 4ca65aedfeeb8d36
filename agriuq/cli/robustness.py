"""The `agriuq robustness` command."""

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
        bool, typer.Option("--quick", help="Test only three severities, on crops of a few images.")
    ] = False,
    shifts: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Test only these shifts, such as blur,shadows."),
    ] = None,
    images: ImagesOption = None,
    seed: SeedOption = 0,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Evaluate a run under distribution shift, such as other light, blur and noise.

    Each shift is applied to labelled images at five severities. It writes robustness.csv and
    report.html. After an interruption, repeat the command to continue.
    """
    from agriuq.config.parsing import parse_assignments
    from agriuq.evaluation.options import EvaluationOptions
    from agriuq.evaluation.robustness.study import study_robustness
    from agriuq.evaluation.robustness.suite import ShiftSuite
    from agriuq.locks import locked_report
    from agriuq.run.saved_run import Run

    suite = ShiftSuite.from_options(shifts or [], images, seed, quick)
    options = EvaluationOptions(split, parse_assignments(assignments), precision, device)
    with locked_report(out):
        results = study_robustness(Run.open(run), suite, out, options)
    print(*results.findings(), sep="\n")
    print(f"The report is {out / 'report.html'}")
