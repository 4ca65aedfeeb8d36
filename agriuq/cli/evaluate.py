"""The `agriuq evaluate` command."""

from pathlib import Path
from typing import Any

from agriuq import api
from agriuq.cli.options import command


@command(api.evaluate)
def evaluate(run: Path, out: Path, **options: Any) -> None:
    """Evaluate a run's accuracy, calibration and uncertainty on labelled images.

    It writes metrics.json and report.html.
    """
    scores = api.evaluate(run, out, **options)

    from agriuq.reporting.html import format_number
    from agriuq.run.saved_run import Run

    if Run.open(run).task == "segmentation":
        foreground = format_number(scores["foreground"]["ece"], ".4f")
        summary = f"mIoU {scores['miou']:.3f}, ECE {scores['ece']:.4f}, foreground ECE {foreground}"
    else:
        summary = (
            f"accuracy {scores['accuracy']:.1%}, macro-F1 {scores['macro_f1']:.3f}, "
            f"ECE {scores['ece']:.4f}"
        )
    print(f"{scores['split']}, {scores['images']} images: {summary}.")
    print(f"The report is {out / 'report.html'}")
