"""The `agriuq demo` command."""

import json
from pathlib import Path

import typer

from agriuq.cli.options import command
from agriuq.progress import say
from agriuq.shell import command_line

_ACCURACY = 0.999
_CELL_METRES = 0.2


@command()
def demo(out: Path = Path("out/demo")) -> None:
    """Try agriuq on a synthetic field, from training to stand counts, a spray map and a season.

    It generates its own labelled photos and orthomosaics, and downloads nothing.
    """
    from agriuq.demo.project import ALLEY, RANGES, ROWS, SOWN, trial_corners, write_project

    say(f"Drawing a synthetic field and labelled photos of another, in {out}.")
    files = write_project(out)
    config, field, outlines = files.config, files.mosaic, files.plots
    run, maps, scores = out / "run", out / "maps", out / "scores"
    _run("train", config, "--out", run, "--resume")
    keys = [
        "data.format=coco",
        f"data.labels={json.dumps(str(files.plants.absolute()), ensure_ascii=False)}",
    ]
    _run("calibrate", run, "--accuracy", _ACCURACY, "--set", keys[0], "--set", keys[1])
    _run("predict", run, field, "--out", maps)
    _run("evaluate", run, "--out", scores)
    corners, alleys = trial_corners(), f"{ALLEY},{ALLEY}"
    trial = "--corners", corners, "--rows", ROWS, "--ranges", RANGES, "--alley", alleys
    _run("layout", field, *trial, "--out", outlines, "--force")
    counting = "--count", "crop", "--out", maps
    _run("plots", run, field, outlines, "--index", "exg", *counting)
    _run("spray", run, field, "--class", "weed", "--cell", _CELL_METRES, "--out", maps)
    _run("plots", run, files.flights, outlines, "--sowing-date", SOWN, "--crops", *counting)
    print(
        "\nAll of this is synthetic. No training photo has yellowed plants like the field's:"
        "\nthe model classifies them as weed, and is uncertain about only some. Out-of-distribution"
        "\ndetection needs a pretrained backbone, which the demo does not download."
        f"\nTo paint or click plants yourself, open {field} or {files.flights} with agriuq label."
        f"\nOpen:\n  {maps / 'field_preview.png'}      the field beside its maps"
        f"\n  {scores / 'report.html'}          the scores and the worst photos"
        f"\n  {maps / 'field_classes.tif'}      in QGIS, over {field}"
        f"\n  {maps / 'field_uncertainty.tif'}  in QGIS"
        f"\n  {maps / 'field_plots.html'}       each plot's cover and count, with intervals"
        f"\n  {maps / 'flights_plots.html'}     five aligned flights, with growth curves"
        f"\n  {maps / 'field_spray.html'}       where to spray, and what that saves"
    )


def _run(*arguments: object) -> None:
    """Print one of the demo's commands, and run it."""
    from agriuq.cli import app  # It imports this module.

    say(f"\n$ {command_line('agriuq', *arguments)}")
    exit_code = app([str(word) for word in arguments], "agriuq", standalone_mode=False)
    if exit_code:  # After Ctrl-C.
        raise typer.Exit(exit_code)
