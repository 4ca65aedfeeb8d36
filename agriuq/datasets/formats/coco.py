"""COCO, as CVAT, Roboflow and Label Studio export it."""

from pathlib import Path
from typing import Any

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import UNSPLIT, Dataset, layout_error, split_above, split_named
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.label_files import expecting, label_files, read_json
from agriuq.datasets.formats.shapes import Polygon, RleMask, Shape, as_points
from agriuq.errors import UserError, abbreviate

LAYOUT = """\
  a JSON file with images, annotations and categories, or one for each split
  the images, anywhere below the root"""
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "image_info_")


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()


def read(root: Path, config: DataConfig) -> Dataset:
    photos, names, problems = ImageFinder(root, config), list[str](), list[str]()
    drawings: list[ImageAnnotation] = []
    for file in label_files(root, config, ".json"):
        try:
            if not file.name.startswith(_OTHER_TASKS) and is_coco(content := read_json(file)):
                with expecting("COCO", file):
                    kinds = sorted(content["categories"], key=lambda kind: int(kind["id"]))
                    by_id = {int(kind["id"]): str(kind["name"]) for kind in kinds}
                    drawings += _drawings(
                        content, by_id, file, _split(file, root), photos, problems
                    )
                names += by_id.values()
        except UserError as error:
            problems.append(str(error))
    if not drawings and not problems:
        raise layout_error(root, LAYOUT, "no JSON file there lists images and annotations")
    if not drawings:
        raise UserError("\n".join(problems))
    # A file of everything often stays beside the files that it was split into.
    placed = {drawing.image for drawing in drawings if drawing.split != UNSPLIT}
    drawings = [d for d in drawings if d.split != UNSPLIT or d.image not in placed]
    return build_dataset(root, config, drawings, names, problems, photos.unused(drawings))


def _split(file: Path, root: Path) -> str:
    return split_named(file.stem) or split_above(file, root)


def _drawings(
    content: Any,
    names: dict[int, str],
    file: Path,
    split: str,
    photos: ImageFinder,
    problems: list[str],
) -> list[ImageAnnotation]:
    by_id: dict[str, ImageAnnotation | None] = {}
    missing = []
    for entry in content["images"]:
        if str(entry["id"]) in by_id:
            raise ValueError(f"two images have the id {entry['id']}")
        by_id[str(entry["id"])] = None
        if image := photos.find(entry["file_name"], file, split):
            size = int(entry.get("height") or 0), int(entry.get("width") or 0)
            by_id[str(entry["id"])] = ImageAnnotation(
                image, file, split, size if all(size) else None
            )
        else:
            missing.append(entry["file_name"])
    if missing:
        problems.append(
            f"{file} names {abbreviate(missing, 3)}, which is nowhere below {photos.folder}. "
            "Export the images too, or set data.images to their folder."
        )
    for entry in content["annotations"]:
        image_id, category = str(entry["image_id"]), int(entry["category_id"])
        if image_id not in by_id or category not in names:
            lost = f"category {category}" if image_id in by_id else f"image {image_id}"
            raise ValueError(f"an annotation is of the {lost}, which it does not list")
        if not (drawing := by_id[image_id]):
            continue
        if shapes := read_shapes(entry.get("segmentation")):
            drawing.shapes.extend((shape, names[category]) for shape in shapes)
        elif entry.get("bbox"):
            drawing.boxes.append(Polygon.box(as_points(entry["bbox"]).cumsum(0)))
    return [drawing for drawing in by_id.values() if drawing]


def read_shapes(segmentation: Any) -> list[Shape]:
    """Of one annotation: polygons, or RLE of either kind."""
    if isinstance(segmentation, dict):
        return [RleMask(segmentation["counts"], segmentation["size"])]
    if segmentation and not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    return [Polygon(as_points(part)) for part in segmentation or [] if len(part)]
