"""The `class_folders` format: a folder of photos for each class, optionally within splits."""

import unicodedata
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.classes import Class, default_colour
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, Dataset, Sample, layout_error
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_images

LAYOUT = "  [train|val|test/]CLASS/NAME.jpg"


def read(root: Path, config: DataConfig) -> Dataset:
    """List a classification dataset, in which each photo's folder gives its class."""
    places = {path: _split_and_class(root, path) for path in list_images(root)}
    splits = {split for split, _ in places.values()}
    if UNSPLIT in splits and len(splits) > 1:
        outside = next(path for path, (split, _) in places.items() if split == UNSPLIT)
        raise layout_error(
            root, LAYOUT, f"{outside.relative_to(root)} is in no split, while others are"
        )
    # Where splits spell a class differently, the training split's spelling is its name.
    by_split = sorted(places.values(), key=lambda place: place[0] == "train")
    folders = {normalise_name(folder): folder for _, folder in by_split}
    if "images" in folders and folders.keys() & {"masks", "labels"}:
        raise layout_error(root, LAYOUT, "it holds images and masks, which are for segmentation")
    names = list(config.classes or (folders[key] for key in sorted(folders)))
    if not places or not 2 <= len(names) <= IGNORE:
        problem = f"{len(folders)} class folders hold images, where 2 to {IGNORE} are needed"
        raise layout_error(root, LAYOUT, problem)
    indices = {normalise_name(name): index for index, name in enumerate(names)}
    if len(indices) < len(names):
        raise UserError("data.classes spells one class in two ways. List each class once.")
    if unknown := [folder for key, folder in folders.items() if key not in indices]:
        raise UserError(
            f"{root} has the class folder {abbreviate(unknown)}, "
            f"but the classes are {abbreviate(names, 10)}. Rename the folder, or move it away."
        )
    samples = defaultdict(list)
    for path, (split, folder) in places.items():
        label = partial(np.array, indices[normalise_name(folder)], np.uint8)
        name = path.relative_to(root).as_posix()
        samples[split].append(Sample(name, path, label, path.parent, task="classification"))
    return Dataset([Class(name, default_colour(i)) for i, name in enumerate(names)], dict(samples))


def _split_and_class(root: Path, image: Path) -> tuple[str, str]:
    """Return an image's split and class folder. Subfolders of a class belong to that class."""
    folders = list(image.relative_to(root).parts[:-1])
    split = UNSPLIT
    if folders and folders[0].lower() in SPLIT_NAMES:
        split = SPLIT_NAMES[folders.pop(0).lower()]
    if not folders:
        raise layout_error(root, LAYOUT, f"{image.relative_to(root)} is in no class folder")
    if any(folder.lower() in SPLIT_NAMES for folder in folders[1:]):
        raise layout_error(root, LAYOUT, f"{image.relative_to(root)} has its split below its class")
    return split, unicodedata.normalize("NFC", folders[0])
