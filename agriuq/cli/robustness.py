"""The `agriuq robustness` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option


@command(
    api.robustness,
    quick=option(bool, "Test only three severities, on crops of a few images.", "--quick"),
    shifts=option(list[str], "Test only these shifts, such as blur,shadows.", metavar="A,B"),
)
def robustness(out: Path, **options: Any) -> None:
    """Evaluate a run under distribution shift, such as other light, blur and noise.

    Each shift is applied to labelled images at five severities. It writes robustness.csv and
    report.html. After an interruption, repeat the command to continue.
    """
    api.robustness(out=out, **options)

    from agriuq.evaluation.robustness.findings import RobustnessResults

    print(*RobustnessResults.read(out).findings(), sep="\n")
    print(f"The report is {out / 'report.html'}")
