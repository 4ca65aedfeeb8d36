"""The commands that make a run, predict with it, and prepare it for sharing."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api import runs
from agriuq.cli.options import argument, command, option
from agriuq.errors import UserError


@command(api.train, from_run=option(Path, "--from", metavar="RUN"))
def train(out: Path, **options: Any) -> None:
    """Train an ensemble on labelled images, and save it as a run.

    The run is the folder that the other commands take. An existing run is never overwritten.
    """
    api.train(out=out, **options)

    from agriuq.run.saved_run import Run
    from agriuq.training.distributed import leave_processes

    is_main_process = leave_processes()
    if is_main_process:
        minutes = Run.open(out).manifest.training_seconds / 60
        print(f"Trained in {minutes:.1f} minutes. The run is in {out}, with its curves.png.")


@command(api.calibrate)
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


@command(api.distill, unlabelled=option(list[Path], metavar="INPUT"))
def distill(**options: Any) -> None:
    """Compress an ensemble into one small, fast network by knowledge distillation.

    The student learns from the soft labels of the ensemble in RUN, its teacher: the class
    probabilities and the uncertainty. It is written to --out as a run like any other.
    """
    student = api.distill(**options)
    print(f"The student is in {student}. For a review mask, run agriuq calibrate on it.")


@command(
    api.predict,
    inputs=argument(list[Path], "INPUT"),
    resample=option(bool, "--resample/--no-resample"),
)
def predict(run: Path, inputs: list[Path], out: Path, **options: Any) -> None:
    """Write class and uncertainty maps for photos and orthomosaics of any size.

    Large images are predicted with a sliding window. A run that has learnt centres also writes a
    point for each plant, and counts them. A classification run writes predictions.csv instead.
    """
    from agriuq.mapping.inputs import choose_stems, find_inputs

    files = find_inputs(inputs)
    stems = choose_stems(files, out)
    results = api.predict(run, files, out, **options)

    from agriuq.api.findings import map_findings
    from agriuq.mapping.batch import TABLE
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "classification":
        counts = Counter(row["class"] for row in results)
        totals = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        print(f"{out / TABLE}: {totals}")
        return
    print(*map_findings([f"{out / stem}_*" for stem in stems], results), sep="\n")


@command(
    runs.export,
    out=option(Path, dir_okay=False, metavar="FILE.onnx"),
    size=option(str, metavar="WIDTHxHEIGHT"),
    target=option(str, "--for", metavar="deepness"),
)
def export(out: Path, size: str | None = None, **options: Any) -> None:
    """Export a run as one ONNX file that computes classes and uncertainty from an image."""
    frame = runs.export(out=out, size=_parse_size(size), **options)
    if frame is None:
        print(f"{out} is ready. Choose it in Deepness, and load its default parameters.")
        return
    height, width = frame.size
    print(
        f"{out} takes frames {width} wide and {height} high, and gives {', '.join(frame.outputs)}."
    )


def _parse_size(size: str | None) -> tuple[int, int] | None:
    """Parse the value of `--size`, which is width by height, into `(height, width)`."""
    if size is None:
        return None
    match = re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×*,]\s*([1-9]\d{0,4})\s*", size)
    if not match:
        raise UserError(f"--size {size} is not a width and a height. Write --size 640x480.")
    return int(match[2]), int(match[1])


@command()
def bundle(run: Path, weights: str | None = None) -> None:
    """Copy the pretrained backbone into the run, so that it works without a network."""
    from agriuq.run.networks import bundle
    from agriuq.run.saved_run import Run

    saved = Run.open(run)
    if saved.manifest.config.model.weights is None:
        print(f"{run} has no pretrained weights, so there is nothing to bundle.")
        return
    folder = bundle(saved, weights)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"{run} now needs no network: {folder} holds its backbone, in {size / 1e6:.1f} MB.")
