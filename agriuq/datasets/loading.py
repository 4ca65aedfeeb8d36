"""Opening a dataset by its label format, and leaving out what its config holds out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE, DataConfig, Task
from agriuq.datasets.base import UNSPLIT, Dataset, LayoutError, Sample, SampleLabels
from agriuq.datasets.formats.table import FORMATS, LabelFormat
from agriuq.datasets.instances import Instances
from agriuq.datasets.messages import join_messages
from agriuq.datasets.points import mosaic, photos
from agriuq.datasets.sparse_labels import without_blank_masks
from agriuq.datasets.splits import assign_splits, regroup
from agriuq.datasets.weak import reading as weak
from agriuq.datasets.weak import season_reading
from agriuq.datasets.weak.blocks import find_images
from agriuq.datasets.weak.season_reading import flight_sections, join_flights
from agriuq.datasets.weak.windows import list_windows, outside_windows, read_windows, skipped_notes
from agriuq.errors import UserError, suggest


def open_dataset(config: DataConfig) -> Dataset:
    """Return the dataset from `scan_dataset`, or raise `UserError` if it has problems."""
    dataset = scan_dataset(config)
    if dataset.problems:
        raise UserError(join_messages(dataset.problems))
    return dataset


def scan_dataset(config: DataConfig) -> Dataset:
    """List a dataset's samples, with `data.group` and `data.held_out` applied.

    Problems with single files are collected in `Dataset.problems`, and are not raised.
    """
    label_format = FORMATS.choose(config.format, "data.format")
    _refuse_other_keys(config, label_format)
    root = find_root(config)
    if config.task == "classification" and config.ignore:
        raise UserError("data.ignore is for masks. Remove it, and move unwanted folders away.")
    if config.flights:
        return season_reading.read(config)
    if config.is_weak:
        return weak.read(root, config)
    dataset = _read(root, config, label_format)
    if config.windows and label_format.is_orthomosaic:
        outside = outside_windows(dataset.samples, list_windows(root, config))
        dataset = replace(dataset, splits={UNSPLIT: outside})
    if label_format.has_own_classes and (config.classes or config.ignore):
        names = ", ".join(entry.name for entry in dataset.classes)
        raise UserError(
            f"The format {config.format} has its own classes ({names}). "
            "Remove data.classes and data.ignore."
        )
    dataset = dataset.with_fields(nodata=config.nodata, ground_resolution=config.ground_resolution)
    if config.splits:
        dataset = assign_splits(dataset, config.splits)
    if config.group:
        dataset = regroup(dataset, config.group)
    if config.held_out:
        return hold_out(dataset, config.held_out, config.task)
    return dataset


def _read(root: Path, config: DataConfig, label_format: LabelFormat) -> Dataset:
    """List the samples of the format's labels, together with those that `data.points` labels."""
    if not config.points:
        return _read_labels(root, config, label_format)
    if label_format.is_orthomosaic:
        return mosaic.read(root, config)
    try:
        labelled = None if config.has_only_points else _read_labels(root, config, label_format)
    except LayoutError:
        if config.label_place not in (None, config.points):
            raise
        labelled = None
    return photos.read(root, config, labelled)


def _read_labels(root: Path, config: DataConfig, label_format: LabelFormat) -> Dataset:
    dataset = label_format.read(root, config)
    if config.unlabelled == "skip" and label_format.has_masks:
        return without_blank_masks(dataset)
    return dataset


def _refuse_other_keys(config: DataConfig, label_format: LabelFormat) -> None:
    """Raise `UserError` if the config sets a key that its format or its weak labels do not take."""
    taken = {*label_format.keys, *(["block"] if config.is_weak else [])}
    if config.points:
        taken.add("column")
    elif config.point_class:
        raise UserError("data.point_class means nothing without data.points. Remove it.")
    for key in (key for other in FORMATS.values() for key in other.keys if key not in taken):
        is_set = config.unlabelled == "skip" if key == "unlabelled" else getattr(config, key)
        if is_set:
            raise UserError(f"data.{key} means nothing in the format {config.format}. Remove it.")
    for key in ("group", "held_out") if config.is_weak else ():
        if getattr(config, key):
            raise UserError(f"data.{key} means nothing for strokes or a draft. Remove it.")
    if len(config.label_places) > 1 and not label_format.is_orthomosaic:
        raise UserError(f"data.labels takes one place in the format {config.format}. Name one.")


