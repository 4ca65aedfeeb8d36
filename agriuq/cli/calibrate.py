from typing import Annotated

import typer

from agriuq.cli.options import DeviceOption, PrecisionOption, RunArgument, SetOption
from agriuq.errors import UserError


def calibrate(
    run: RunArgument,
    accuracy: Annotated[
        float, typer.Option(help="How right the pixels that are not checked should be, in 0–1.")
    ] = 0.99,
    undo: Annotated[bool, typer.Option("--undo", help="Take the calibration out again.")] = False,
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Fit a temperature and a review threshold on val, and store them in the run."""
    if not 0 < accuracy <= 1:
        raise UserError(f"--accuracy {accuracy:g} is no share in 0–1. For 99%, write 0.99.")

    from agriuq.calibration import calibrate as study
    from agriuq.calibration.review import MAX_REVIEWED
    from agriuq.config.parsing import parse_assignments
    from agriuq.run.saved_run import Run

    saved = Run.open(run)
    if undo:
        study.uncalibrate(saved)
        print(f"{run} is uncalibrated.")
        return
    result = study.calibrate(saved, accuracy, parse_assignments(assignments), precision, device)
    found, before, after = result.calibration, result.before, result.after
    maps = saved.task == "segmentation"
    unit = "pixels" if maps else "photos"
    print(f"The temperature is {found.temperature:.2f}, from {found.images} images. On those:")
    print(f"  NLL {before.everything.nll:.4f} becomes {after.everything.nll:.4f}")
    subsets = [
        ("ECE", before.everything, after.everything),
        ("foreground ECE", before.foreground, after.foreground),
    ]
    for title, old, new in subsets[: 1 + maps]:
        if old and new:
            print(f"  {title} {old.calibration.ece:.4f} becomes {new.calibration.ece:.4f}")
    print(
        f"Check the {found.review_fraction:.1%} of {unit} that predict now marks for review, "
        f"and the rest is {found.accuracy_of_rest:.2%} right."
    )
    if found.accuracy_of_rest < accuracy:
        print(
            f"Checking {MAX_REVIEWED:.0%} does not reach {accuracy:.2%}. "
            "Lower --accuracy, or train on more labels."
        )
