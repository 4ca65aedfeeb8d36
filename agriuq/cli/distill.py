from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    DeviceOption,
    OutOption,
    ResumeOption,
    RunArgument,
    SetOption,
    WeightsOption,
    parse_bands,
)


def distill(
    run: RunArgument,
    out: OutOption,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(metavar="INPUT", help="More photos or mosaics to learn on. Can be repeated."),
    ] = None,
    bands: BandsOption = None,
    megapixels: Annotated[
        float, typer.Option(min=0.01, help="The most that the teacher is asked to predict.")
    ] = 64,
    assignments: SetOption = None,
    resume: ResumeOption = False,
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
) -> None:
    """Train one small network to give an ensemble's probabilities and uncertainty."""
    from agriuq.config.parsing import parse_assignments
    from agriuq.mapping.inputs import find_inputs

    files = find_inputs(unlabelled or [])

    from agriuq.inference.loading import load
    from agriuq.training.distillation.distill import distill
    from agriuq.training.distillation.soft_labels import DistillationDataset

    teacher = load(run, device=device, weights=weights)
    order = teacher.input_spec.check_band_numbers(parse_bands(bands))
    soft_labels = DistillationDataset(teacher, files, order, megapixels)
    distill(soft_labels, out, parse_assignments(assignments), resume, device, weights)
    print(f"The student is in {out}. For a review mask, run agriuq calibrate on it.")
