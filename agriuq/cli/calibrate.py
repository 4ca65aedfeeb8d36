"""The `agriuq calibrate` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option


@command(
    api.calibrate,
    accuracy=option(
        float, "Aim for this accuracy, from 0 to 1, on the pixels that are not marked for review."
    ),
    plant_accuracy=option(
        float,
        "Aim for this accuracy on those of them that are labelled or predicted as plants. "
        "The default is 0.95, or less with a lower --accuracy. 0 turns this target off.",
    ),
    undo=option(bool, "Remove the calibration, and its --set, from the run.", "--undo"),
)
def calibrate(run: Path, **options: Any) -> None:
    """Fit temperature scaling, a review threshold and conformal guarantees on validation images.

    They are stored in the run, and the weights do not change. Afterwards, predict marks the
    uncertain pixels for review (selective prediction), and plots and spray can use conformal
    prediction. The values of --set are stored too, and apply again to the next calibration.
    """
    result = api.calibrate(run, **options)

    from agriuq.api.findings import calibration_findings

    if options["undo"]:
        print(f"{run} is uncalibrated.")
    else:
        print(*calibration_findings(run, result), sep="\n")
