"""What every label format is read into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config import IGNORE
from agriuq.errors import UserError, some
from agriuq.rasters.photos import MOST_MEGAPIXELS
from agriuq.rasters.reading import open_image
from agriuq.rasters.source import ArraySource, Pixels

Labels = NDArray[np.uint8]
SPLITS = ("train", "val", "test")
UNSPLIT = "all"
SPLIT_NAMES = {split: split for split in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


@dataclass(frozen=True, eq=False)
class Example:
    pixels: Pixels
    """uint8 `(height, width, 3)`."""
    labels: Labels
    """Class indices `(height, width)`; 255 where ignored, and where the image has no data.

    In classification, one index with no axes.
    """
    valid: NDArray[np.bool_]
    ground_resolution: float | None

    @property
    def source(self) -> ArraySource:
        return ArraySource(np.dstack([self.pixels, self.valid]))

    def random_label(self, random: np.random.Generator) -> tuple[int, int]:
        """The row and column of a labelled pixel, if there is one."""
        labelled = self.labels != IGNORE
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


@dataclass(frozen=True)
class Sample:
    name: str
    """Unique in its dataset, and the same wherever the dataset lies."""
    image: Path
    read_labels: Callable[[], Labels]
    label_file: Path
    read_held_out: Callable[[], NDArray[np.bool_]] | None = None
    """Where the classes of `data.held_out` are."""

    def load(self) -> Example:
        with open_image(self.image) as source:
            if source.height * source.width > MOST_MEGAPIXELS * 1e6:
                raise UserError(f"{self.image} has over {MOST_MEGAPIXELS} megapixels. Cut it up.")
            pixels, valid = source.read(source.whole)
        if pixels.dtype != np.uint8:
            raise UserError(f"{self.image} holds {pixels.dtype}. Convert labelled images to 8-bit.")
        labels = self.read_labels()
        if labels.ndim and labels.shape != valid.shape:
            raise UserError(
                f"{self.image} is {source.width}×{source.height}, but its labels in "
                f"{self.label_file} are {labels.shape[1]}×{labels.shape[0]}. "
                "Export the labels at the image's size."
            )
        if labels.ndim:
            labels = np.where(valid, labels, np.uint8(IGNORE))
        elif not valid.any():
            raise UserError(f"{self.image} is all transparent or nodata. Move it away.")
        return Example(pixels * valid[..., None], labels, valid, source.ground_resolution)


@dataclass(frozen=True)
class Dataset:
    classes: Sequence[Class]
    splits: Mapping[str, Sequence[Sample]]
    """The splits that the files have, or everything under `UNSPLIT`."""
    held_out: Sequence[Sample] = ()
    """In classification, the photos of the classes in `data.held_out`."""


def subfolders(folder: Path) -> dict[str, Path]:
    """By their names in lower case."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return {child.name.lower(): child for child in children if child.is_dir()}


def layout_error(root: Path, expected: str, problem: str) -> UserError:
    def entries(folder: Path) -> list[Path]:
        return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]

    found = [
        f"  {path.name}/  {some((inner.name for inner in entries(path)), 4)}"
        if path.is_dir()
        else f"  {path.name}"
        for path in entries(root)[:6]
    ]
    lines = [f"{root}: {problem}. Expected:", expected, "Found:", *(found or ["  nothing"])]
    return UserError("\n".join([*lines, "Arrange the files so, or mend data.root or data.format."]))
