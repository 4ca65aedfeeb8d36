"""The `coco` format, as CVAT, Roboflow and Label Studio export it."""

from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, layout_error, split_from_folders, split_in_name
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.shapes import Polygon, RleMask, Shape, as_points
from agriuq.errors import UserError, abbreviate

LAYOUT = """\
  a JSON file with images, annotations and categories, or one for each split
  the images, anywhere below the root"""
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "image_info_")


def is_coco(content: Any) -> bool:
    """Tell whether parsed JSON has the keys of a COCO file."""
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()


def read(root: Path, config: DataConfig) -> Dataset:
    """List a COCO dataset, taking each JSON file's split from its name or its folder."""
    finder = ImageFinder(root, config)
    names: list[str] = []
    problems: list[str] = []
    annotations: list[ImageAnnotation] = []
    for file in label_files(root, config, ".json"):
        if file.name.startswith(_OTHER_TASKS):
            continue
        try:
            content = read_json(file)
            if not is_coco(content):
                continue
            with expecting("COCO", file):
                categories = sorted(content["categories"], key=lambda entry: int(entry["id"]))
                by_id = {int(entry["id"]): str(entry["name"]) for entry in categories}
                split = split_in_name(file.stem) or split_from_folders(file, root)
                annotations += _read_annotations(content, by_id, file, split, finder, problems)
            names += by_id.values()
        except UserError as error:
            problems.append(str(error))
    if not annotations and not problems:
        raise layout_error(root, LAYOUT, "no JSON file there lists images and annotations")
    if not annotations:
        raise UserError("\n".join(problems))
    # A file of everything often stays beside the files that it was split into.
    in_a_split = {annotation.image for annotation in annotations if annotation.split != UNSPLIT}
    annotations = [
        annotation
        for annotation in annotations
        if annotation.split != UNSPLIT or annotation.image not in in_a_split
    ]
    return build_dataset(root, config, annotations, names, problems, finder.unused(annotations))


def _read_annotations(
    content: Any,
    names: dict[int, str],
    file: Path,
    split: str,
    finder: ImageFinder,
    problems: list[str],
) -> list[ImageAnnotation]:
    """Return an annotation for each image of a COCO file, adding missing ones to `problems`."""
    by_id: dict[str, ImageAnnotation | None] = {}
    missing = []
    for entry in content["images"]:
        if str(entry["id"]) in by_id:
            raise ValueError(f"two images have the id {entry['id']}")
        by_id[str(entry["id"])] = None
        if image := finder.find(entry["file_name"], file, split):
            size = int(entry.get("height") or 0), int(entry.get("width") or 0)
            by_id[str(entry["id"])] = ImageAnnotation(
                image, file, split, size if all(size) else None
            )
        else:
            missing.append(entry["file_name"])
    if missing:
        problems.append(
            f"{file} names {abbreviate(missing, 3)}, which is nowhere below {finder.folder}. "
            "Export the images too, or set data.images to their folder."
        )
    for entry in content["annotations"]:
        image_id, category = str(entry["image_id"]), int(entry["category_id"])
        if image_id not in by_id or category not in names:
            unlisted = f"category {category}" if image_id in by_id else f"image {image_id}"
            raise ValueError(f"an annotation is of the {unlisted}, which it does not list")
        annotation = by_id[image_id]
        if not annotation:
            continue
        if shapes := read_shapes(entry.get("segmentation")):
            annotation.shapes.extend((shape, names[category]) for shape in shapes)
        elif entry.get("bbox"):
            corners = as_points(entry["bbox"]).cumsum(0)  # A bbox is x, y, width and height.
            annotation.boxes.append(Polygon.box(corners))
    return [annotation for annotation in by_id.values() if annotation]


def read_shapes(segmentation: Any) -> list[Shape]:
    """Return the shapes of a COCO `segmentation`: polygons, or plain or compressed RLE."""
    if isinstance(segmentation, dict):
        return [RleMask(segmentation["counts"], segmentation["size"])]
    if segmentation and not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    return [Polygon(as_points(part)) for part in segmentation or [] if len(part)]
