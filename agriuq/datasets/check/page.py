"""The report page of `agriuq check`: class shares, and labels overlaid on their images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import maximum_filter, minimum_filter

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Example, Sample
from agriuq.datasets.check.checks import DatasetReport
from agriuq.datasets.instances import Instances
from agriuq.datasets.messages import group_faults
from agriuq.datasets.splits import seeded_subset
from agriuq.geo.resampling import resize_nearest
from agriuq.geo.source import visible
from agriuq.reporting.html import embed_photo, write_page
from agriuq.reporting.painting import paint_classes

_EXAMPLES = 6
"""The number of images shown from each split."""
_SIDE = 480
"""The longer side of each image shown, in pixels."""
_WIDE_SIDE = 1000
"""That of a long photo with points alone, such as a plot's, which gets a row of its own."""
_DOT_RADIUS = 4


def write_report(
    path: Path, config: Config, report: DatasetReport, outlook: Sequence[str] = ()
) -> None:
    """Write the HTML page for a dataset's report. `outlook` says what its val split will allow."""
    classes = list(report.dataset.classes)
    shares = {
        split: (table.sum(0) / max(table.sum(), 1)).tolist()
        for split, table in report.counts.items()
    }
    examples = {
        split: [_figure(sample, classes) for sample in _choose_examples(report, split)]
        for split in report.splits
    }
    write_page(
        path,
        "datasets/check/page.html",
        root=Path(config.data.root),
        config=config,
        report=report,
        faults=group_faults([*report.errors, *report.warnings]),
        remarks=[*report.notes, *outlook],
        shares=shares,
        images={split: (table > 0).sum(0).tolist() for split, table in report.counts.items()},
        plants={split: table.sum(0).tolist() for split, table in report.plants.items()},
        examples=examples,
    )


def _choose_examples(report: DatasetReport, split: str) -> Iterator[Sample]:
    """Return the samples with the most of each of the rarest classes, then some at random."""
    table, samples = report.counts[split], report.splits[split]
    rarest = [label for label in np.argsort(table.sum(0)) if table[:, label].any()]
    richest = [int(table[:, label].argmax()) for label in rarest[: _EXAMPLES // 2]]
    chosen = dict.fromkeys([*richest, *seeded_subset(range(len(samples)), _EXAMPLES)])
    return (samples[index] for index in list(chosen)[:_EXAMPLES])


def _figure(sample: Sample, classes: list[Class]) -> dict[str, object]:
    """Return what the template shows for a sample: its name, photo, and overlay or class."""
    example = sample.load()
    photo = Image.fromarray(np.ascontiguousarray(visible(example.pixels)))
    is_wide = sample.has_markers and photo.width > 2 * photo.height
    scale = (_WIDE_SIDE if is_wide else _SIDE) / max(photo.size)
    width = max(1, round(scale * photo.width))
    height = max(1, round(scale * photo.height))
    photo = photo.resize((width, height))
    figure: dict[str, object] = {"name": sample.name, "photo": embed_photo(np.asarray(photo))}
    figure["is_wide"] = is_wide
    if example.task == "classification":
        return figure | {"label": classes[int(example.labels)]}
    # Markers are no cover, and all that they tell is where the points are complete.
    has_cover = not sample.has_markers and (example.labels != IGNORE).any()
    instances = example.instances
    if not (instances and instances.are_clicked):
        return figure | {"overlay": embed_photo(_overlay(photo, example, classes))}
    below = Image.fromarray(_overlay(photo, example, classes)) if has_cover else photo
    dotted = _with_dots(below, instances, example.counted_area, classes)
    return figure | {"overlay": embed_photo(dotted), "points": len(instances.points)}


def _with_dots(
    photo: Image.Image, instances: Instances, counted: NDArray[np.bool_], classes: list[Class]
) -> NDArray[np.uint8]:
    """Return the photo with a dot on each point, and dark where the plants were not counted."""
    is_counted = resize_nearest(counted, (photo.height, photo.width))
    pixels = np.asarray(photo)
    picture = Image.fromarray(np.where(is_counted[..., None], pixels, pixels // 3))
    draw = ImageDraw.Draw(picture)
    points = instances.points * photo.size / counted.shape[::-1] - 0.5
    for (x, y), label in zip(points.tolist(), instances.classes.tolist(), strict=True):
        box = x - _DOT_RADIUS, y - _DOT_RADIUS, x + _DOT_RADIUS, y + _DOT_RADIUS
        draw.ellipse(box, "grey" if label == IGNORE else classes[label].colour, "white", width=2)
    return np.asarray(picture)


def _overlay(photo: Image.Image, example: Example, classes: list[Class]) -> NDArray[np.uint8]:
    """Return the photo `(height, width, 3)` with its labels blended over it.

    Class borders are opaque, so that a slightly misaligned mask is visible.
    """
    labels = np.asarray(
        Image.fromarray(example.labels).resize(photo.size, Image.Resampling.NEAREST)
    )
    border = maximum_filter(labels, 3) != minimum_filter(labels, 3)
    opacity = np.select([labels == IGNORE, labels == 0, border], [0.75, 0.35, 1], 0.45)[..., None]
    mixed = opacity * paint_classes(labels, classes) + (1 - opacity) * np.asarray(photo)
    return np.asarray(mixed, np.uint8)
