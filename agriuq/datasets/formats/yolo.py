"""The `yolo` segmentation format: a text file for each photo, with a line for each polygon."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, Dataset, layout_error, split_from_folders
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.label_files import expecting
from agriuq.datasets.formats.label_maps import find_label_map, read_label_map
from agriuq.datasets.formats.shapes import NormalisedPolygon, as_points
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files
from agriuq.text_files import read_text

LAYOUT = """\
  data.yaml with names, or classes.txt
  images/[train|val|test/]NAME.jpg     (or train/images/)
  labels/[train|val|test/]NAME.txt"""


def find_texts(root: Path, images: Sequence[Path]) -> dict[Path, Path]:
    """Return the label file of each image that has one.

    It lies in a `labels` folder that mirrors the `images` folder, or beside the image.
    """
    texts = {path.with_suffix("").as_posix().lower(): path for path in list_files(root, [".txt"])}
    by_image = {}
    for image in images:
        name = f"/{image.with_suffix('').as_posix().lower()}"
        in_labels = "/labels/".join(name.rsplit("/images/", 1))[1:]
        beside_image = name[1:]
        if text := texts.get(in_labels) or texts.get(beside_image):
            by_image[image] = text
    return by_image


def read(root: Path, config: DataConfig) -> Dataset:
    """List a YOLO dataset, in the splits that its YAML file or its folders give."""
    images = ImageFinder(root, config).all
    texts = find_texts(root, images)
    if not texts:
        raise layout_error(root, LAYOUT, "no image has a label file")
    yaml_file, settings = _find_data_yaml(root)
    if "kpt_shape" in settings:
        raise UserError(
            f"{yaml_file} has kpt_shape, so its labels are boxes with keypoints and no outlines. "
            "Export them for segmentation, with polygons."
        )
    with expecting("YOLO", yaml_file):
        names = _class_names(root, settings, config)
        listed = _listed_splits(root, settings, images)
    splits = _choose_splits(root, images, texts, listed)
    annotations = []
    problems = []
    notes = []
    for image, split in splits.items():
        annotation = ImageAnnotation(image, texts.get(image, image), split, size=None)
        try:
            _add_shapes(annotation, read_text(texts[image]) if image in texts else "", names)
        except UserError as error:
            problems.append(str(error))
        else:
            annotations.append(annotation)
    if not annotations:
        raise UserError(join_messages(problems))
    if outside := [image for image in images if image not in splits]:
        notes.append(
            f"{abbreviate(outside, 3)} is in no split or folder of the labelled images, "
            "so that is left out."
        )
    if orphans := _orphan_label_files(texts):
        problems.append(
            f"No image for {abbreviate(orphans, 3)}. Restore it, or move the labels away."
        )
    used_names = {name for annotation in annotations for _, name in annotation.shapes}
    return build_dataset(
        root, config, annotations, names.values() or sorted(used_names), problems, notes
    )


def _choose_splits(
    root: Path, images: Sequence[Path], texts: dict[Path, Path], listed: dict[Path, str]
) -> dict[Path, str]:
    """Return the split of each image that belongs to the dataset.

    The YAML file's splits, `listed`, hold unless they lack one that the folders have. By folders,
    a picture without labels belongs only if it lies in an `images` folder or beside labelled ones.
    That leaves out the charts that training writes to `runs/`.
    """
    labelled_folders = {image.parent for image in texts}
    by_folder = {
        image: split_from_folders(image, root)
        for image in images
        if image.parent in labelled_folders
        or "images" in image.relative_to(root.parent).as_posix().lower().split("/")
    }
    if listed and set(listed.values()) >= set(by_folder.values()) - {UNSPLIT}:
        return {image: listed[image] for image in images if image in listed}
    return by_folder


def _orphan_label_files(texts: dict[Path, Path]) -> list[Path]:
    """List the text files in the `labels` folders that belong to no image."""
    used = set(texts.values())
    orphans = []
    for folder in sorted({text.parent for text in used}):
        if "labels" in folder.as_posix().lower():
            for path in sorted(folder.glob("[!.]*.txt")):
                if path not in used and path.stem.lower() != "classes":
                    orphans.append(path)
    return orphans


def _find_data_yaml(root: Path) -> tuple[Path, dict[str, Any]]:
    """Return the dataset's YAML file and its content, or the root and nothing.

    It is told by its `names` key, because an agriuq config may lie beside it.
    """
    files = sorted(p for p in root.glob("[!.]*") if p.suffix.lower() in (".yaml", ".yml"))
    for file in files:
        settings = parse_yaml(read_text(file, 1), file)
        if isinstance(settings, dict) and "names" in settings:
            return file, settings
    return root, {}


def _class_names(root: Path, settings: dict[str, Any], config: DataConfig) -> dict[int, str]:
    """Return the class names by YOLO id, from the YAML file, a label map or the config."""
    if names := settings.get("names"):
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), str(name)) for number, name in pairs))
    if label_map := find_label_map(root):
        return {entry.value: entry.name for entry in read_label_map(label_map)}
    if config.classes:  # YOLO has no number for the background.
        first = 0 if config.undrawn == "ignore" else 1
        return dict(enumerate(list(config.classes)[first:]))
    return {}


def _listed_splits(root: Path, settings: dict[str, Any], images: Sequence[Path]) -> dict[Path, str]:
    """Return the split that the YAML file gives each image.

    Its paths are matched by their endings, since they often start on another computer.
    """

    def path_parts(text: str) -> tuple[str, ...]:
        parts = text.strip().lower().replace("\\", "/").split("/")
        return tuple(part for part in parts if part not in ("", ".", ".."))

    images_below: dict[tuple[str, ...], list[Path]] = {}
    for image in images:
        parts = path_parts(
            image.relative_to(root).as_posix() if root in image.parents else image.name
        )
        for length in range(1, len(parts) + 1):
            images_below.setdefault(parts[:length], []).append(image)
    listed: dict[Path, str] = {}
    for key, split in SPLIT_NAMES.items():
        value = settings.get(key) or []
        entries = [value] if isinstance(value, str) else value
        for entry in entries:
            # An entry is a folder of images, or a text file that lists them.
            lists = (root / part for part in (entry, entry.replace("\\", "/").rpartition("/")[2]))
            file = next((path for path in lists if path.is_file()), None)
            for parts in map(path_parts, read_text(file).splitlines() if file else [entry]):
                ends = (parts[start:] for start in range(len(parts)))
                for image in next((images_below[end] for end in ends if end in images_below), []):
                    listed.setdefault(image, split)
    return listed


def _add_shapes(annotation: ImageAnnotation, text: str, names: dict[int, str]) -> None:
    """Parse a label file's text, and add its polygons and boxes to the annotation."""
    for number, line in enumerate(text.splitlines(), start=1):
        words = line.split()
        if not words:
            continue
        if len(words) % 2 == 0 and len(words) > 4:
            raise UserError(
                f"{annotation.file}, line {number}, has one number too many for a class and pairs "
                "of x and y. A model that saves its confidence writes that: save the labels "
                "without it (save_conf=False), and correct them before you train on them."
            )
        with expecting("YOLO", Path(f"{annotation.file}, line {number},")):
            class_id = int(float(words[0]))
            points = as_points([word.replace(",", ".") for word in words[1:]])
            if len(points) < 2 or abs(points - 0.5).max() > 1:
                raise ValueError("a class and points from 0 to 1 are expected")
            if names and class_id not in names:
                raise ValueError(f"the class {class_id} has no name")
        if len(points) == 2:  # A detection box, as its centre and its size.
            corners = points[0] + [[-0.5], [0.5]] * points[1]
            annotation.boxes.append(NormalisedPolygon.box(corners))
        else:
            annotation.shapes.append(
                (NormalisedPolygon(points), names.get(class_id, f"class {class_id}"))
            )
