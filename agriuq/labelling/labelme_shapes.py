"""Changing the shapes of a labelme file, with all other keys left as they are."""

import base64
import io
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
from numpy.typing import NDArray
from PIL import Image

from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.labelme import is_labelme
from agriuq.labelling.edits import Edit, TextChange

Entry = dict[str, Any]
"""One of a labelme file's shapes."""


def with_pixels(entry: Entry, inside: NDArray[np.bool_], as_mask: bool = False) -> Entry:
    """Return a shape that covers exactly some pixels `(height, width)` of the image.

    It is a polygon, or a mask if the pixels have holes or lie apart.
    """
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    top, bottom, left, right = int(rows[0]), int(rows[-1]), int(columns[0]), int(columns[-1])
    part = inside[top : bottom + 1, left : right + 1].astype(np.uint8)
    traced = [shape["coordinates"] for shape, _ in rasterio.features.shapes(part, part > 0)]
    if len(traced) == len(traced[0]) == 1 and not as_mask:
        points = [[x + left, y + top] for x, y in traced[0][0][:-1]]
        no_mask = {"mask": None} if "mask" in entry else {}
        return entry | {"shape_type": "polygon", "points": points} | no_mask
    png = io.BytesIO()
    Image.fromarray(part * np.uint8(255)).save(png, "PNG")
    mask = base64.b64encode(png.getvalue()).decode()
    return entry | {"shape_type": "mask", "points": [[left, top], [right, bottom]], "mask": mask}


def renaming_shapes(files: Collection[Path], is_renamed: Callable[[str], bool], name: str) -> Edit:
    """Return the edit that gives `name` to each shape whose label `is_renamed` accepts."""
    changes = []
    for file in files:
        content = read_json(file)
        if is_labelme(content) and any(is_renamed(str(e["label"])) for e in content["shapes"]):
            shapes = [
                entry | {"label": name} if is_renamed(str(entry["label"])) else entry
                for entry in content["shapes"]
            ]
            changes.append(TextChange.of_json(file, content | {"shapes": shapes}))
    return changes
