"""The code that the COCO, labelme and YOLO readers share, for named shapes drawn on photos."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import (
    Dataset,
    LabelKind,
    Labels,
    Sample,
    SampleLabels,
    named_path,
    require_size,
    split_in_name,
)
from agriuq.datasets.formats.class_names import (
    ClassMapping,
    map_classes,
    normalise_name,
    with_classes,
)
from agriuq.datasets.formats.label_files import expecting
from agriuq.datasets.formats.masks import label_orientation
from agriuq.datasets.formats.shapes import Polygon, Shape, number_nested, paint
from agriuq.datasets.instances import Instances, Points
from agriuq.datasets.messages import join_messages
from agriuq.datasets.sparse_labels import unlabelled_note
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import image_size, list_images

_MOSTLY_BOXES, _FEWEST_BOXES = 0.9, 3
"""The share and the number of a class's shapes that must be rectangles to pass for boxes."""


@dataclass(frozen=True)
class ImageAnnotation:
    """The shapes that a label file draws on one image."""

    image: Path
    file: Path
    split: str
    size: tuple[int, int] | None
    """The height and width at which the shapes were drawn, if the label file gives them."""
    shapes: list[tuple[Shape, str]] = field(default_factory=list)
    """Each shape with its class name, in painting order."""
    boxes: list[Shape] = field(default_factory=list)
    """The bounding boxes of objects without an outline. Their pixels are ignored."""
    kind: LabelKind | None = None
    instances: list[int] = field(default_factory=list)
    """Each shape's number in the instance mask. Without them, each is a plant of its own."""
    clicks: list[tuple[Points, str]] = field(default_factory=list)
    """The points that mark plants, with their class name. They are in no mask."""
    image_id: int | None = None
    """The image's number in a COCO file."""

    @property
    def is_empty(self) -> bool:
        """Whether nothing at all is drawn on the image."""
        return not self.shapes and not self.boxes


class ImageFinder:
    """An index of a dataset's images, for resolving the paths that label files give.

    Those paths often come from another computer, so images are matched by their stems.
    """

    def __init__(self, root: Path, config: DataConfig, images: Sequence[Path] = ()) -> None:
        self.folder = named_path(root, config.images, "images") if config.images else root
        self.all = images or list_images(self.folder)
        self._has_points = bool(config.points)
        self._by_stem = defaultdict(list)
        for path in self.all:
            self._by_stem[normalise_name(path.stem)].append(path)

    def find(self, written: str, file: Path, split: str = "") -> Path | None:
        """Return the image that best matches the path `written` in the label `file`, or None.

        A tie between two images raises `UserError`.
        """
        for text in (written, unquote(written)):
            path = Path(text.replace("\\", "/"))
            score = partial(_match_score, written=path, file=file, split=split)
            candidates = sorted(
                self._by_stem.get(normalise_name(path.stem), []), key=score, reverse=True
            )
            if len(candidates) > 1 and score(candidates[0]) == score(candidates[1]):
                raise UserError(
                    f"{file} names {written}, which could be {candidates[0]} or {candidates[1]}. "
                    "Move one away, or set data.images to the right folder."
                )
            if candidates:
                return candidates[0]
        return None

    def unused(self, annotations: Iterable[ImageAnnotation]) -> list[str]:
        """Return a note on the images that have no annotation, or no note if all have one."""
        if self._has_points:  # Those may label the rest, and their reader tells.
            return []
        used = {annotation.image for annotation in annotations}
        unlabelled = [path for path in self.all if path not in used]
        note = f"No label file names {abbreviate(unlabelled, 3)}, so that is left out."
        return [note] if unlabelled else []


def _match_score(path: Path, written: Path, file: Path, split: str) -> tuple[int, ...]:
    """Score how well an image fits the path that a label file gives. Higher is better.

    The criteria are, in order: the length of the paths' common ending, nearness to the label file,
    a folder named for the split, and the exact file name.
    """

    def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
        for index, (a, b) in enumerate(zip(one, other, strict=False)):
            if a.lower() != b.lower():
                return index
        return min(len(one), len(other))

    return (
        common_prefix_length(path.parts[::-1], written.parts[::-1]),
        common_prefix_length(path.parent.parts, file.parent.parts),
        any(split_in_name(folder) == split for folder in path.parent.parts[-2:]),
        path.name == written.name,
    )


