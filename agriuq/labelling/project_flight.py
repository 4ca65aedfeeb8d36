"""Making sure that a project's labels lie on the flight that they were drawn on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from agriuq.datasets.index import SampleContent, find_copies
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.flight_record import FlightRecord
from agriuq.datasets.weak.reading import WeakField
from agriuq.datasets.weak.strokes import Stroke
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.errors import UserError
from agriuq.geo.images import open_image
from agriuq.labelling.project_runs import LATEST
from agriuq.run.data import read_index
from agriuq.run.saved_run import Run

_COMPARED = 4
"""How many cut-outs, or blocks that a run has learnt from, are compared with the images."""
_MOST_DIFFERENT = 3
"""The mean difference, out of 255, between a cut-out and a photo that was only saved again."""


def adopt_flight(
    folder: Path,
    record: FlightRecord,
    field: WeakField,
    windows: Sequence[CheckWindow],
    strokes: Sequence[Stroke],
) -> None:
    """Record the labelled images, or raise `UserError` if they are of another flight.

    Images that are not recorded yet are compared with what the project has kept of them: the
    windows' cut-outs from photos, or the blocks of an orthomosaic that its run has learnt from.
    """
    names = {window.image for window in windows} | {stroke.image for stroke in strokes}
    labelled = {image.name: image for image in field.images if image.name in names}
    record.require_same(labelled.values())
    unrecorded = record.lacking(labelled.values())
    if field.images[0].is_mosaic:
        is_other = bool(unrecorded) and _differs_from_run(folder / LATEST, field)
        fix = f"If it is the same flight, move {folder / LATEST} out of the project."
    else:
        new = {image.name for image in unrecorded}
        compared = islice((window for window in windows if window.image in new), _COMPARED)
        is_other = bool(names and not labelled)
        is_other |= any(_differs_from_cut_out(w, labelled[w.image]) for w in compared)
        fix = ""
    if is_other:
        raise UserError(
            f"{folder} holds the labels of another flight than {field.config.images}. Give the "
            f"images that were labelled, or change --out. {fix}".rstrip()
        )
    record.add(unrecorded)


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


def _differs_from_run(path: Path, field: WeakField) -> bool:
    """Tell whether a run was trained on blocks of these names, and on other pixels in all."""
    with suppress(UserError):
        run = Run.open(path)
        if run.manifest.config.data.block != field.side:
            return False
        known = {entry.name: entry.content for entry in read_index(run).within("train")}
        blocks = list(islice((b for b in field.blocks if known.get(b.name)), _COMPARED))
        spec = run.manifest.input_spec
        pairs = [(SampleContent.read(replace(b, input_spec=spec)), known[b.name]) for b in blocks]
        copies = [find_copies([now], [then]) != [None] for now, then in pairs if now and then]
        return bool(copies) and not any(copies)
    return False
