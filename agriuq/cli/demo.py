"""The `agriuq demo` command."""

from pathlib import Path

from agriuq.cli.calibrate import calibrate
from agriuq.cli.evaluate import evaluate
from agriuq.cli.options import OutOption
from agriuq.cli.plots import plots
from agriuq.cli.predict import predict
from agriuq.cli.spray import spray
from agriuq.cli.train import train

_ACCURACY = 0.999
_CELL_METRES = 0.2


def demo(out: OutOption = Path("out/demo")) -> None:
    """Try agriuq on a synthetic field, from training to a plot table and a spray map.

    It generates its own labelled photos and orthomosaic, and downloads nothing.
    """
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
    say(f"\n$ agriuq spray {run} {field} --class weed --cell {_CELL_METRES} --out {maps}")
    spray(run, field, maps, ["weed"], _CELL_METRES)
    print(
        "\nAll of this is synthetic. No training photo has yellowed plants like the field's:"
        "\nthe model classifies them as weed, and is uncertain about only some. Out-of-distribution"
        "\ndetection needs a pretrained backbone, which the demo does not download."
        f"\nOpen:\n  {maps / 'field_preview.png'}      the field beside its maps"
        f"\n  {scores / 'report.html'}          the scores and the worst photos"
        f"\n  {maps / 'field_classes.tif'}      in QGIS, over {field}"
        f"\n  {maps / 'field_uncertainty.tif'}  in QGIS"
        f"\n  {maps / 'field_plots.html'}       each plot's canopy cover, with its interval"
        f"\n  {maps / 'field_spray.html'}       where to spray, and what that saves"
    )
