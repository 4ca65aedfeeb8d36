"""The BUP20 dataset: sweet pepper from a glasshouse robot, with seven foreground classes."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agriuq.classes import Class
from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, Sample, SampleLabels, layout_error
from agriuq.datasets.formats.coco import read_shapes
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.instances import Instances
from agriuq.errors import UserError, first_line
from agriuq.text_files import read_text

NAME = "CKA_sweet_pepper_2020_summer"
LAYOUT = f"""\
  [{NAME}/]{NAME}.json    COCO
  [{NAME}/]{NAME}.yaml    image_sets: train, valid and eval
  [{NAME}/]DATE/rowN/TIMESTAMP.tiff"""
_SPLITS = {"train": "train", "valid": "val", "eval": "test"}
_BACKGROUND = Class("background", (40, 40, 40))
_CATEGORIES = {
    11: Class("pepper_kp", (86, 180, 233)),
    12: Class("red", (200, 30, 30)),
    13: Class("yellow", (240, 228, 66)),
    14: Class("green", (0, 158, 115)),
    15: Class("mixed", (0, 114, 178)),
    17: Class("mixed_red", (204, 121, 167)),
    18: Class("mixed_yellow", (230, 159, 0)),
}
_CLASSES = [_BACKGROUND, *_CATEGORIES.values()]


def read(root: Path, config: DataConfig) -> Dataset:
    """List BUP20's samples in the splits that its YAML file gives, or all for `data.splits`."""
    root = root / NAME if (root / NAME).is_dir() else root
    labels_file = root / f"{NAME}.json"
    splits_file = root / f"{NAME}.yaml"
    if not labels_file.is_file() or not splits_file.is_file():
        raise layout_error(root, LAYOUT, "the JSON or the YAML file is missing")
    try:
        samples = _samples(root, labels_file)
        if config.splits:
            return Dataset(_CLASSES, {UNSPLIT: list(samples.values())})
        image_sets = parse_yaml(read_text(splits_file), splits_file)["image_sets"]
        # An empty split is written [null].
        splits = {
            split: [samples[image] for image in image_sets.get(name) or [] if image is not None]
            for name, split in _SPLITS.items()
        }
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is not in them" if isinstance(error, KeyError) else first_line(error)
        raise layout_error(root, LAYOUT, f"the JSON and YAML files do not fit: {cause}") from error
    non_empty = {split: members for split, members in splits.items() if members}
    return Dataset(_CLASSES, non_empty)


def _samples(root: Path, file: Path) -> dict[int, Sample]:
    """Return the samples by COCO image id.

    They are listed from the JSON file, because few of the frames on disk are labelled.
    """
    content = read_json(file)
    indices = {category: index for index, category in enumerate(_CATEGORIES, start=1)}
    shapes = defaultdict(list)
    for annotation in content["annotations"]:
        category = annotation["category_id"]
        if category not in indices:
            raise UserError(
                f"{file} uses the category id {category}, but BUP20's are {list(indices)}. "
                "Use the published file."
            )
        shapes[annotation["image_id"]].append((indices[category], annotation["segmentation"]))
    samples = {}
    for image in content["images"]:
        # `path` starts at the authors' own /datasets folder.
        name = image["path"].partition(f"{NAME}/")[2] or image["path"].lstrip("/")
        read = partial(_rasterise, file, shapes[image["id"]], image["height"], image["width"])
        samples[image["id"]] = Sample(name, root / name, read, file, image_id=image["id"])
    return samples


def _rasterise(
    file: Path, segmentations: list[tuple[int, Any]], height: int, width: int
) -> SampleLabels:
    """Paint pairs of a class index and a COCO segmentation. Later fruit cover earlier ones."""
    label_of = np.array([0, *(index for index, _ in segmentations)], np.uint8)
    with expecting("COCO", file):
        mask = np.zeros((height, width), np.uint32, order="F")
        for number, (_, segmentation) in enumerate(segmentations, start=1):
            for shape in read_shapes(segmentation):
                shape.paint(mask, number)
    instances = Instances.outlined(mask, label_of)
    return SampleLabels(label_of[instances.mask], instances)
