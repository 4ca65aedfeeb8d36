"""The model's classes or plants as a LabelMe file, for a person to correct."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.formats.labelme import DRAFT_DIGEST, DRAFT_MARK, shapes_digest
from agriuq.field.map_reader import MapReader
from agriuq.files import write_json
from agriuq.inference.predictor import Predictor

SMALLEST_AREA, TOLERANCE = 12, 0.9
"""The smallest region kept and the simplification tolerance, in pixels, to keep drafts editable."""


def write_draft(path: Path, image: str, labels: NDArray[np.uint8], names: Sequence[str]) -> None:
    """Write a class map `(height, width)` as LabelMe polygons for the image file `image`."""
    _write(path, image, labels.shape, labelme_shapes(labels, names, DRAFT_MARK, simplify=True))


def write_point_draft(
    path: Path, image: str, maps: MapReader, predictor: Predictor, scale: float
) -> None:
    """Write the plants of the image file `image`, mapped at `scale`, as LabelMe points."""
    shapes = []
    for index, (label, finder) in enumerate(predictor.finders(scale).items()):
        found = finder.find_in(partial(maps.centres, index), maps.whole, list(maps.blocks()))
        name = predictor.class_names[label]
        shapes += [
            labelme_shape(name, "point", [point]) | {"description": DRAFT_MARK}
            for point in found.plants(finder.threshold).points.round(1).tolist()
        ]
    _write(path, image, maps.shape, shapes)


def _write(path: Path, image: str, size: Sequence[int], shapes: list[dict[str, Any]]) -> None:
    """Write a draft, with a digest that tells later whether anyone has corrected its shapes."""
    content = labelme_content(image, size, shapes, {DRAFT_MARK: True})
    write_json(path, content | {DRAFT_DIGEST: shapes_digest(shapes)})


def labelme_shapes(
    labels: NDArray[np.uint8], names: Sequence[str], description: str, simplify: bool
) -> list[dict[str, Any]]:
    """Return a class map `(height, width)` as LabelMe polygons, exactly unless `simplify`.

    LabelMe polygons have no holes. Smaller shapes come later and cover larger ones, so a hole is a
    shape of its own. The background is written only for such holes.
    """
    smallest, tolerance = (SMALLEST_AREA, TOLERANCE) if simplify else (0, 0)
    traced = rasterio.features.shapes(labels, labels != IGNORE)
    regions = [(shapely.Polygon(shape["coordinates"][0]), int(label)) for shape, label in traced]
    regions = [(outline, label) for outline, label in regions if outline.area >= smallest]
    regions.sort(key=lambda region: -region[0].area)
    plants = shapely.STRtree([outline for outline, label in regions if label])
    return [
        labelme_shape(names[label], "polygon", outline.simplify(tolerance).exterior.coords[:-1])
        | {"description": description}
        for outline, label in regions
        if label or len(plants.query(outline, "within"))
    ]


def labelme_shape(name: str, kind: str, points: Sequence[Sequence[float]]) -> dict[str, Any]:
    """Return one entry of a LabelMe file's shapes."""
    return {"label": name, "points": points, "group_id": None, "shape_type": kind, "flags": {}}


def labelme_content(
    image: str, size: Sequence[int], shapes: list[dict[str, Any]], flags: dict[str, bool]
) -> dict[str, Any]:
    """Return the content of a LabelMe file for an image of that height and width."""
    return {
        "version": "5.5.0",
        "flags": flags,
        "shapes": shapes,
        "imagePath": image,
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
    }
