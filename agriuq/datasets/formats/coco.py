"""The `coco` format, as CVAT, Roboflow and Label Studio export it."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, layout_error, split_from_folders, split_in_name
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.shapes import NormalisedPolygon, Polygon, RleMask, Shape, as_points
from agriuq.datasets.instances import CROWD
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import PHOTO_SUFFIXES, image_size
from agriuq.geo.photos import orientation

LAYOUT = """\
  a JSON file with images, annotations and categories, or one for each split
  the images, anywhere below the root"""
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "image_info_")
_LABEL_STUDIO = re.compile(r"label.?studio|^/?data/(upload|local-files)/", re.IGNORECASE)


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
                in_file = _read_annotations(content, by_id, file, split, finder, problems)
                if _is_from_label_studio(content, config):
                    in_file = [_as_shares_of_upright(annotation) for annotation in in_file]
            annotations += in_file
            names += by_id.values()
        except UserError as error:
            problems.append(str(error))
    if not annotations:
        raise layout_error(
            root, LAYOUT, "no JSON file there lists images and annotations", problems
        )
    # A file of everything often stays beside the files that it was split into.
    in_a_split = {annotation.image for annotation in annotations if annotation.split != UNSPLIT}
    annotations = [
        annotation
        for annotation in annotations
        if annotation.split != UNSPLIT or annotation.image not in in_a_split
    ]
    notes = finder.unused(annotations)
    if config.mask_orientation == "auto":
        notes += _orientation_notes(annotations)
    return build_dataset(root, config, annotations, names, problems, notes)


def _is_from_label_studio(content: Any, config: DataConfig) -> bool:
    """Tell whether the points are to be read as Label Studio writes them."""
    if config.mask_orientation in ("stored", "label_studio"):
        return config.mask_orientation == "label_studio"
    signs = [content.get("info"), *(entry["file_name"] for entry in content["images"][:1])]
    return any(_LABEL_STUDIO.search(str(sign)) for sign in signs)


def _as_shares_of_upright(annotation: ImageAnnotation) -> ImageAnnotation:
    """Return the annotation with its points as shares of the upright photo.

    Label Studio shows a photo upright, and keeps points as shares of what it shows. Its export
    multiplies them by a size, which may be that of the photo before its EXIF rotation.
    """
    if annotation.size is None or _orientation(annotation.image) == 1:
        return annotation
    height, width = annotation.size

    def normalise(shape: Shape) -> Shape:
        if isinstance(shape, Polygon):
            return NormalisedPolygon(shape.points / (width, height))
        return shape

    shapes = [(normalise(shape), name) for shape, name in annotation.shapes]
    return replace(
        annotation, size=None, shapes=shapes, boxes=list(map(normalise, annotation.boxes))
    )


def _orientation_notes(annotations: list[ImageAnnotation]) -> list[str]:
    """Return a note on the portrait photos whose labels have the size from before the rotation."""
    turned = [
        annotation.image
        for annotation in annotations
        if annotation.size
        and annotation.image.suffix.lower() in (".jpg", ".jpeg")  # Others are slow to ask.
        and _orientation(annotation.image) >= 5
        and annotation.size != image_size(annotation.image)
    ]
    if not turned:
        return []
    return [
        f"{abbreviate(turned, 3)} is to be shown turned (EXIF), and its labels are taken as drawn "
        "before turning. If check shows them on the plants, set data.mask_orientation to stored. "
        "If they were drawn in Label Studio, set it to label_studio."
    ]


def _orientation(image: Path) -> int:
    """Return an image's EXIF orientation, or 1 if it is no photo or cannot be read."""
    with suppress(UserError):
        if image.suffix.lower() in PHOTO_SUFFIXES:
            return orientation(image)
    return 1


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
            number = int(entry["id"]) if str(entry["id"]).isdecimal() else None
            by_id[str(entry["id"])] = ImageAnnotation(
                image, file, split, size if all(size) else None, image_id=number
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
            number = CROWD if entry.get("iscrowd") else len(annotation.shapes) + 1
            annotation.instances.extend([number] * len(shapes))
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
