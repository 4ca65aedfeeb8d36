"""Saying before training which conformal guarantees a dataset's val split will allow."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from agriuq.calibration.conformal import highest_level, images_needed
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset, Sample
from agriuq.datasets.check.checks import DatasetReport
from agriuq.datasets.fingerprint import count_labels
from agriuq.datasets.formats.class_names import with_classes
from agriuq.datasets.index import find_copies
from agriuq.datasets.loading import open_checked_windows
from agriuq.datasets.sparse_labels import find_sparse
from agriuq.errors import UserError, abbreviate

LEVEL, MISS = 0.9, 0.05
"""The defaults of `plots --level` and `spray --miss`."""
_NO_COVER = "Points alone give counts, but no cover and no spray map."


def guarantee_outlook(report: DatasetReport, data: DataConfig) -> list[str]:
    """Return sentences on whether val, or the check windows, will serve `plots` and `spray`."""
    if data.is_judged_by_windows:
        return _checked_windows_outlook(data, report.dataset)
    train = report.splits.get("train")
    if not train or train[0].task != "segmentation":
        return []
    val = report.splits.get("val", [])
    sparse = set(
        find_sparse(val, [e.content.kind for e in report.index.within("val") if e.content])
    )
    showing = _classes_shown(report, sparse)
    count = len(showing)
    unit = "blocks" if report.dataset.block else "images"
    for_plots, for_spray = images_needed(1 - LEVEL), images_needed(MISS)
    amount = f"val has {count} {unit} to calibrate on"
    if unfit := len(val) - count:
        amount += f", besides {unfit} with sparse labels or none, or copied from train"
    if count >= for_plots:
        lines = [f"{amount}. That is enough for plots at --level {LEVEL}."]
    else:
        lines = [f"{amount}. plots needs {for_plots} at --level {LEVEL}."]
        if count:
            lines[0] += f" These allow --level {highest_level(count):g}."
    if not report.dataset.has_cover:
        return [*lines, _NO_COVER]
    targets = {
        entry.name: sum(label in labels for labels in showing)
        for label, entry in enumerate(report.dataset.classes)
        if label
    }
    rare = [f"{name} is in {images}" for name, images in targets.items() if images < for_spray]
    verdict = abbreviate(rare) if rare else "every class has them"
    lines.append(f"spray needs {for_spray} val {unit} with its class at --miss {MISS}: {verdict}.")
    if rare and len(sparse) > count:
        lines[-1] += f" Patches give no guarantee, so label some {unit} completely."
    elif rare:
        smaller = ", set a smaller data.block" if report.dataset.block else ""
        lines[-1] += f" Label more{smaller}, or accept a weaker guarantee."
    return lines


def windows_outlook(checked: int, showing: Mapping[str, int]) -> list[str]:
    """Return sentences on how many more check windows `plots` and `spray` need.

    `showing` gives, for each class but the background, the checked windows that hold it.
    """
    for_plots, for_spray = images_needed(1 - LEVEL), images_needed(MISS)
    lines = ["plots has enough checked windows."]
    if checked < for_plots:
        lines = [f"plots needs {for_plots - checked} more checked windows."]
    for name, count in showing.items():
        if count >= for_spray:
            lines.append(f"spray has enough for {name}.")
        elif count:
            more = more_windows_for_spray(checked, count)
            lines.append(f"spray needs about {more} more, to have {for_spray} with {name}.")
        else:
            lines.append(f"spray needs {for_spray} with {name}.")
    return lines


def more_windows_for_spray(checked: int, showing: int) -> int:
    """Estimate how many more windows `spray` needs, if `showing` of them hold its class."""
    return math.ceil((images_needed(MISS) - showing) * checked / showing)


def _checked_windows_outlook(data: DataConfig, dataset: Dataset) -> list[str]:
    classes = dataset.classes
    try:
        windows = open_checked_windows(with_classes(data, classes))
    except UserError as error:
        return [str(error)]
    found = [sample.read_all_labels() for sample in windows.samples]
    lines = [f"{len(found)} check windows are checked.", *windows.notes]
    pixels = np.array([count_labels(each.labels, len(classes)) for each in found])
    with_cover = int(pixels.any(1).sum()) if dataset.has_cover else 0
    if with_cover < len(found):
        missing = images_needed(1 - LEVEL) - sum(each.instances is not None for each in found)
        amount = f"need {missing} more" if missing > 0 else "have enough"
        lines.append(f"Counts {amount} checked windows for their intervals.")
    if not dataset.has_cover:
        return [*lines, _NO_COVER]
    shown = np.count_nonzero(pixels, axis=0).tolist()
    showing = {entry.name: n for entry, n in zip(classes[1:], shown[1:], strict=True)}
    return [*lines, *windows_outlook(with_cover, showing)]


def _classes_shown(report: DatasetReport, sparse: Collection[Sample]) -> list[set[int]]:
    """Return the classes in each val image that `calibrate` would use."""
    val = report.splits.get("val", [])
    contents = [entry.content for entry in report.index.within("val") if entry.content]
    originals = [entry.content for entry in report.index.trained_on if entry.content]
    rows = zip(val, report.counts.get("val", ()), find_copies(contents, originals), strict=True)
    return [
        set(counts.nonzero()[0].tolist())
        for sample, counts, original in rows
        if counts.any() and original is None and sample not in sparse
    ]
