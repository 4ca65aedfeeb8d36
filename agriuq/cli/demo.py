from pathlib import Path

from agriuq.cli.calibrate import calibrate
from agriuq.cli.evaluate import evaluate
from agriuq.cli.options import OutOption
from agriuq.cli.plots import plots
from agriuq.cli.predict import predict
from agriuq.cli.spray import spray
from agriuq.cli.train import train

_ACCURACY, _CELL = 0.999, 0.2


def demo(out: OutOption = Path("out/demo")) -> None:
    """Draw a synthetic field, and go from training to a plot table and a spray map. No download."""
    from agriuq.demo.project import write_project
    from agriuq.progress import say

    say(f"Drawing a synthetic field and labelled photos of another, in {out}.")
    config, field, outlines = write_project(out)
    run, maps, scores = out / "run", out / "maps", out / "scores"
    say(f"\n$ agriuq train {config} --out {run} --resume")
    train(config, run, resume=True)
    say(f"\n$ agriuq calibrate {run} --accuracy {_ACCURACY}")
    calibrate(run, _ACCURACY)
    say(f"\n$ agriuq predict {run} {field} --out {maps}")
    predict(run, [field], maps)
    say(f"\n$ agriuq evaluate {run} --out {scores}")
    evaluate(run, scores)
    say(f"\n$ agriuq plots {run} {field} {outlines} --out {maps}")
    plots(run, field, maps, outlines)
    say(f"\n$ agriuq spray {run} {field} --class weed --cell {_CELL} --out {maps}")
    spray(run, field, maps, ["weed"], _CELL)
    print(
        "\nAll of this is synthetic. No training photo has yellowed plants like the field's:"
        "\nthe model calls them weed, and doubts only some. Novelty needs a pretrained backbone,"
        "\nwhich the demo does not download."
        f"\nOpen:\n  {maps / 'field_preview.png'}      the field beside its maps"
        f"\n  {scores / 'report.html'}          the scores and the worst photos"
        f"\n  {maps / 'field_classes.tif'}      in QGIS, over {field}"
        f"\n  {maps / 'field_uncertainty.tif'}  in QGIS"
        f"\n  {maps / 'field_plots.html'}       each plot's cover, with its interval"
        f"\n  {maps / 'field_spray.html'}       where to spray, and what that saves"
    )