def build_dataset(
    root: Path,
    config: DataConfig,
    annotations: Sequence[ImageAnnotation],
    names: Iterable[str],
    problems: Sequence[str],
    notes: Sequence[str],
) -> Dataset:
    """Build a dataset from annotations, whose shapes are rasterised when a sample is read.

    `names` gives the order of the classes. Names that no shape has are left out.
    """
    used_names = {name for annotation in annotations for _, name in annotation.shapes}
    files_with_boxes = [annotation.file for annotation in annotations if annotation.boxes]
    if not used_names and not config.classes:
        cause = "boxes but no outlines" if files_with_boxes else "no shapes"
        advice = f"The labels in {root} hold {cause}. Export them for segmentation, with polygons."
        raise UserError(join_messages(problems or [advice]))
    if files_with_boxes:
        where = abbreviate(dict.fromkeys(files_with_boxes), 3)
        notes = [*notes, f"{where} has boxes without an outline. The rest of each is ignored."]
    source = (
        annotations[0].file if len({annotation.file for annotation in annotations}) == 1 else root
    )
    mapping = map_classes([name for name in names if name in used_names], config, source)
    if config.unlabelled == "skip":
        annotations = [annotation for annotation in annotations if not annotation.is_empty]
        if not annotations:
            raise UserError(
                f"data.unlabelled is skip, and {root} has no shapes. Label some photos."
            )
    if mapping.undrawn != IGNORE:
        empty = [a.image for a in annotations if a.is_empty and a.kind != "draft"]
        if empty and config.unlabelled == "auto":
            notes = [*notes, unlabelled_note(empty, len(annotations), "shapes")]
        notes = [*notes, *_box_notes(annotations, mapping)]
    placed = []
    for annotation in annotations:
        image = annotation.image
        sample = Sample(
            name=image.relative_to(root).as_posix() if image.is_relative_to(root) else image.name,
            image=image,
            read=partial(_rasterise, annotation, mapping, config),
            label_file=annotation.file,
            kind=annotation.kind,
            image_id=annotation.image_id,
        )
        placed.append((annotation.split, sample))
    counts = Counter((split, sample.image) for split, sample in placed)
    if duplicates := [image for (_, image), count in counts.items() if count > 1]:
        problems = [
            *problems,
            f"{abbreviate(duplicates, 3)} is labelled twice. "
            "Remove one set of labels, or choose one with data.labels.",
        ]
    return Dataset.of(mapping.classes, placed, [*problems, *mapping.problems], notes)


def _box_notes(annotations: Sequence[ImageAnnotation], mapping: ClassMapping) -> list[str]:
    """Return a note on the classes that are drawn as rectangles, as for object detection."""
    is_box = defaultdict(list)
    for annotation in annotations:
        for shape, name in annotation.shapes:
            if mapping.labels[name] not in (0, IGNORE):
                is_box[name].append(isinstance(shape, Polygon) and shape.is_box)
    boxed = [
        name
        for name, flags in is_box.items()
        if sum(flags) >= max(_FEWEST_BOXES, _MOSTLY_BOXES * len(flags))
    ]
    if not boxed:
        return []
    return [
        f"The shapes of {abbreviate(boxed)} are rectangles. If those are boxes and no outlines, "
        "the soil in them is learnt as plant, and cover comes out too high. Export the labels for "
        "segmentation, with polygons. If they are sample patches, draw soil too, and set "
        "data.undrawn to ignore."
    ]


def label_points(
    clicks: Sequence[tuple[Points, str]], mapping: ClassMapping, config: DataConfig
) -> tuple[Points, list[int]]:
    """Return named points and their labels. They add no class, so another name is ignored."""
    names = [name for points, name in clicks for _ in points]
    labels = map_classes(names, with_classes(config, mapping.classes), Path()).labels
    points = np.vstack([np.zeros((0, 2)), *(points for points, _ in clicks)])
    return points, [labels[name] for name in names]


def _rasterise(
    annotation: ImageAnnotation, mapping: ClassMapping, config: DataConfig
) -> SampleLabels:
    """Return an annotation's labels and instances, aligned with the upright photo."""
    shapes = [(shape, mapping.labels[name]) for shape, name in annotation.shapes]
    height, width = annotation.size or image_size(annotation.image)
    require_size(annotation.file, height, width)
    label_of = np.array([mapping.undrawn, *(label for _, label in shapes)], np.uint8)
    numbers = np.array([0, *(annotation.instances or range(1, len(label_of)))], np.int32)
    with expecting(config.format, annotation.file):
        topmost = np.ascontiguousarray(number_nested(shapes, height, width))
        labels = label_of[topmost]
        if annotation.boxes:
            in_box = paint([(box, 1) for box in annotation.boxes], height, width, 0) > 0
            labels[in_box & (topmost == 0)] = IGNORE
    instances = Instances.outlined(numbers[topmost], label_of)
    if annotation.clicks:
        instances = instances.with_points(*label_points(annotation.clicks, mapping, config))
    if annotation.size is None:
        return SampleLabels(labels, instances)
    # labelme shows photos upright. COCO files come from tools of both kinds.
    drawn = config.mask_orientation
    if drawn == "auto" and config.format == "labelme":
        drawn = "upright"
    return _turned(labels, instances, label_orientation((width, height), annotation.image, drawn))


def _turned(labels: Labels, instances: Instances, orientation: int) -> SampleLabels:
    """Return labels and instances as an EXIF orientation from 1 to 8 shows them."""
    mask = instances.mask
    if orientation >= 5:
        labels, mask = labels.T, mask.T
    axes = tuple(np.flatnonzero(_flips(orientation)[::-1]).tolist())
    points = turn_points(instances.points, mask.shape, orientation)
    turned = instances.moved(np.flip(mask, axes), points)
    return SampleLabels(np.ascontiguousarray(np.flip(labels, axes)), turned)


def turn_points(points: Points, upright: Sequence[int], orientation: int) -> Points:
    """Return a stored photo's points on the upright photo, given that one's height and width."""
    points = points[:, ::-1] if orientation >= 5 else points
    return np.where(_flips(orientation), np.array(upright[::-1]) - points, points)


def _flips(orientation: int) -> tuple[bool, bool]:
    """Tell whether an EXIF orientation flips x, and whether it flips y, after any transposing."""
    return orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
