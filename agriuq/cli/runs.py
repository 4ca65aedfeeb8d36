"""The commands that make a run, predict with it, and prepare it for sharing."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api import runs
from agriuq.cli.options import argument, command, option
from agriuq.errors import UserError


@command(
    api.train,
    from_run=option(
        Path,
        "Continue this finished run on the config's data, with its splits and in a "
        "quarter of its steps.",
        "--from",
        metavar="RUN",
    ),
)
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


@command(
    api.distill,
    unlabelled=option(
        list[Path],
        "Also train on these unlabelled photos or orthomosaics. Can be repeated.",
        metavar="INPUT",
    ),
    megapixels=option(
        float,
        "Generate soft labels for at most this many megapixels.  [default: 20 for a lite "
        "student, else 64]",
        min=runs.MIN_MEGAPIXELS,
    ),
)
def distill(**options: Any) -> None:
    """Compress an ensemble into one small, fast network by knowledge distillation.

    The student learns from the soft labels of the ensemble in RUN, its teacher: the class
    probabilities and the uncertainty. It is written to --out as a run like any other.
    """
    student = api.distill(**options)
    print(f"The student is in {student}. For a review mask, run agriuq calibrate on it.")


@command(
    api.predict,
    inputs=argument(list[Path], "INPUT", "The photos, GeoTIFFs or folders of them to predict on."),
    probabilities=option(bool, "Also write each class's probability.", "--probabilities"),
    backend=option(
        str,
        "Run the network in this back end: auto, torch, or onnx for a graph that is "
        "compiled for the CPU.",
    ),
    resample=option(
        bool,
        "Bring an orthomosaic to the training images' ground sampling distance (GSD). The "
        "maps stay on its own grid.  [default: the run's predict.resample]",
        "--resample/--no-resample",
    ),
    level=option(
        float,
        "Set how often a calibrated run's conformal intervals should contain the true "
        "canopy cover, from 0 to 1.  [default: 0.9]",
    ),
)
def predict(run: Path, inputs: list[Path], out: Path, **options: Any) -> None:
    """Write class and uncertainty maps for photos and orthomosaics of any size.

    Large images are predicted with a sliding window. A classification run writes predictions.csv
    instead of maps.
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
    out=option(Path, "Write the ONNX model to this file.", dir_okay=False, metavar="FILE.onnx"),
    size=option(
        str,
        "Export for input images of this size in pixels, such as 640x480. The default is "
        "one tile of the sliding window.",
        metavar="WIDTHxHEIGHT",
    ),
    target=option(
        str,
        "Export for the QGIS plugin Deepness, which takes tiles and gives only classes.",
        "--for",
        metavar="deepness",
    ),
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
