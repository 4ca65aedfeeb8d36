"""What COCO, labelme and YOLO have in common: named shapes on photos."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Dataset, Labels, Sample, named_path, require_size, split_named
from agriuq.datasets.formats.class_names import ClassMapping, map_classes, normalise_name
from agriuq.datasets.formats.label_files import expecting
from agriuq.datasets.formats.masks import upright
from agriuq.datasets.formats.shapes import Shape, paint
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import image_size, list_images


@dataclass(frozen=True)
class ImageAnnotation:
    image: Path
    file: Path
    split: str
    size: tuple[int, int] | None
    """The height and width that it was drawn at, if the file says."""
    shapes: list[tuple[Shape, str]] = field(default_factory=list)
    boxes: list[Shape] = field(default_factory=list)
    """Around things without an outline. What they hold is not known, so it is ignored."""


class ImageFinder:
    """Finds an image by the path that a label file gives, which is often another computer's."""

    def __init__(self, root: Path, config: DataConfig) -> None:
        self.folder = named_path(root, config.images, "images") if config.images else root
        self.all = list_images(self.folder)
        self._by_stem = defaultdict(list)
        for path in self.all:
            self._by_stem[normalise_name(path.stem)].append(path)

    def find(self, written: str, file: Path, split: str = "") -> Path | None:
        for text in (written, unquote(written)):
            path = Path(text.replace("\\", "/"))
            likeness = partial(_likeness, written=path, file=file, split=split)
            found = sorted(
                self._by_stem.get(normalise_name(path.stem), []), key=likeness, reverse=True
            )
            if len(found) > 1 and likeness(found[0]) == likeness(found[1]):
                raise UserError(
                    f"{file} names {written}, which could be {found[0]} or {found[1]}. "
                    "Move one away, or set data.images to the right folder."
                )
            if found:
                return found[0]
        return None

    def unused(self, drawings: Iterable[ImageAnnotation]) -> list[str]:
        used = {drawing.image for drawing in drawings}
        left = [path for path in self.all if path not in used]
        return [f"No label file names {abbreviate(left, 3)}, so that is left out."] if left else []


def _likeness(path: Path, written: Path, file: Path, split: str) -> tuple[int, ...]:
    def shared(one: Sequence[str], other: Sequence[str]) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((n for n, (a, b) in pairs if a.lower() != b.lower()), min(len(one), len(other)))

    return (
        shared(path.parts[::-1], written.parts[::-1]),
        shared(path.parent.parts, file.parent.parts),
        any(split_named(folder) == split for folder in path.parent.parts[-2:]),
        path.name == written.name,
    )


def build_dataset(
    root: Path,
    config: DataConfig,
    drawings: Sequence[ImageAnnotation],
    names: Iterable[str],
    problems: Sequence[str],
    notes: Sequence[str],
) -> Dataset:
    """`names` are in the order that the classes should have; those never drawn are left out."""
    drawn = {name for drawing in drawings for _, name in drawing.shapes}
    boxed = [drawing.file for drawing in drawings if drawing.boxes]
    if not drawn and not config.classes:
        cause = "boxes but no outlines" if boxed else "no shapes"
        advice = f"The labels in {root} hold {cause}. Export them for segmentation, with polygons."
        raise UserError("\n".join(problems or [advice]))
    if boxed:
        where = abbreviate(dict.fromkeys(boxed), 3)
        notes = [*notes, f"{where} has boxes without an outline. The rest of each is ignored."]
    source = drawings[0].file if len({drawing.file for drawing in drawings}) == 1 else root
    legend = map_classes([name for name in names if name in drawn], config, source)
    placed = [
        (d.split, Sample(_name(d.image, root), d.image, partial(_draw, d, legend, config), d.file))
        for d in drawings
    ]
    counts = Counter((split, sample.image) for split, sample in placed)
    if twice := [image for (_, image), count in counts.items() if count > 1]:
        problems = [
            *problems,
            f"{abbreviate(twice, 3)} is labelled twice. Remove one set of labels, or choose one with "
            "data.labels.",
        ]
    return Dataset.of(legend.classes, placed, [*problems, *legend.problems], notes)


def _name(image: Path, root: Path) -> str:
    return image.relative_to(root).as_posix() if image.is_relative_to(root) else image.name


def _draw(drawing: ImageAnnotation, legend: ClassMapping, config: DataConfig) -> Labels:
    shapes = [(box, IGNORE) for box in drawing.boxes]
    shapes += [(shape, legend.labels[name]) for shape, name in drawing.shapes]
    height, width = drawing.size or image_size(drawing.image)
    require_size(drawing.file, height, width)
    with expecting(config.format, drawing.file):
        labels = paint(shapes, height, width, legend.undrawn)
    if drawing.size is None:
        return labels
    # labelme shows photos upright. COCO files come from tools of both kinds.
    turn = config.mask_orientation
    turn = "upright" if turn == "auto" and config.format == "labelme" else turn
    return np.asarray(upright(Image.fromarray(labels), drawing.image, turn))
