"""Whether `train --from` learns a grown crop as well as a training afresh, and keeps the rest."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import agriuq
from agriuq.run.saved_run import MANIFEST, Run
from benchmarks.season import subset, train_on
from benchmarks.timing import print_table

_EARLY_DATES, _NEW_PHOTOS = 3, 10


def continuing(soy: Path, out: Annotated[Path, typer.Option()]) -> None:
    """Train on soy's first three dates, and add ten later photos with and without --from.

    SOY holds a folder for each date. Repeat the command to go on after an interruption.
    """
    photos = sorted(soy.glob("*/*.jpg"))
    dates = sorted({photo.parent for photo in photos})
    early = [photo for photo in photos if photo.parent in dates[:_EARLY_DATES]]
    later = [photo for photo in photos if photo not in early]
    new = [later[int(place)] for place in np.linspace(0, len(later) - 1, _NEW_PHOTOS)]
    before, grown = subset(early, out / "early"), subset(early + new, out / "grown")
    rest = subset([photo for photo in later if photo not in new], out / "rest")

    first, quarter = train_on(before, out / "first"), out / "quarter"
    runs = [train_on(grown, out / "continued", first), quarter, train_on(grown, out / "afresh")]
    if not (quarter / MANIFEST).exists():
        steps = {"train.steps": Run.open(first).manifest.members[-1].step // 4}
        agriuq.train(out / "grown.yaml", quarter, overrides=steps, resume=True, from_run=first)
    tested, known = Run.open(first).manifest.splits["test"], out / "early_test"
    known.mkdir(exist_ok=True)
    subset([soy / name for name in tested], known / "test")
    rows = [_row(first, None, known), *(_row(run, rest, known) for run in runs)]
    header = "run | steps | later photos: mIoU | soy | caruru | grass | early test: soy | caruru"
    print_table(header, rows)


def _row(run: Path, later: Path | None, early: Path) -> str:
    """Return a run's IoUs on the later photos that no run has seen, and on the early test split."""
    figures: list[float | None] = [None] * 4
    if later:
        scores = agriuq.evaluate(run, overrides={"data.root": str(later)})
        classes = "soy_plant", "caruru_weed", "grassy_weed"
        figures = [scores["miou"], *map(scores["iou"].get, classes)]
    scores = agriuq.evaluate(run, overrides={"data.root": str(early)})
    figures += map(scores["iou"].get, ("soy_plant", "caruru_weed"))
    cells = ("" if figure is None else f"{figure:.3f}" for figure in figures)
    return " | ".join([run.name, str(Run.open(run).manifest.members[-1].step), *cells])
