from typing import Annotated

import typer

from agriuq.cli.options import Assignments, Device, OutFolder, Precision, RunFolder


def evaluate(
    run: RunFolder,
    out: OutFolder,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    assignments: Assignments = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Score a run on labelled images, into metrics.json and report.html."""
    from agriuq.evaluation.evaluate import choose_images, evaluate, reconfigure
    from agriuq.evaluation.results import metrics
    from agriuq.files import write_json
    from agriuq.inference.predictor import open_predictor
    from agriuq.progress import say
    from agriuq.report.evaluation import write_report
    from agriuq.report.page import format_figure
    from agriuq.run import Run

    saved = Run.open(run)
    config = reconfigure(saved, assignments or [])
    selection = choose_images(saved, config, split.lower())
    for note in selection.notes:
        say(note)
    tile, overlap = config.predict.tile, config.predict.overlap
    predictor = open_predictor(saved, device, precision, tile, overlap, config.model.weights)
    out.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate(saved, predictor, selection)
    scores = metrics(saved, evaluation)
    write_json(out / "metrics.json", scores)
    write_report(out / "report.html", saved, evaluation)
    foreground = format_figure(scores["foreground"]["ece"], ".4f")
    print(
        f"{selection.split}, {scores['images']} images: mIoU {scores['miou']:.3f}, "
        f"ECE {scores['ece']:.4f}, foreground ECE {foreground}.\n"
        f"The report is {out / 'report.html'}"
    )
