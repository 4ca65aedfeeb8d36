"""The `agriuq calibrate` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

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
    _print_result(run, result)


def _undo(run: Path) -> None:
    """Remove the run's calibration, and say so."""
    from agriuq.calibration.calibrate import uncalibrate
    from agriuq.run.saved_run import Run

    uncalibrate(Run.open(run))
    print(f"{run} is uncalibrated.")


def _print_result(run: Path, result: Mapping[str, Any]) -> None:
    """Print the temperature, the scores before and after it, and the share marked for review."""
    from agriuq.calibration.review import MAX_REVIEWED
    from agriuq.run.saved_run import Run

    titles = {"nll": "NLL", "ece": "ECE"}
    unit = "photos"
    if Run.open(run).task == "segmentation":
        titles["foreground_ece"] = "foreground ECE"
        unit = "pixels"
    temperature, images = result["temperature"], result["images"]
    print(f"The temperature is {temperature:.2f}, from {images} images. On those:")
    for key, title in titles.items():
        before, after = result["before"][key], result["after"][key]
        if before is not None and after is not None:
            print(f"  {title} {before:.4f} becomes {after:.4f}")
    on_plants = result["plant_accuracy_of_rest"]
    print(
        f"Check the {result['review_fraction']:.1%} of {unit} that predict now marks for review, "
        f"and the rest is {result['accuracy_of_rest']:.2%} correct"
        + ("." if on_plants is None else f", or {on_plants:.2%} on plants alone.")
    )
    for key, option, subject in (
        ("accuracy", "--accuracy", ""),
        ("plant_accuracy", "--plant-accuracy", " of the plants"),
    ):
        reached, target = result[f"{key}_of_rest"], result[f"target_{key}"]
        if reached is not None and reached < target:
            print(
                f"Reviewing {MAX_REVIEWED:.0%}{subject} does not reach an accuracy of "
                f"{target:.2%}. Lower {option}, or train on more labels."
            )
