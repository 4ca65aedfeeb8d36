"""YOLO segmentation: a text file for each photo, with a line for each polygon."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.config.parsing import parse_yaml
from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES, UNSPLIT, Dataset, Labels, layout_error, split_above
from agriuq.datasets.formats.annotations import ImageAnnotation, ImageFinder, build_dataset
from agriuq.datasets.formats.label_files import expecting, read_text
from agriuq.datasets.formats.label_maps import find_label_map, read_label_map
from agriuq.datasets.formats.shapes import Polygon, as_points
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files

LAYOUT = """\
  data.yaml with names, or classes.txt
  images/[train|val|test/]NAME.jpg     (or train/images/)
  labels/[train|val|test/]NAME.txt"""


@dataclass(frozen=True)
class _Relative:
    """A polygon in shares of the image's sides."""

    polygon: Polygon

    def paint(self, labels: Labels, label: int) -> None:
        Polygon(self.polygon.points * labels.shape[::-1]).paint(labels, label)


def find_texts(root: Path, images: list[Path]) -> dict[Path, Path]:
    """The label file of each image that has one: in `labels` for its `images`, or beside it."""
    texts = {path.with_suffix("").as_posix().lower(): path for path in list_files(root, [".txt"])}
    found = {}
    for image in images:
        name = f"/{image.with_suffix('').as_posix().lower()}"
        places = "/labels/".join(name.rsplit("/images/", 1))[1:], name[1:]
        if text := texts.get(places[0]) or texts.get(places[1]):
            found[image] = text
    return found


def read(root: Path, config: DataConfig) -> Dataset:
    images = ImageFinder(root, config).all
    if not (texts := find_texts(root, images)):
        raise layout_error(root, LAYOUT, "no image has a label file")
    card, settings = _card(root)
    with expecting("YOLO", card):
        names, listed = _names(root, settings, config), _listed_splits(root, settings, images)
    drawings, problems, notes = [], [], []
    for image in images:
        split = listed.get(image) if listed else split_above(image, root)
        if split:
            drawings.append(drawing := ImageAnnotation(image, texts.get(image, image), split, None))
            try:
                _add_shapes(drawing, read_text(texts[image]) if image in texts else "", names)
            except UserError as error:
                problems.append(str(error))
    if left := [image for image in images if listed and image not in listed]:
        notes.append(f"{card} puts {abbreviate(left, 3)} in no split, so that is left out.")
    if bare := [drawing.image for drawing in drawings if drawing.image not in texts]:
        notes.append(
            f"{abbreviate(bare, 3)} has no label file, which in YOLO means all background."
        )
    folders, used = {text.parent for text in texts.values()}, set(texts.values())
    everything = (path for folder in sorted(folders) for path in sorted(folder.glob("[!.]*.txt")))
    alone = [p for p in everything if p not in used and "labels" in p.parent.as_posix().lower()]
    if alone := [path for path in alone if path.stem.lower() != "classes"]:
        problems.append(
            f"No image for {abbreviate(alone, 3)}. Restore it, or move the labels away."
        )
    drawn = {name for drawing in drawings for _, name in drawing.shapes}
    return build_dataset(root, config, drawings, names.values() or sorted(drawn), problems, notes)


def _card(root: Path) -> tuple[Path, dict[str, Any]]:
    """The dataset's YAML file. A config of ours may lie beside it."""
    files = sorted(p for p in root.glob("[!.]*") if p.suffix.lower() in (".yaml", ".yml"))
    for file in files:
        settings = parse_yaml(read_text(file, 1), file)
        if isinstance(settings, dict) and "names" in settings:
            return file, settings
    return root, {}


def _names(root: Path, settings: dict[str, Any], config: DataConfig) -> dict[int, str]:
    if names := settings.get("names"):
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(number), str(name)) for number, name in pairs))
    if label_map := find_label_map(root):
        return {entry.value: entry.name for entry in read_label_map(label_map)}
    if config.classes:  # YOLO has no number for the background.
        return dict(enumerate(list(config.classes)[config.undrawn != "ignore" :]))
    return {}


def _listed_splits(root: Path, settings: dict[str, Any], images: list[Path]) -> dict[Path, str]:
    """By the ends of the YAML file's paths, since they often start on another computer."""

    def ending(text: str) -> tuple[str, ...]:
        parts = text.strip().lower().replace("\\", "/").split("/")
        return tuple(part for part in parts if part not in ("", ".", ".."))

    below: dict[tuple[str, ...], list[Path]] = {}
    for image in images:
        parts = ending(image.relative_to(root).as_posix() if root in image.parents else image.name)
        for length in range(1, len(parts) + 1):
            below.setdefault(parts[:length], []).append(image)
    listed: dict[Path, str] = {}
    for key, split in SPLIT_NAMES.items():
        value = settings.get(key) or []
        for entry in [value] if isinstance(value, str) else value:
            lists = (root / part for part in (entry, entry.replace("\\", "/").rpartition("/")[2]))
            file = next((path for path in lists if path.is_file()), None)
            for parts in map(ending, read_text(file).splitlines() if file else [entry]):
                ends = (parts[start:] for start in range(len(parts)))
                for image in next((below[end] for end in ends if end in below), []):
                    listed.setdefault(image, split)
    by_folder = {split_above(image, root) for image in images} - {UNSPLIT}
    return listed if set(listed.values()) >= by_folder else {}


def _add_shapes(drawing: ImageAnnotation, text: str, names: dict[int, str]) -> None:
    for number, line in enumerate(text.splitlines(), start=1):
        if not (words := line.split()):
            continue
        with expecting("YOLO", Path(f"{drawing.file}, line {number},")):
            kind, points = int(float(words[0])), as_points([w.replace(",", ".") for w in words[1:]])
            if len(points) < 2 or abs(points - 0.5).max() > 1:
                raise ValueError("a class and points from 0 to 1 are expected")
            if names and kind not in names:
                raise ValueError(f"the class {kind} has no name")
        if len(points) == 2:
            corners = points[0] + [[-0.5], [0.5]] * points[1]
            drawing.boxes.append(_Relative(Polygon.box(corners)))
        else:
            drawing.shapes.append((_Relative(Polygon(points)), names.get(kind, f"class {kind}")))
