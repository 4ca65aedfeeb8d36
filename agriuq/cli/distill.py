"""The `agriuq distill` command."""

from pathlib import Path
from typing import Annotated

import typer

from agriuq.cli.options import (
    BandsOption,
    DeviceOption,
    NodataOption,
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
        typer.Option(
            metavar="INPUT",
            help="Also train on these unlabelled photos or orthomosaics. Can be repeated.",
        ),
    ] = None,
    bands: BandsOption = None,
    nodata: NodataOption = None,
    megapixels: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            help="Generate soft labels for at most this many megapixels.  [default: 20 for a lite "
            "student, else 64]",
        ),
    ] = None,
    assignments: SetOption = None,
    resume: ResumeOption = False,
    device: DeviceOption = "auto",
    weights: WeightsOption = None,
) -> None:
    """Compress an ensemble into one small, fast network by knowledge distillation.

    The student learns from the soft labels of the ensemble in RUN, its teacher: the class
    probabilities and the uncertainty. It is written to --out as a run like any other.
    """
    from agriuq.config.parsing import parse_assignments
    from agriuq.errors import check_nodata
    from agriuq.geo.images import image_size
    from agriuq.mapping.inputs import find_inputs

    files = find_inputs(unlabelled or [])
    for file in files:
        image_size(file)  # Refuse a bad file before the long work.

    from agriuq.inference.loading import load
    from agriuq.training.distillation.distill import distill
    from agriuq.training.distillation.soft_labels import DistillationDataset

    teacher = load(run, device=device, weights=weights)
    band_numbers = teacher.input_spec.check_band_numbers(parse_bands(bands))
    soft_labels = DistillationDataset(
        teacher, files, band_numbers, megapixels, check_nodata(nodata)
    )
    distill(soft_labels, out, parse_assignments(assignments), resume, device, weights)
    print(f"The student is in {out}. For a review mask, run agriuq calibrate on it.")
