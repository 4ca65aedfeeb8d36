"""Bringing a labelling project of an earlier release up to date, when `label` opens it."""

import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from agriuq.config.projects import LATEST, another_flight, numbered_runs
from agriuq.config.schema import DataConfig
from agriuq.datasets.index import SampleContent, find_copies
from agriuq.datasets.weak.blocks import FieldImage, find_images
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.windows import CheckWindow, list_windows, windows_path
from agriuq.errors import UserError
from agriuq.files import publishing_path
from agriuq.geo.flight import PixelSample
from agriuq.geo.images import open_image
from agriuq.run.data import read_index
from agriuq.run.saved_run import MANIFEST, Run

_LIST_OF_RUNS = ".cache/runs.json"
"""The file that marks a project whose runs are `run`, `run_2`, `run_3` and so on."""
_COMPARED = 4
"""How many cut-outs, or blocks that a run has learnt from, are compared with the images."""
_MOST_DIFFERENT = 3
"""The mean difference, out of 255, between a cut-out and a photo that was only saved again."""


def migrate_project(folder: Path, data: DataConfig, earlier_images: Path) -> None:
    """Give a project's runs today's names, and check the images of one that has no flight record.

    `data` is what it is now opened with, and `earlier_images` what its config named until now. It
    raises `UserError` for another flight. Images that pass are recorded as any labelled ones are.
    """
    if (folder / _LIST_OF_RUNS).exists():
        _rename_runs(folder)
    windows = windows_path(folder, data)
    if windows and not FlightRecord(windows).file.exists():
        _require_same_flight(folder, data, earlier_images)


def _rename_runs(folder: Path) -> None:
    """Make `run` a copy of the latest run, whose own path stays valid, and the first `run_1`."""
    latest, first = folder / LATEST, folder / f"{LATEST}_1"
    finished = [run for run in numbered_runs(folder).values() if (run / MANIFEST).exists()]
    if finished and finished[-1] != first:
        if latest.exists() and not first.exists():
            latest.rename(first)
        if not latest.exists():
            with publishing_path(latest) as staged:
                shutil.copytree(finished[-1], staged)
    (folder / _LIST_OF_RUNS).unlink()


def _require_same_flight(folder: Path, data: DataConfig, earlier: Path) -> None:
    """Compare the images with the earlier orthomosaic, the run's blocks or the cut-outs."""
    images, fix = find_images(folder, data), ""
    if images[0].is_mosaic:
        mosaic = images[0].path
        if earlier.is_file() and not PixelSample.of(earlier).matches(PixelSample.of(mosaic)):
            raise UserError(f"{folder} holds the labels of {earlier}. For {mosaic}, change --out.")
        is_other = _differs_from_run(folder / LATEST, data)
        fix = f" If it is the same flight, move {folder / LATEST} out of the project."
    else:
        photos = {photo.name: photo for photo in images}
        windows = [window for window in list_windows(folder, data) if window.image in photos]
        is_other = any(_differs_from_cut_out(w, photos[w.image]) for w in windows[:_COMPARED])
    if is_other:
        raise UserError(another_flight(folder, data.images) + fix)


def _differs_from_cut_out(window: CheckWindow, photo: FieldImage) -> bool:
    assert window.file
    file = window.file.with_suffix(".png")
    if not file.exists():
        return False
    with open_image(file) as cut_out, open_image(photo.path) as source:
        then = cut_out.picture(cut_out.whole)[..., :3]
        now = source.picture(window.window.intersection(photo.whole))[..., :3]
    if then.shape != now.shape:
        return True
    return bool(np.abs(then.astype(float) - now).mean() > _MOST_DIFFERENT)


def _differs_from_run(path: Path, data: DataConfig) -> bool:
    """Tell whether a run was trained on blocks of these names, and on other pixels in all."""
    with suppress(UserError):
        run, field = Run.open(path), WeakField.open(path.parent, data)
        if run.manifest.config.data.block != field.side:
            return False
        known = {entry.name: entry.content for entry in read_index(run).within("train")}
        blocks = list(islice((b for b in field.blocks if known.get(b.name)), _COMPARED))
        spec = run.manifest.input_spec
        pairs = [(SampleContent.read(replace(b, input_spec=spec)), known[b.name]) for b in blocks]
        copies = [find_copies([now], [then]) != [None] for now, then in pairs if now and then]
        return bool(copies) and not any(copies)
    return False
