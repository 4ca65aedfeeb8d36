"""What every label format is read into."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE, Task
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import open_image
from agriuq.geo.input_spec import RGB_INPUT, InputSpec
from agriuq.geo.photos import MAX_MEGAPIXELS
from agriuq.geo.source import MemorySource, Pixels
from agriuq.geo.windows import Window

Labels = NDArray[np.uint8]
SPLITS = ("train", "val", "test")
UNSPLIT = "all"
SPLIT_NAMES = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def split_named(name: str) -> str | None:
    """In the name of a label file or a folder, such as `instances_val2017`."""
    found = {SPLIT_NAMES.get(word) for word in re.findall(r"[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def split_above(path: Path, root: Path) -> str:
    """By the folders that a file lies in."""
    inner = path.relative_to(root) if path.is_relative_to(root) else Path(*path.parts[-2:])
    folders = (re.sub(r"\d{4}$", "", name.lower()) for name in inner.parts[:-1])
    return next((SPLIT_NAMES[name] for name in folders if name in SPLIT_NAMES), UNSPLIT)


@dataclass(frozen=True, eq=False)
class Example:
    pixels: Pixels
    """uint8 `(height, width, bands)`."""
    labels: Labels
    """Class indices `(height, width)`; 255 where ignored, and where the image has no data.

    In classification, one index with no axes.
    """
    valid: NDArray[np.bool_]
    ground_resolution: float | None
    task: Task = "segmentation"

    @property
    def source(self) -> MemorySource:
        return MemorySource(self.pixels, self.valid)

    def random_label(
        self, random: np.random.Generator, label: int | None = None
    ) -> tuple[int, int]:
        """The row and column of a pixel with that label, or with any, if there is one."""
        labelled = self.labels != IGNORE if label is None else self.labels == label
        if not labelled.any():
            return 0, 0
        row = random.choice(len(labelled), p=labelled.sum(1) / labelled.sum())
        return int(row), int(random.choice(np.flatnonzero(labelled[row])))

    def crop_around(self, centre: tuple[int, int], side: int) -> "Example":
        """A square, moved inside the image and cut down to it."""
        ends = zip(centre, self.valid.shape, strict=True)
        top, left = (max(0, min(at - side // 2, length - side)) for at, length in ends)
        cut = slice(top, top + side), slice(left, left + side)
        return Example(self.pixels[cut], self.labels[cut], self.valid[cut], self.ground_resolution)


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    """Unique in its dataset, and the same wherever the dataset lies."""
    image: Path
    read_labels: Callable[[], Labels]
    label_file: Path
    read_held_out: Callable[[], NDArray[np.bool_]] | None = None
    """Where the classes of `data.held_out` are."""
    window: Window | None = None
    """Its part of a mosaic."""
    input_spec: InputSpec = RGB_INPUT
    group: str | None = None
    """Samples that share one stay in one split."""
    task: Task = "segmentation"

    def load(self) -> Example:
        with open_image(self.image, input_spec=self.input_spec) as source:
            window = self.window or source.whole
            require_size(self.image, *window.shape)
            pixels, valid = source.read(window)
        if pixels.dtype != np.uint8:
            raise UserError(
                f"{self.image} holds {pixels.dtype}, where the model learns from 8-bit RGB. "
                "Export all labelled images in one way."
            )
        labels = self.read_labels()
        if self.task == "segmentation" and labels.shape != valid.shape:
            raise UserError(
                f"{self.image} is {source.width}×{source.height}, but its labels in "
                f"{self.label_file} are {labels.shape[1]}×{labels.shape[0]}. "
                "Export the labels at the image's size."
            )
        if self.task == "segmentation":
            labels = np.where(valid, labels, np.uint8(IGNORE))
        elif not valid.any():
            raise UserError(f"{self.image} is all transparent or nodata. Move it away.")
        pixels = pixels * valid[..., None]
        return Example(pixels, labels, valid, source.ground_resolution, self.task)


@dataclass(frozen=True)
class Dataset:
    classes: Sequence[Class]
    splits: Mapping[str, Sequence[Sample]]
    """The splits that the files have, or everything under `UNSPLIT`."""
    held_out: Sequence[Sample] = ()
    """In classification, the photos of the classes in `data.held_out`."""
    problems: Sequence[str] = ()
    """With files that could not be listed. There is no training until they are mended."""
    notes: Sequence[str] = ()
    """What was left out or assumed."""
    block: int | None = None
    """The side of the blocks that a mosaic was cut into."""

    @classmethod
    def of(
        cls,
        classes: Sequence[Class],
        placed: Iterable[tuple[str, Sample]],
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> "Dataset":
        """From each sample with its split."""
        splits: dict[str, list[Sample]] = {}
        for split, sample in placed:
            splits.setdefault(split, []).append(sample)
        if UNSPLIT in splits and len(splits) > 1:
            outside = abbreviate((sample.image for sample in splits[UNSPLIT]), 3)
            fix = "Move it, with its labels, to train, val or test."
            problems = [*problems, f"{outside} is in no split, while others are. {fix}"]
        return cls(classes, splits, problems=problems, notes=notes)

    def read_as(self, input_spec: InputSpec) -> "Dataset":
        splits = {name: read_as(samples, input_spec) for name, samples in self.splits.items()}
        return replace(self, splits=splits, held_out=read_as(self.held_out, input_spec))


def read_as(samples: Iterable[Sample], input_spec: InputSpec) -> list[Sample]:
    return [replace(sample, input_spec=input_spec) for sample in samples]


def require_size(path: Path, height: int, width: int) -> None:
    if height * width > MAX_MEGAPIXELS * 1e6:
        raise UserError(
            f"{path} has an image of over {MAX_MEGAPIXELS} megapixels. Cut it up or, for a "
            "mosaic, use data.format: geo."
        )


def named_path(root: Path, name: str, key: str) -> Path:
    """What `data.images` or the like names: from the root, or else from the current folder."""
    typed = Path(name.replace("\\", "/")).expanduser()
    if not (found := next((path for path in (root / typed, typed) if path.exists()), None)):
        raise UserError(f"data.{key}: there is no {root / typed}. Give its path from data.root.")
    return found


def subfolders(folder: Path) -> dict[str, Path]:
    """By their names in lower case."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return {child.name.lower(): child for child in children if child.is_dir()}


def layout_error(root: Path, expected: str, problem: str) -> UserError:
    def entries(folder: Path) -> list[Path]:
        return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]

    found = [
        f"  {path.name}/  {abbreviate((inner.name for inner in entries(path)), 4)}"
        if path.is_dir()
        else f"  {path.name}"
        for path in entries(root)[:6]
    ]
    lines = [f"{root}: {problem}. Expected:", expected, "Found:", *(found or ["  nothing"])]
    return UserError("\n".join([*lines, "Arrange the files so, or mend data.root or data.format."]))
