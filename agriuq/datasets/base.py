"""The types that every label format is read into, and helpers for a dataset's folders."""

import copy
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, Task
from agriuq.datasets.instances import CROWD, Instances
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import open_image
from agriuq.geo.input_spec import RGB_INPUT, InputSpec
from agriuq.geo.photos import MAX_MEGAPIXELS
from agriuq.geo.resampling import resize_image, resize_nearest, scaled_shape
from agriuq.geo.source import MemorySource, Pixels
from agriuq.geo.windows import Window

Labels = NDArray[np.uint8]
LabelKind = Literal["dense", "sparse", "draft"]
"""Whether an image is labelled throughout, only in patches, or by a model and not corrected."""
SPLITS = ("train", "val", "test")
UNSPLIT = "all"
"""The split name of samples that the files do not assign to train, val or test."""
SPLIT_NAMES = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def split_in_name(name: str) -> str | None:
    """Return the split that a name such as `instances_val2017` mentions, if exactly one."""
    splits = {SPLIT_NAMES.get(word) for word in re.findall(r"[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_from_folders(path: Path, root: Path) -> str:
    """Return the split that one of a file's parent folders names, or `UNSPLIT`."""
    relative = path.relative_to(root) if path.is_relative_to(root) else Path(*path.parts[-2:])
    folders = (re.sub(r"\d{4}$", "", name.lower()) for name in relative.parts[:-1])
    return next((SPLIT_NAMES[name] for name in folders if name in SPLIT_NAMES), UNSPLIT)


def random_pixel(area: NDArray[np.bool_], random: np.random.Generator) -> tuple[int, int]:
    """Return the row and column of a random pixel in a mask, or `(0, 0)` if it is empty."""
    if not area.any():
        return 0, 0
    in_row = np.array([np.count_nonzero(row) for row in area])  # Far faster than `sum`.
    row = random.choice(len(area), p=in_row / in_row.sum())
    return int(row), int(random.choice(np.flatnonzero(area[row])))


@dataclass(frozen=True, eq=False)
class Example:
    """A labelled image in memory, as `Sample.load` returns it."""

    pixels: Pixels
    """The image as uint8 `(height, width, bands)`."""
    labels: Labels
    """The class indices `(height, width)`, with 255 where a pixel is ignored or nodata.

    In classification, it is one index with no axes.
    """
    valid: NDArray[np.bool_]
    """The valid-data mask `(height, width)`."""
    ground_resolution: float | None
    """The ground sampling distance (GSD) in metres per pixel, if it is known."""
    task: Task = "segmentation"
    at_working_scale: bool = False
    instances: Instances | None = None
    """The single plants, or None if the labels do not tell them apart."""

    @property
    def source(self) -> MemorySource:
        """The image as a source that a predictor can read."""
        source = MemorySource(self.pixels, self.valid)
        source.ground_resolution = self.ground_resolution
        source.at_working_scale = self.at_working_scale
        return source

    @property
    def counted_area(self) -> NDArray[np.bool_]:
        """The mask `(height, width)` of the pixels in which every plant has its point."""
        if not self.instances:
            return np.zeros_like(self.valid)
        known = self.valid if self.instances.are_clicked else self.labels != IGNORE
        return np.asarray(known & (self.instances.mask != CROWD))

    def counted_area_of(self, label: int) -> NDArray[np.bool_]:
        """Return the `counted_area` of one class, which is empty if only others were clicked."""
        if self.instances and label in self.instances.uncounted:
            return np.zeros_like(self.valid)
        return self.counted_area

    def resampled(self, input_spec: InputSpec) -> "Example":
        """Return the image and its labels at a run's working scale."""
        scale = input_spec.scale_for(self.ground_resolution)
        if scale == 1 or self.at_working_scale:
            return replace(self, at_working_scale=True)
        shape = scaled_shape(self.valid.shape, scale)
        instances = self.instances
        if instances:
            factors = np.divide(shape, self.valid.shape)[::-1]
            instances = instances.moved(
                resize_nearest(instances.mask, shape), factors * instances.points
            )
        return Example(
            pixels=resize_image(self.pixels, shape),
            labels=resize_nearest(self.labels, shape),
            valid=resize_nearest(self.valid, shape),
            ground_resolution=self.ground_resolution and self.ground_resolution / scale,
            at_working_scale=True,
            instances=instances,
        )

    def random_labelled_pixel(
        self, random: np.random.Generator, label: int | None = None
    ) -> tuple[int, int]:
        """Return the row and column of a random pixel with `label`, or with any label if None.

        If there is no such pixel, the result is `(0, 0)`.
        """
        return random_pixel(
            self.labels != IGNORE if label is None else self.labels == label, random
        )

    def crop_around(self, centre: tuple[int, int], side: int) -> "Example":
        """Return a square crop around a row and column, shifted to lie inside the image.

        The crop is smaller than `side` where the image is.
        """
        row, column = centre
        height, width = self.valid.shape
        top = max(0, min(row - side // 2, height - side))
        left = max(0, min(column - side // 2, width - side))
        cut = slice(top, top + side), slice(left, left + side)
        instances = self.instances
        if instances:
            instances = instances.moved(instances.mask[cut], instances.points - (left, top))
        pixels, labels, valid = self.pixels[cut], self.labels[cut], self.valid[cut]
        return replace(self, pixels=pixels, labels=labels, valid=valid, instances=instances)

    def mirrored_to(self, side: int) -> "Example":
        """Return the example with mirror images below and beside it, until it has that side.

        Blank padding would skew BatchNorm's statistics, and look out-of-distribution.
        """
        padding = [(0, max(side - length, 0)) for length in self.valid.shape]
        instances = self.instances
        if instances:
            size = np.array(self.valid.shape[::-1])
            tiles = np.array(list(product(*(range(math.ceil(side / length)) for length in size))))
            points = instances.points
            copies = (tile * size + np.where(tile % 2, size - points, points) for tile in tiles)
            instances = instances.moved(np.pad(instances.mask, padding, "symmetric"), *copies)
        return replace(
            self,
            pixels=np.pad(self.pixels, [*padding, (0, 0)], "symmetric"),
            labels=np.pad(self.labels, padding, "symmetric"),
            valid=np.pad(self.valid, padding, "symmetric"),
            instances=instances,
        )


@dataclass(frozen=True, eq=False)
class SampleLabels:
    """A sample's class indices, with its instances if the labels tell single plants apart."""

    labels: Labels
    instances: Instances | None


@dataclass(frozen=True, eq=False)
class WeakLabels:
    """The strokes and the draft of one block, each as an array `(height, width)`."""

    strokes: Labels
    """The class that a person has painted, with 255 elsewhere."""
    painted: NDArray[np.bool_]
    """The pixels under a stroke, which may also be one that says to ignore them."""
    draft: Labels
    """0 for soil and 1 for plant, with 255 where that is doubtful or there is no draft."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A labelled image, or a block of an orthomosaic, that is not read until `load`."""

    name: str
    """A name that is unique in the dataset, and does not change when the dataset is moved."""
    image: Path
    read: Callable[[], Labels | SampleLabels]
    """A reader of the class indices, which gives any instances from the same pass."""
    label_file: Path
    read_held_out: Callable[[], NDArray[np.bool_]] | None = None
    """A reader of the mask `(height, width)` of the pixels whose class is in `data.held_out`."""
    read_weak: Callable[[], WeakLabels] | None = None
    """A reader of the strokes and the draft apart, where those make up the labels."""
    read_strokes: Callable[[], Labels] | None = None
    """A reader of the strokes alone, which does not compute the draft."""
    window: Window | None = None
    """The sample's block of an orthomosaic, or None if it is the whole image."""
    input_spec: InputSpec = RGB_INPUT
    nodata: float | None = None
    """A value that marks a pixel as empty if all bands hold it, as `data.nodata` gives it."""
    ground_resolution: float | None = None
    """The GSD that `data.ground_resolution` states, which wins over the image's georeference."""
    group: str | None = None
    """A group such as a date. Its samples stay in one split, which prevents data leakage."""
    task: Task = "segmentation"
    kind: LabelKind | None = None
    """The kind of its labels where the format knows it. Otherwise the labels themselves tell."""
    image_id: int | None = None
    """Its number in a COCO file, by which `data.splits` may name it."""
    points_file: Path | None = None
    """The file of its points, if `data.points` gives it any."""
    has_markers: bool = False
    """Whether its class labels only follow from its points, and so say nothing of their own."""
    kept: list[Example] = field(default_factory=list, init=False, repr=False)
    """Its decoded example, if one was put here, of which `load` then gives copies."""

    def read_all_labels(self) -> SampleLabels:
        """Read the class indices and the instances, without the image."""
        found = self.read()
        return found if isinstance(found, SampleLabels) else SampleLabels(found, None)

    def read_labels(self) -> Labels:
        """Read the class indices, without the image."""
        return self.read_all_labels().labels

    def load(self) -> Example:
        """Read the image with its labels and instances. Nodata is set to black, and is ignored."""
        if self.kept:
            return copy.deepcopy(self.kept[0])
        # A run may have learnt false colour as RGB, and on labelled images its scores tell.
        input_spec = replace(self.input_spec, takes_false_colour=True)
        with open_image(self.image, input_spec=input_spec, nodata=self.nodata) as source:
            window = self.window or source.whole
            require_size(self.image, *window.shape)
            pixels, valid = source.read(window)
        if pixels.dtype != np.uint8:
            raise UserError(
                f"{self.image} holds {pixels.dtype}, where the model learns from 8-bit RGB. "
                "Export all labelled images in one way."
            )
        found = self.read_all_labels()
        labels = found.labels
        if self.task == "segmentation" and labels.shape != valid.shape:
            raise UserError(
                f"{self.image} is {source.width}×{source.height}, but its labels in "
                f"{self.label_file} are {labels.shape[1]}×{labels.shape[0]}. "
                "Export the labels at the image's size."
            )
        if not valid.all():
            if self.task == "segmentation":
                labels = np.where(valid, labels, np.uint8(IGNORE))
            elif not valid.any():
                raise UserError(f"{self.image} is all transparent or nodata. Move it away.")
            pixels = pixels * valid[..., None]
        return Example(
            pixels=np.ascontiguousarray(pixels),
            labels=labels,
            valid=valid,
            ground_resolution=self.ground_resolution or source.ground_resolution,
            task=self.task,
            instances=found.instances and found.instances.within(valid),
        )

    def load_resampled(self) -> Example:
        """Read the sample as `load` does, and bring it to the working scale."""
        return self.load().resampled(self.input_spec)


Load = Callable[[Sample], Example]
"""A way to read a sample, such as `Sample.load`."""


@dataclass(frozen=True)
class Dataset:
    """A dataset's classes and its samples by split, with what was noticed while listing it."""

    classes: Sequence[Class]
    splits: Mapping[str, Sequence[Sample]]
    """The splits that the files have, or everything under `UNSPLIT`."""
    held_out: Sequence[Sample] = ()
    """In classification, the photos of the classes in `data.held_out`."""
    problems: Sequence[str] = ()
    """The errors met while listing the files. Training is refused until they are fixed."""
    notes: Sequence[str] = ()
    """Remarks on what was left out or assumed."""
    block: int | None = None
    """The side, in pixels, of the blocks that an orthomosaic was cut into."""
    strokes: int | None = None
    """The number of strokes in weak labels, which is 0 in a draft alone. Otherwise it is None."""
    bands: Sequence[int] | None = None
    """The bands to learn from where `data.bands` is not set, if the format knows them."""
    clicked: Sequence[int] = ()
    """The indices of the classes that `data.points` has points of."""
    has_cover: bool = True
    """Whether the labels show cover. With points alone, they are a marker on each plant."""
    optional: Collection[str] = ()
    """The names of the samples without which a run is still up to date: the drafted blocks of a
    season's flights on which nobody has painted or counted."""

    @classmethod
    def of(
        cls,
        classes: Sequence[Class],
        placed: Iterable[tuple[str, Sample]],
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> "Dataset":
        """Build a dataset from `(split, sample)` pairs.

        A mix of samples with and without a split is recorded as a problem.
        """
        splits: dict[str, list[Sample]] = {}
        for split, sample in placed:
            splits.setdefault(split, []).append(sample)
        if UNSPLIT in splits and len(splits) > 1:
            outside = abbreviate((sample.image for sample in splits[UNSPLIT]), 3)
            fix = "Move it, with its labels, to train, val or test."
            problems = [*problems, f"{outside} is in no split, while others are. {fix}"]
        return cls(classes, splits, problems=problems, notes=notes)

    @property
    def samples(self) -> list[Sample]:
        """The samples of all splits."""
        return [sample for samples in self.splits.values() for sample in samples]

    def with_fields(self, **fields: Any) -> "Dataset":
        """Return a copy in which every sample has those values for its fields."""
        return self.map_samples(lambda sample: replace(sample, **fields))

    def map_samples(self, change: Callable[[Sample], Sample]) -> "Dataset":
        """Return a copy in which every sample is what `change` makes of it."""
        splits = {name: list(map(change, own)) for name, own in self.splits.items()}
        return replace(self, splits=splits, held_out=list(map(change, self.held_out)))

    def read_as(self, input_spec: InputSpec) -> "Dataset":
        """Return a copy whose samples are all read with `input_spec`."""
        return self.with_fields(input_spec=input_spec)


def read_as(samples: Iterable[Sample], input_spec: InputSpec) -> list[Sample]:
    """Return copies of the samples that are read with `input_spec`."""
    return [replace(sample, input_spec=input_spec) for sample in samples]


def median_gsd(resolutions: Sequence[float | None]) -> float | None:
    """Return the median of some images' ground sampling distances, if every one is known."""
    known = [metres for metres in resolutions if metres]
    return median(known) if known and len(known) == len(resolutions) else None


def require_size(path: Path, height: int, width: int) -> None:
    """Raise `UserError` if an image of this size is too large to hold in memory."""
    if height * width > MAX_MEGAPIXELS * 1e6:
        raise UserError(
            f"{path} has an image of over {MAX_MEGAPIXELS} megapixels. Cut it up or, for an "
            "orthomosaic, use data.format: geo."
        )


def expand_path(name: str) -> Path:
    """Return a path that a config gives, with either kind of slash and perhaps a `~`."""
    return Path(name.replace("\\", "/")).expanduser()


def named_path(root: Path, name: str, key: str) -> Path:
    """Resolve the path in `data.<key>` against the root, or else against the current folder."""
    typed = expand_path(name)
    for path in (root / typed, typed):
        if path.exists():
            return path
    without = " For data without points, set it to null." if key == "points" else ""
    raise UserError(
        f"data.{key}: there is no {root / typed}. Give its path from data.root.{without}"
    )


def subfolders(folder: Path) -> dict[str, Path]:
    """Return a folder's subfolders by their names in lower case."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return {child.name.lower(): child for child in children if child.is_dir()}


class LayoutError(UserError):
    """The error for a root that holds none of the files that its format expects."""


def layout_error(root: Path, expected: str, problem: str, causes: Sequence[str] = ()) -> UserError:
    """Return an error that shows the expected folder layout beside what `root` holds.

    Where problems with single files are known as its `causes`, it names those instead.
    """
    if causes:
        return UserError(join_messages(causes))

    def entries(folder: Path) -> list[Path]:
        return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]

    listing = []
    for path in entries(root)[:6]:
        if path.is_dir():
            contents = abbreviate((inner.name for inner in entries(path)), 4)
            listing.append(f"  {path.name}/  {contents}")
        else:
            listing.append(f"  {path.name}")
    lines = [f"{root}: {problem}. Expected:", expected, "Found:", *(listing or ["  nothing"])]
    return LayoutError(
        "\n".join([*lines, "Arrange the files so, or mend data.root or data.format."])
    )
