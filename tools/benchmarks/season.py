"""Soy's five dates: a model tried on later dates than it has learnt, and intervals on each date."""

import json
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

import agriuq
from agriuq.calibration.guarantee import count_flags
from agriuq.config.schema import IGNORE
from agriuq.datasets.init.draft_config import draft_config
from agriuq.files import publishing_path, write_text
from agriuq.run.data import choose_images, open_data, reconfigure
from agriuq.run.saved_run import MANIFEST, Run
from benchmarks.timing import print_table

_EARLY_DATES = 3
_CROP = "soy_plant"
_LABELS = "_annotations.coco.json"
_STANDING = {
    "GX010015": (7, 1),
    "GX010025": (10, 4),
    "GX010104": (5, 3),
    "GX010110": (5, 5),
    "GX010163": (4, 1),
    "GX010170": (4, 3),
    "GX010220": (6, 1),
    "GX010226": (6, 2),
    "GX010233": (6, 1),
    "GX010238": (5, 2),
}
"""How many frames at the start and at the end of each video show the same plants, told by eye."""
_VAL_FRAMES = 9


def season(soy: Path, out: Annotated[Path, typer.Option()]) -> None:
    """Test the cover intervals of a run from the first three dates on the last two.

    SOY holds a folder for each date. Repeat the command to go on after an interruption.
    """
    photos = sorted(soy.glob("*/*.jpg"))
    folders = sorted({photo.parent for photo in photos})
    early = [photo for photo in photos if photo.parent in folders[:_EARLY_DATES]]
    later = [photo for photo in photos if photo not in early]
    first = train_on(subset(early, out / "early"), out / "first")
    agriuq.calibrate(first)
    _print_intervals(first, subset(later, out / "later"), out / "maps")


def dates(
    soy: Path, out: Annotated[Path, typer.Option()], frames: int = 9, divisions: int = 20
) -> None:
    """Test the crop's 90% intervals on each date, with a calibration for each and with one for all.

    A `lite` run learns four frames of each date, --frames others calibrate it, and the rest are
    scored. The first table is of evenly spaced frames, and the second of --divisions random ones.
    """
    train, rest = _distinct_frames(soy)
    val = _evenly_spaced(rest, _VAL_FRAMES)
    splits = {"train": [frame.name for frame in train], "val": [frame.name for frame in val]}
    data = {"format": "coco", "root": str(subset(train + val, out / "labelled")), "splits": splits}
    run = agriuq.train({"model": {"family": "lite"}, "data": data}, out / "run", resume=True)
    saved = Run.open(run)
    labelled = reconfigure(saved, [("data.root", str(soy)), ("data.splits", None)])
    truths = {}
    for sample in open_data(saved, labelled).samples:
        labels = sample.read_labels()
        truths[sample.image.name] = np.mean(
            labels[labels != IGNORE] == saved.class_names.index(_CROP)
        )

    random = np.random.default_rng(0)
    drawn = [
        [own[place] for own in rest.values() for place in random.permutation(len(own))[:frames]]
        for _ in range(divisions)
    ]
    for chosen in filter(None, ([_evenly_spaced(rest, frames)], drawn)):
        rows = []
        for pooled in (False, True):
            found = [pair for own in chosen for pair in _intervals(run, own, rest, out, pooled)]
            for day, own in rest.items():
                scored = [(truths[frame.name], ends) for frame, ends in found if frame in own]
                rows.append(f"{day} | {'pooled' if pooled else 'own'} | {_coverage(scored)}")
        header = "date | calibration | frames | written | of those, hold | mean width, in points"
        print_table(header, sorted(rows))


def _distinct_frames(soy: Path) -> tuple[list[Path], dict[str, list[Path]]]:
    """Return the training frames, and each date's others. Where the camera stood, one is kept."""
    train, rest = list[Path](), dict[str, list[Path]]()
    for video, (start, end) in _STANDING.items():
        frames = sorted(
            soy.glob(f"*/*-{video}_*.jpg"), key=lambda f: int(re.findall(r"frame(\d+)", f.name)[0])
        )
        walked = [*frames[start:-end], frames[-1]]
        train += [frames[0], walked.pop(len(walked) // 2)]
        rest.setdefault(frames[0].parent.name, []).extend(walked)
    return train, rest


def _evenly_spaced(by_date: Mapping[str, Sequence[Path]], count: int) -> list[Path]:
    return [own[int(n)] for own in by_date.values() for n in np.linspace(0, len(own) - 1, count)]


def _intervals(
    run: Path,
    chosen: Sequence[Path],
    by_date: Mapping[str, Sequence[Path]],
    out: Path,
    pooled: bool,
) -> Iterator[tuple[Path, tuple[float, float] | None]]:
    """Calibrate on some frames, and yield each other frame with any interval of the crop."""
    with TemporaryDirectory(dir=out) as folder:
        data = subset(chosen, Path(folder, "val"))
        if pooled:  # Photos without dates share one calibration.
            for number, day in enumerate(sorted(data.iterdir())):
                for photo in day.glob("*.jpg"):
                    photo.rename(day / photo.name.replace(day.name, "undated"))
                (day / _LABELS).write_text((day / _LABELS).read_text().replace(day.name, "undated"))
                day.rename(data / str(number))
        agriuq.calibrate(run, undo=True)
        agriuq.calibrate(run, overrides={"data.root": folder, "data.splits": None})
        scored = [frame for own in by_date.values() for frame in own if frame not in chosen]
        summaries = agriuq.predict(run, scored, Path(folder, "maps"), level=0.9)
    for frame, summary in zip(scored, summaries, strict=True):
        low, high = summary["cover_low"], summary["cover_high"]
        yield frame, (low[_CROP], high[_CROP]) if low else None


def _coverage(scored: Sequence[tuple[float, tuple[float, float] | None]]) -> str:
    """Return the cells for some true covers, each with its interval if it has one."""
    truth, low, high = np.reshape([(true, *ends) for true, ends in scored if ends], (-1, 3)).T
    holds, width = np.mean((low <= truth) & (truth <= high)), 100 * np.mean(high - low)
    return f"{len(scored)} | {len(truth) / len(scored):.0%} | {holds:.0%} | {width:.2f}"


def subset(photos: Collection[Path], folder: Path) -> Path:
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


def train_on(data: Path, run: Path, parent: Path | None = None) -> Path:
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
