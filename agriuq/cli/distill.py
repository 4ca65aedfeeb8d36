from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    Assignments,
    Bands,
    Device,
    OutFolder,
    Resume,
    RunFolder,
    Weights,
    band_numbers,
)


def distill(
    run: RunFolder,
    out: OutFolder,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(metavar="INPUT", help="More photos or mosaics to learn on. Can be repeated."),
    ] = None,
    bands: Bands = None,
    megapixels: Annotated[
        float, typer.Option(min=0.01, help="The most that the teacher is asked to predict.")
    ] = 64,
    assignments: Assignments = None,
    resume: Resume = False,
    device: Device = "auto",
    weights: Weights = None,
) -> None:
    """Train one small network to give an ensemble's probabilities and uncertainty."""
    from agriuq.mapping.inputs import find_inputs

    files = find_inputs(unlabelled or [])

    from agriuq.inference.predictor import load
    from agriuq.training.distillation.distill import distill
    from agriuq.training.distillation.soft_labels import Lessons

    teacher = load(run, device=device, weights=weights)
    lessons = Lessons(teacher, files, band_numbers(bands, teacher.run.manifest.bands), megapixels)
    distill(lessons, out, assignments or [], resume, device, weights)
    print(f"The student is in {out}. For a review mask, run agriuq calibrate on it.")
