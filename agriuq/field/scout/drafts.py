"""The model's classes as a LabelMe file, for a person to correct."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.formats.labelme import DRAFT_DIGEST, DRAFT_MARK, shapes_digest
from agriuq.files import write_json

_SMALLEST_AREA, _TOLERANCE = 12, 0.9
"""The smallest region kept and the simplification tolerance, in pixels, to keep drafts editable."""


def write_draft(path: Path, image: str, labels: NDArray[np.uint8], names: Sequence[str]) -> None:
    """Write a class map `(height, width)` as LabelMe polygons for the image file `image`.

    LabelMe polygons have no holes. Smaller shapes come later and cover larger ones, so a hole is a
    shape of its own. The background is written only for such holes. A digest of the shapes tells
    later whether anyone has corrected them.
    """
    traced = rasterio.features.shapes(labels, labels != IGNORE)
    regions = [(shapely.Polygon(shape["coordinates"][0]), int(label)) for shape, label in traced]
    regions = [(outline, label) for outline, label in regions if outline.area >= _SMALLEST_AREA]
    regions.sort(key=lambda region: -region[0].area)
    plants = shapely.STRtree([outline for outline, label in regions if label])
    shapes = [
        {
            "label": names[label],
            "points": outline.simplify(_TOLERANCE).exterior.coords[:-1],
            "group_id": None,
            "description": DRAFT_MARK,
            "shape_type": "polygon",
            "flags": {},
        }
        for outline, label in regions
        if label or len(plants.query(outline, "within"))
    ]
    size = {"imageHeight": labels.shape[0], "imageWidth": labels.shape[1]}
    content = {"version": "5.5.0", "flags": {DRAFT_MARK: True}, "shapes": shapes}
    content[DRAFT_DIGEST] = shapes_digest(shapes)
    write_json(path, content | {"imagePath": image, "imageData": None} | size)
