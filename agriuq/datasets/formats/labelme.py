"""The `labelme` format, which has a JSON file for each photo. Other tools write it too."""

import base64
import io
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import (
    UNSPLIT,
    Dataset,
    expand_path,
    layout_error,
    require_size,
    split_from_folders,
    subfolders,
)
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.shapes import Bitmap, Circle, Polygon, Shape, as_points
from agriuq.digests import bytes_digest
from agriuq.errors import UserError, abbreviate
from agriuq.geo.photos import without_pixel_limit

LAYOUT = """\
  [train|val|test/]NAME.json
  the images, anywhere below the root"""
CLICKS = ("point", "points")
WITHOUT_AREA = (*CLICKS, "line", "linestrip")
COUNTED = "counted"
"""The label of a shape in which every plant has its point."""
DRAFT_MARK = "model-labelled"
"""The flag of a file that a model drafted, and the description of each of its shapes."""
DRAFT_DIGEST = "draftDigest"
"""The key of the digest of a draft's shapes. LabelMe keeps keys that it does not know."""


def is_labelme(content: Any) -> bool:
    """Tell whether parsed JSON is a labelme file."""
    return isinstance(content, dict) and "shapes" in content


def is_counted_area(entry: Any) -> bool:
    """Tell whether a labelme shape says where the points are complete."""
    has_area = entry.get("shape_type") not in WITHOUT_AREA
    return has_area and normalise_name(str(entry.get("label"))) == COUNTED


def without_points(shapes: Any) -> list[Any]:
    """Return the labelme shapes that `data.points` does not read."""
    return [s for s in shapes if not is_counted_area(s) and s.get("shape_type") not in CLICKS]


def read(root: Path, config: DataConfig) -> Dataset:
    """List a labelme dataset, with a note on the points and lines, which are in no mask."""
    finder = ImageFinder(root, config)
    annotations = []
    problems = []
    files_with_lines = []
    for file in label_files(root, config, ".json"):
        try:
            content = read_json(file)
            if not is_labelme(content):
                continue
            with expecting("labelme", file):
                is_drafted = is_draft(content)
                if config.points and lies_in(file, root, config.points):
                    content["shapes"] = without_points(content["shapes"])
                    if not content["shapes"]:
                        continue
                annotation = read_annotation(content, file, root, finder)
            annotations.append(replace(annotation, kind="draft") if is_drafted else annotation)
            if len(annotation.shapes) < len(content["shapes"]):
                files_with_lines.append(file)
        except UserError as error:
            problems.append(str(error))
    if not annotations:
        raise layout_error(root, LAYOUT, "no JSON file there has shapes", problems)
    notes = finder.unused(annotations)
    if files_with_lines:
        notes.append(
            f"{abbreviate(files_with_lines, 3)} has points or lines, "
            "which cover nothing and are left out. To learn from them, set data.strokes or, "
            "for a point on each plant, data.points."
        )
    names = sorted({name for annotation in annotations for _, name in annotation.shapes})
    names.sort(key=normalise_name)
    return build_dataset(root, config, annotations, names, problems, notes)


def lies_in(file: Path, root: Path, folder: str) -> bool:
    """Tell whether a file lies in a folder that a config names, of which a split may have one."""
    path = expand_path(folder)
    return any(file.is_relative_to(site / path) for site in (root, *subfolders(root).values()))


def read_annotation(content: Any, file: Path, root: Path, finder: ImageFinder) -> ImageAnnotation:
    """Return the annotation in one labelme file.

    The image is looked for by the file's own stem before its `imagePath`, because labelme itself
    pairs by name, and photos are often renamed along with their label files.
    """
    written = str(content.get("imagePath") or file.stem)
    folder, _, name = written.replace("\\", "/").rpartition("/")
    renamed = f"{folder}/{file.stem}{Path(name).suffix or '.jpg'}".lstrip("/")
    image = finder.find(renamed, file) or finder.find(written, file)
    if not image:
        raise UserError(
            f"{file} names {written}, which is nowhere below {finder.folder}. "
            "Put the image there, or set data.images to its folder."
        )
    size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
    split = split_from_folders(file, root)
    if split == UNSPLIT:
        split = split_from_folders(image, root)
    with_area = [
        entry for entry in content["shapes"] if entry.get("shape_type") not in WITHOUT_AREA
    ]
    clicks = [entry for entry in content["shapes"] if entry.get("shape_type") in CLICKS]
    shapes = [(read_shape(entry, file), str(entry["label"])) for entry in with_area]
    return ImageAnnotation(
        image=image,
        file=file,
        split=split,
        size=size if all(size) else None,
        shapes=shapes,
        kind="draft" if is_draft(content) else None,
        instances=_instance_numbers(with_area),
        clicks=[(as_points(entry["points"]), str(entry["label"])) for entry in clicks],
    )


def _instance_numbers(entries: Any) -> list[int]:
    """Return each shape's instance. Shapes with one label and one `group_id` are one plant."""
    groups: dict[tuple[str, str], int] = {}
    return [
        number
        if entry.get("group_id") is None
        else groups.setdefault((str(entry["label"]), str(entry["group_id"])), number)
        for number, entry in enumerate(entries, start=1)
    ]


def shapes_digest(shapes: Any) -> str:
    """Return a digest of the shapes' labels and rounded points, which saving again leaves as is."""
    rounded = [
        (str(entry["label"]), np.rint(as_points(entry["points"])).astype(int).tolist())
        for entry in shapes
    ]
    return bytes_digest(json.dumps(sorted(rounded)).encode())


def is_draft(content: Any) -> bool:
    """Tell whether a model wrote the file, and nobody has corrected it or unticked its flag."""
    flags = content.get("flags")
    if not isinstance(flags, dict) or not flags.get(DRAFT_MARK):
        return False
    if DRAFT_DIGEST in content:
        return bool(content[DRAFT_DIGEST] == shapes_digest(content["shapes"]))
    return all(entry.get("description") == DRAFT_MARK for entry in content["shapes"])


def read_shape(entry: Any, file: Path) -> Shape:
    """Return a labelme shape that has an area."""
    points = as_points(entry["points"])
    match entry.get("shape_type") or "polygon":
        case "rectangle" if len(points) == 2:
            return Polygon.box(points)
        case "polygon" | "rectangle" | "rotation" | "oriented_rectangle":
            return Polygon(points)
        case "circle":
            return Circle(points[0], math.dist(*points))
        case "mask":
            try:
                with without_pixel_limit():
                    picture = Image.open(io.BytesIO(base64.b64decode(entry["mask"])))
                require_size(file, picture.height, picture.width)
                inside = np.asarray(picture.convert("L")) > 0
            except OSError as error:
                raise ValueError("a mask is damaged") from error
            return Bitmap(int(points[0, 0]), int(points[0, 1]), inside)
        case other:
            raise ValueError(f"the shape {other} is unknown")
