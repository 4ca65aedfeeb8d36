"""The GrowliFlower-L dataset: cauliflower from a drone, labelled as background and plant."""

from functools import partial
from pathlib import Path

import numpy as np

from agriuq.classes import Class, default_colour
from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLITS, Dataset, Sample, SampleLabels, layout_error, subfolders
from agriuq.datasets.instances import InstanceMask, Instances
from agriuq.errors import UserError
from agriuq.geo.images import list_images
from agriuq.geo.photos import open_picture

LAYOUT = """\
  images/{Train,Val,Test}/NAME.jpg
  labels/{Train,Val,Test}/maskPlants/NAME_Label_[NoPlants_]maskPlants.png
  labels/{Train,Val,Test}/maskVoid/NAME_Label_[NoPlants_]maskVoid.png"""


def read(root: Path, config: DataConfig) -> Dataset:
    """List GrowliFlower-L's samples in its published splits."""
    folders = subfolders(root)
    if "images" not in folders or "labels" not in folders:
        raise layout_error(root, LAYOUT, "images/ or labels/ is missing")
    masks = {
        path.relative_to(folders["labels"]).as_posix().lower(): path
        for path in list_images(folders["labels"])
    }

    def find_mask(split: str, image: Path, kind: str) -> Path | None:
        names = (f"{split}/{kind}/{image.stem}_Label_{n}{kind}.png" for n in ("", "NoPlants_"))
        return next((masks[name.lower()] for name in names if name.lower() in masks), None)

    def sample(split: str, image: Path) -> Sample:
        plants = find_mask(split, image, "maskPlants")
        if not plants:
            raise layout_error(root, LAYOUT, f"{image.relative_to(root)} has no plant mask")
        read = partial(_read, plants, find_mask(split, image, "maskVoid"))
        return Sample(f"{split}/{image.name}", image, read, plants)

    splits = {}
    for split, folder in subfolders(folders["images"]).items():
        images = list_images(folder) if split in SPLITS else []
        if images:
            splits[split] = [sample(split, image) for image in images]
    if not splits:
        raise layout_error(root, LAYOUT, "no split holds an image")
    names = ("background", "plant")
    return Dataset([Class(name, default_colour(i)) for i, name in enumerate(names)], splits)


def _read(plants: Path, void: Path | None) -> SampleLabels:
    """Return labels that are 1 on plants and ignored in the void mask, with the single plants."""
    mask = _instances(plants)
    labels = (mask > 0).astype(np.uint8)
    if void:
        ignored = _instances(void) > 0
        if ignored.shape != labels.shape:
            raise UserError(f"{void} and {plants} differ in size. Download them again.")
        labels[ignored] = IGNORE
    return SampleLabels(labels, Instances.outlined(mask, np.ones(mask.max() + 1, np.uint8)))


def _instances(path: Path) -> InstanceMask:
    """Return a mask's instances `(height, width)`, which are its palette indices.

    Colours cannot be used, because the background is not black.
    """
    with open_picture(path) as mask:
        if len(mask.getbands()) > 1:
            raise UserError(f"{path} is {mask.mode}, not a palette PNG. Use the published file.")
        return np.asarray(mask).astype(np.int32)
