"""BUP20: sweet pepper from a glasshouse robot, as the background and seven categories."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from agriuq.classes import Class
from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import Dataset, Labels, Sample, layout_error
from agriuq.datasets.formats.coco import read_shapes
from agriuq.datasets.formats.label_files import expecting, read_json
from agriuq.datasets.formats.shapes import paint
from agriuq.errors import UserError, first_line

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


def read(root: Path, config: DataConfig) -> Dataset:
    root = root / NAME if (root / NAME).is_dir() else root
    labels, sets = root / f"{NAME}.json", root / f"{NAME}.yaml"
    if not labels.is_file() or not sets.is_file():
        raise layout_error(root, LAYOUT, "the JSON or the YAML file is missing")
    try:
        samples = _samples(root, labels)
        image_sets = parse_yaml(sets.read_bytes(), sets)["image_sets"]
        # An empty split is written [null].
        splits = {
            split: [samples[image] for image in image_sets.get(name) or [] if image is not None]
            for name, split in _SPLITS.items()
        }
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is not in them" if isinstance(error, KeyError) else first_line(error)
        raise layout_error(root, LAYOUT, f"the JSON and YAML files do not fit: {cause}") from error
    return Dataset([_BACKGROUND, *_CATEGORIES.values()], {k: v for k, v in splits.items() if v})


def _samples(root: Path, file: Path) -> dict[int, Sample]:
    """By image id. They are listed from the JSON: few of the frames on disk are labelled."""
    content = read_json(file)
    indices = {category: index for index, category in enumerate(_CATEGORIES, start=1)}
    shapes = defaultdict(list)
    for annotation in content["annotations"]:
        if (category := annotation["category_id"]) not in indices:
            raise UserError(
                f"{file} uses the category id {category}, but BUP20's are {list(indices)}. "
                "Use the published file."
            )
        shapes[annotation["image_id"]].append((indices[category], annotation["segmentation"]))
    samples = {}
    for image in content["images"]:
        # `path` starts at the authors' own /datasets folder.
        name = image["path"].partition(f"{NAME}/")[2] or image["path"].lstrip("/")
        labels = partial(_draw, file, shapes[image["id"]], image["height"], image["width"])
        samples[image["id"]] = Sample(name, root / name, labels, file)
    return samples


def _draw(file: Path, drawn: list[tuple[int, Any]], height: int, width: int) -> Labels:
    with expecting("COCO", file):
        shapes = [(shape, index) for index, outline in drawn for shape in read_shapes(outline)]
        return paint(shapes, height, width, 0)
