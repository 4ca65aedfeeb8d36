"""A real distribution shift: a model from soy's first three dates, tried on the last two."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import agriuq
from agriuq.calibration.guarantee import count_flags
from agriuq.config.schema import IGNORE
from agriuq.datasets.init.draft_config import draft_config
from agriuq.files import publishing_path, write_text
from agriuq.run.data import choose_images, reconfigure
from agriuq.run.saved_run import MANIFEST, Run
from benchmarks.timing import print_table

_EARLY_DATES, _NEW_PHOTOS = 3, 10
_CROP = "soy_plant"
_LABELS = "_annotations.coco.json"


def season(soy: Path, out: Annotated[Path, typer.Option()], learn: bool = True) -> None:
    """Test cover intervals on later dates, then learn ten of their photos with and without --from.

    SOY holds a folder for each date. Repeat the command to go on after an interruption.
    --no-learn stops after the intervals.
    """
    photos = sorted(soy.glob("*/*.jpg"))
    dates = sorted({photo.parent for photo in photos})
    early = [photo for photo in photos if photo.parent in dates[:_EARLY_DATES]]
    later = [photo for photo in photos if photo not in early]
    new = [later[int(place)] for place in np.linspace(0, len(later) - 1, _NEW_PHOTOS)]

    first = _train(_subset(early, out / "early"), out / "first")
    if not Run.open(first).manifest.calibration:
        agriuq.calibrate(first)
    _print_intervals(first, _subset(later, out / "later"), out / "maps")
    if not learn:
        return

    grown = _subset(early + new, out / "grown")
    rest = _subset([photo for photo in later if photo not in new], out / "rest")
    runs = first, _train(grown, out / "continued", first), _train(grown, out / "afresh")
    header = "run | steps | mIoU on the other later photos | soy IoU"
    print_table(header, (_row(run, rest) for run in runs))


def _subset(photos: Collection[Path], folder: Path) -> Path:
    """Copy some photos with their COCO labels into a new folder, unless that is done."""
    if folder.exists():
        return folder
    names = {photo.name for photo in photos}
    with publishing_path(folder) as draft:
        for date in {photo.parent for photo in photos}:
            (draft / date.name).mkdir(parents=True)
            labels = json.loads((date / _LABELS).read_bytes())
            labels["images"] = [image for image in labels["images"] if image["file_name"] in names]
            kept = {image["id"] for image in labels["images"]}
            labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] in kept]
            (draft / date.name / _LABELS).write_text(json.dumps(labels))
        for photo in photos:
            shutil.copyfile(photo, draft / photo.parent.name / photo.name)
    return folder


def _train(data: Path, run: Path, parent: Path | None = None) -> Path:
    """Train on the config that `init` writes for a folder, unless that is done."""
    if not (run / MANIFEST).exists():
        config = data.with_suffix(".yaml")
        write_text(config, draft_config(data, [])[0])
        agriuq.train(config, run, resume=True, from_run=parent)
    return run


def _print_intervals(path: Path, data: Path, maps: Path) -> None:
    """Print how often the crop's interval in `predict`'s summary holds its labelled cover."""
    run = Run.open(path)
    samples = choose_images(run, reconfigure(run, [("data.root", str(data))]), "test").samples
    summaries = agriuq.predict(path, [sample.image for sample in samples], maps, level=0.9)
    label = run.class_names.index(_CROP)
    errors, written = [], []
    for sample, summary in zip(samples, summaries, strict=True):
        labels = sample.read_labels()
        truth = np.mean(labels[labels != IGNORE] == label)
        errors.append(abs(summary["cover"][_CROP] - truth))
        if summary["cover_low"]:
            written.append(summary["cover_low"][_CROP] <= truth <= summary["cover_high"][_CROP])
    flags = count_flags(summary["flags"] for summary in summaries)
    row = f"{len(errors)} | {100 * np.mean(errors):.1f} | {len(written)} | {sum(written)} | {flags}"
    print_table(
        "photos | mean error, in points | intervals written | that hold | flags",
        [row],
    )


def _row(run: Path, data: Path) -> str:
    metrics = agriuq.evaluate(run, overrides={"data.root": str(data)})
    steps = Run.open(run).manifest.members[-1].step
    return f"{run.name} | {steps} | {metrics['miou']:.3f} | {metrics['iou'][_CROP]:.3f}"
