"""The `agriuq evaluate` command."""

from agriuq.cli.options import (
    DeviceOption,
    NodataOption,
    OutOption,
    PrecisionOption,
    RunArgument,
    SetOption,
    SplitOption,
    with_nodata,
)


def evaluate(
    run: RunArgument,
    out: OutOption,
    split: SplitOption = "test",
    assignments: SetOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    nodata: NodataOption = None,
) -> None:
    """Evaluate a run's accuracy, calibration and uncertainty on labelled images.

    It writes metrics.json and report.html.
    """
    assignments = with_nodata(assignments, nodata)

    from agriuq import api
    from agriuq.config.parsing import parse_assignments
    from agriuq.reporting.html import format_number
    from agriuq.run.saved_run import Run

    overrides = parse_assignments(assignments)
    scores = api.evaluate(
        run, out, split=split, overrides=overrides, precision=precision, device=device
    )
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
