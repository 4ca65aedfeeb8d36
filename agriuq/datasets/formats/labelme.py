"""labelme, and the tools that write its files: a JSON file for each photo."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, layout_error, require_size, split_above
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.class_names import normalise_name
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.shapes import Bitmap, Circle, Polygon, Shape, as_points
from agriuq.errors import UserError, abbreviate
from agriuq.geo.photos import without_pixel_limit

LAYOUT = """\
  [train|val|test/]NAME.json
  the images, anywhere below the root"""
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def read(root: Path, config: DataConfig) -> Dataset:
    photos, drawings, problems, thin = ImageFinder(root, config), [], [], []
    for file in label_files(root, config, ".json"):
        try:
            if is_labelme(content := read_json(file)):
                with expecting("labelme", file):
                    drawings.append(drawing := _drawing(content, file, root, photos))
                thin += [file] if len(drawing.shapes) < len(content["shapes"]) else []
        except UserError as error:
            problems.append(str(error))
    if not drawings and not problems:
        raise layout_error(root, LAYOUT, "no JSON file there has shapes")
    if not drawings:
        raise UserError("\n".join(problems[:5]))
    notes = photos.unused(drawings)
    if thin:
        notes.append(
            f"{abbreviate(thin, 3)} has points or lines, which cover nothing and are left out."
        )
    names = sorted({name for drawing in drawings for _, name in drawing.shapes})
    return build_dataset(root, config, drawings, sorted(names, key=normalise_name), problems, notes)


def _drawing(content: Any, file: Path, root: Path, photos: ImageFinder) -> ImageAnnotation:
    """labelme itself pairs by name, and photos are often renamed with their files."""
    written = str(content.get("imagePath") or file.stem)
    folder, _, name = written.replace("\\", "/").rpartition("/")
    renamed = f"{folder}/{file.stem}{Path(name).suffix or '.jpg'}".lstrip("/")
    if not (image := photos.find(renamed, file) or photos.find(written, file)):
        raise UserError(
            f"{file} names {written}, which is nowhere below {photos.folder}. "
            "Put the image there, or set data.images to its folder."
        )
    size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
    split = split_above(file, root)
    split = split_above(image, root) if split == UNSPLIT else split
    drawn = [entry for entry in content["shapes"] if entry.get("shape_type") not in _WITHOUT_AREA]
    shapes = [(_shape(entry, file), str(entry["label"])) for entry in drawn]
    return ImageAnnotation(image, file, split, size if all(size) else None, shapes)


def _shape(entry: Any, file: Path) -> Shape:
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
