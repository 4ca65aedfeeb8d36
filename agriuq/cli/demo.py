from pathlib import Path

from agriuq.cli.evaluate import evaluate
from agriuq.cli.options import OutFolder
from agriuq.cli.predict import predict
from agriuq.cli.train import train


def demo(out: OutFolder = Path("out/demo")) -> None:
    """Draw a synthetic field, then train, predict and evaluate. Needs no download."""
    from agriuq.demo.project import write_project
    from agriuq.progress import say

    say(f"Drawing a synthetic field and labelled photos of another, in {out}.")
    config, field = write_project(out)
    run, maps, scores = out / "run", out / "maps", out / "scores"
    say(f"\n$ agriuq train {config} --out {run} --resume")
    train(config, run, resume=True)
    say(f"\n$ agriuq predict {run} {field} --out {maps}")
    predict(run, [field], maps)
    say(f"\n$ agriuq evaluate {run} --out {scores}")
    evaluate(run, scores)
    print(
        "\nAll of this is synthetic. No training photo has yellowed plants like the field's."
        f"\nOpen:\n  {maps / 'field_preview.png'}      the field beside its maps"
        f"\n  {scores / 'report.html'}          the scores and the worst photos"
        f"\n  {maps / 'field_classes.tif'}      in QGIS, over {field}"
        f"\n  {maps / 'field_uncertainty.tif'}  in QGIS"
    )
