"""The `agriuq distill` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.api.runs import MIN_MEGAPIXELS
from agriuq.cli.options import command, option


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
        min=MIN_MEGAPIXELS,
    ),
)
def distill(**options: Any) -> None:
    """Compress an ensemble into one small, fast network by knowledge distillation.

    The student learns from the soft labels of the ensemble in RUN, its teacher: the class
    probabilities and the uncertainty. It is written to --out as a run like any other.
    """
    student = api.distill(**options)
    print(f"The student is in {student}. For a review mask, run agriuq calibrate on it.")
