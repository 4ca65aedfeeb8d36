"""The commands that score a run."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command, option

_OOD_TITLES = {
    "image": "OOD images",
    "foreign_pixel": "Plants in the OOD images",
    "pixel": "Pasted OOD plants (synthetic)",
    "held_out": "Held-out class",
}


@command(api.evaluate)
def evaluate(run: Path, out: Path, **options: Any) -> None:
    """Evaluate a run's accuracy, counts, calibration and uncertainty on labelled images.

    It writes metrics.json and report.html.
    """
    scores = api.evaluate(run, out, **options)

    from agriuq.evaluation.page import print_calibrators, summary_lines

    print(*summary_lines(scores), sep="\n")
    print_calibrators(scores)
    print(f"The report is {out / 'report.html'}")


@command(api.robustness, shifts=option(list[str], metavar="A,B"))
def robustness(out: Path, **options: Any) -> None:
    """Evaluate a run under distribution shift, such as other light, blur and noise.

    Each shift is applied to labelled images at five severities, or at the levels that you give. It
    writes robustness.csv and report.html. After an interruption, repeat the command to continue.
    """
    api.robustness(out=out, **options)

    from agriuq.evaluation.robustness.findings import RobustnessResults

    print(*RobustnessResults.read(out).findings(), sep="\n")
    print(f"The report is {out / 'report.html'}")


@command(api.ood, foreign=option(Path, metavar="FOLDER"))
def ood(out: Path, **options: Any) -> None:
    """Evaluate how well a run detects out-of-distribution (OOD) images and plants.

    It needs OOD images from --foreign, or a run that was trained with data.held_out. It writes
    ood.json and report.html.
    """
    results = api.ood(out=out, **options)

    from agriuq.reporting.html import format_number

    for key, title in _OOD_TITLES.items():
        aurocs = [f"{name} {row['auroc']:.3f}" for name, row in results[key].items()]
        if aurocs:
            print(f"{title}, AUROC: {', '.join(aurocs)}")
    for key, title in {"siou": "sIoU", "ppv": "PPV", "mean_f1": "mean F1"}.items():
        rows = results["foreign_pixel"].items()
        values = [f"{name} {row[key]:.3f}" for name, row in rows if row[key] is not None]
        if values:
            print(f"{_OOD_TITLES['foreign_pixel']}, {title}: {', '.join(values)}")
    warned = {kind: format_number(share, ".0%") for kind, share in results["warned"].items()}
    if warned:
        print(
            f"{warned['foreign']} of the OOD images get the OOD warning, "
            f"and {warned['known']} of the in-distribution images."
        )
    print(*results["notes"], f"The report is {out / 'report.html'}", sep="\n")
