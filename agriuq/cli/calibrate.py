"""The `agriuq calibrate` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    DeviceOption,
    NodataOption,
    PrecisionOption,
    RunArgument,
    SetOption,
    with_nodata,
)


def calibrate(
    run: RunArgument,
    accuracy: Annotated[
        float,
        typer.Option(
            help="Aim for this accuracy, from 0 to 1, on the pixels that are not marked for review."
        ),
    ] = 0.99,
    plant_accuracy: Annotated[
        float | None,
        typer.Option(
            help="Aim for this accuracy on those of them that are labelled or predicted as plants. "
            "The default is 0.95, or less with a lower --accuracy. 0 turns this target off."
        ),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Remove the calibration, and its --set, from the run.")
    ] = False,
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    nodata: NodataOption = None,
) -> None:
    """Fit temperature scaling, a review threshold and conformal guarantees on validation images.

    They are stored in the run, and the weights do not change. Afterwards, predict marks the
    uncertain pixels for review (selective prediction), and plots and spray can use conformal
    prediction. The values of --set are stored too, and apply again to the next calibration.
    """
    assignments = with_nodata(assignments, nodata)

    from agriuq import api
    from agriuq.config.parsing import parse_assignments

    if undo:
        _undo(run)
        return
    overrides = parse_assignments(assignments)
    result = api.calibrate(
        run,
        accuracy=accuracy,
        plant_accuracy=plant_accuracy,
        overrides=overrides,
        precision=precision,
        device=device,
    )

    from agriuq.api.findings import calibration_findings

    print(*calibration_findings(run, result), sep="\n")


def _undo(run: Path) -> None:
    """Remove the run's calibration, and say so."""
    from agriuq.calibration.calibrate import uncalibrate
    from agriuq.run.saved_run import Run

    uncalibrate(Run.open(run))
    print(f"{run} is uncalibrated.")