def open_checked_windows(config: DataConfig) -> Dataset:
    """Return the check windows that a person has confirmed, or raise `UserError` if none is.

    A season gives those of all its flights.
    """
    parts, placed = {}, 0
    for name, data in flight_sections(config).items():
        windows = list_windows(find_root(data), data)
        placed += len(windows)
        if checked := [window for window in windows if window.checked]:
            part = read_windows(find_root(data), data, checked)
            parts[name] = replace(part, notes=[*part.notes, *skipped_notes(windows)])
    if not parts:
        if placed:
            place = config.flights or config.windows
            cause = f"None of the {placed} check windows in {place} is checked yet."
            fix = "Correct their labels, and set checked to true for each one that is complete."
        else:
            cause = "The run has no check windows."
            if config.is_weak:
                cause += " Strokes and drafts teach a model, and cannot calibrate or score it."
            fix = "Place some with agriuq windows CONFIG, and correct their labels."
            if not config.windows:
                fix += " Then give them with --set data.windows=FILE."
        raise UserError(f"{cause} {fix}")
    dataset = join_flights(parts) if config.flights else parts[""]
    if dataset.problems:
        raise UserError(join_messages(dataset.problems))
    return hold_out(dataset, config.held_out, config.task) if config.held_out else dataset


def window_blocks(config: DataConfig) -> list[Sample]:
    """Return the place of each check window in its image, as a sample without labels."""
    if not (config.windows and (config.is_weak or config.format == "geo")):
        return []
    if config.flights:
        return [block for data in flight_sections(config).values() for block in window_blocks(data)]
    root = find_root(config)
    images = {image.name: image for image in find_images(root, config)}
    windows = (window for window in list_windows(root, config) if window.image in images)
    return [images[window.image].block(window.window, config) for window in windows]


def find_root(config: DataConfig) -> Path:
    """Return the folder that `data.root` names, or raise `UserError` if there is none."""
    root = Path(config.root).expanduser()
    if not root.is_dir():
        raise UserError(
            f"data.root: there is no folder {root} (relative paths start at {Path.cwd()}). "
            "Put the dataset there, or give its place with --set data.root=FOLDER."
        )
    return root


def hold_out(dataset: Dataset, names: Sequence[str], task: Task) -> Dataset:
    """Return the dataset without the named classes, and with the others renumbered.

    They are held out to test out-of-distribution (OOD) detection. In segmentation their pixels
    become ignored. In classification their photos move to `Dataset.held_out`.
    """
    class_names = [entry.name for entry in dataset.classes]
    for name in names:
        if name not in class_names:
            raise UserError(
                f"data.held_out: there is no class {name}. {suggest(name, class_names)}"
            )
    kept = [index for index, name in enumerate(class_names) if name not in names]
    if len(kept) < 2:
        raise UserError("data.held_out leaves fewer than two classes to learn. Hold out fewer.")
    # Both lookup tables are indexed by the original label.
    new_labels = np.full(IGNORE + 1, IGNORE, np.uint8)
    new_labels[kept] = range(len(kept))
    is_held_out = np.zeros(IGNORE + 1, bool)
    is_held_out[[class_names.index(name) for name in names]] = True

    def read_kept(sample: Sample) -> SampleLabels:
        found = sample.read_all_labels()
        instances = found.instances
        if instances:
            classes = new_labels[instances.classes]
            uncounted = tuple(kept.index(label) for label in instances.uncounted if label in kept)
            instances = Instances.of(
                instances.mask, instances.points, classes, instances.are_clicked, uncounted
            )
        return SampleLabels(np.asarray(new_labels[found.labels]), instances)

    def read_held_out(sample: Sample) -> NDArray[np.bool_]:
        return np.asarray(is_held_out[sample.read_labels()])

    splits: dict[str, list[Sample]] = {}
    set_aside: list[Sample] = []
    for split, samples in dataset.splits.items():
        for sample in samples:
            if task == "classification" and read_held_out(sample):
                set_aside.append(sample)
            else:
                read, read_mask = partial(read_kept, sample), partial(read_held_out, sample)
                relabelled = replace(sample, read=read, read_held_out=read_mask)
                splits.setdefault(split, []).append(relabelled)
    classes = [dataset.classes[index] for index in kept]
    clicked = [kept.index(label) for label in dataset.clicked if label in kept]
    return replace(dataset, classes=classes, splits=splits, held_out=set_aside, clicked=clicked)
