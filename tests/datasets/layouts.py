"""Synthetic datasets in the published layouts of GrowliFlower-L and BUP20."""

import json

import numpy as np
from PIL import Image

from agriuq.datasets.index import DatasetIndex, IndexEntry
from agriuq.datasets.splits import photo_group
from agriuq.demo.field import draw_field
from tests import tiny

BUP20 = "CKA_sweet_pepper_2020_summer"


def index_of_names(splits, is_complete=True):
    """An index in which no sample's content was measured."""
    entries = [IndexEntry(n, split, photo_group(n)) for split in splits for n in splits[split]]
    return DatasetIndex(entries, 0, is_complete)


def palette_image(indices, colours):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette([part for colour in colours for part in colour])
    return image


def write_growliflower(root):
    """Patch 1 has two plants and a void corner; patch 2 has no plant. Returns patch 1's labels."""
    plants, void = np.zeros((2, 46, 56), np.uint8)
    plants[5:15, 5:15], plants[20:30, 30:50], void[:8, :8] = 1, 2, 1
    colours = [(68, 1, 84), (0, 0, 0), (253, 231, 37)]
    for split, seed in (("Train", 0), ("Val", 10), ("Test", 20)):
        for number, infix in ((1, ""), (2, "NoPlants_")):
            stem = f"patch_2020_08_12_{number}"
            tiny.save(root / "images" / split / f"{stem}.jpg", draw_field(46, 56, seed + number)[0])
            kinds = {
                "maskPlants": plants,
                "maskLeaves": plants,
                "maskStems": void,
                "maskVoid": void,
            }
            for kind, mask in kinds.items():
                path = root / "labels" / split / kind / f"{stem}_Label_{infix}{kind}.png"
                tiny.save(path, palette_image(mask * (number == 1), colours))
    return np.where(void, 255, plants > 0)


def write_bup20(parent):
    """Frames 1 and 2 train, 3 tests, and 4 has no labels. Returns each labelled frame's labels."""

    def box(top, left, side):
        return [left, top, left + side, top, left + side, top + side, left, top + side]

    root, images, annotations = parent / BUP20, [], []
    for frame in (1, 2, 3, 4):
        path = f"20200924/row{frame}/1600936801.tiff"
        tiny.save(root / path, draw_field(64, 36, frame)[0])
        if frame < 4:
            entry = {"id": frame, "height": 64, "width": 36, "num_annotations": 0}
            images.append(entry | {"path": f"/datasets/{BUP20}/{path}", "file_name": path[-15:]})
            shapes = {12: [box(2, 2, 8), box(40, 20, 10)], 18: [box(20, 4, 6), []], 14: []}
            for category, parts in shapes.items():
                annotations.append(
                    {"image_id": frame, "category_id": category, "segmentation": parts}
                )
    (root / f"{BUP20}.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    (root / f"{BUP20}.yaml").write_text(
        "image_sets:\n  train: [1, 2]\n  valid: [null]\n  eval: [3]\n"
    )
    labels = np.zeros((64, 36), np.uint8)
    labels[2:10, 2:10], labels[40:50, 20:30], labels[20:26, 4:10] = 2, 2, 7
    return labels
