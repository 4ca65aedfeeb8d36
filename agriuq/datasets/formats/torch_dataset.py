"""A user's own format: a torch `Dataset` of `(image, mask)` for each split.

Its items are copied to files in the cache folder, and named by their content. Everything after that
reads them as it reads any labelled image, in any thread or process. Each reading leaves a list of
its files, and those that no list has named for a week are deleted.
"""

import io
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image

from agriuq.classes import Class, default_colour
from agriuq.config.schema import IGNORE, MAX_BANDS, DataConfig
from agriuq.datasets.base import SPLITS, Dataset, Labels, Sample
from agriuq.datasets.formats.class_names import listed_classes
from agriuq.digests import bytes_digest, digest
from agriuq.environment import cache_folder
from agriuq.errors import UserError, abbreviate, first_line
from agriuq.files import publishing
from agriuq.geo.photos import open_picture
from agriuq.geo.source import Pixels
from agriuq.progress import track

Build = Callable[[Path, str], Any]
_NO_SUCH_SPLIT = FileNotFoundError, KeyError, ValueError, AssertionError, NotImplementedError
"""What a function may raise for `val` or `test` to say that its data has no such split."""
_IGNORED = IGNORE, -1, -100
_REPEATED_READS = 12
_KEPT_SECONDS = 7 * 24 * 3600
"""How long the copies of data that has changed stay, for a process that may still read them."""
_OVERSHOOT = 0.05
"""How far resampling may take floats beyond 0 to 1."""


class _Unreadable(Exception):
    """A problem with one item. Its text completes "Item 3 of train …"."""


@dataclass(frozen=True)
class _Copy:
    """The files that hold an item, and the highest class index in its mask."""

    image: Path
    mask: Path
    highest: int


def read(build: Build, root: Path, config: DataConfig) -> Dataset:
    """List the datasets that `build(root, split)` gives, with the classes of `data.classes`.

    Without that key, they are the `classes` of the training dataset, or else numbered.
    """
    sources, notes = _build_splits(build, root, config.format)
    classes = listed_classes(config) or _own_classes(sources["train"])
    codes = list(config.classes.values()) if config.classes else range(len(classes) or IGNORE)
    if not all(isinstance(code, int) for code in [*codes, *config.ignore]):
        raise UserError(f"The format {config.format} has no colours. Give data.classes numbers.")
    lookup: dict[Any, int] = dict.fromkeys([*_IGNORED, *config.ignore], IGNORE)
    lookup |= {code: index for index, code in enumerate(codes) if code not in config.ignore}
    folder = cache_folder() / "datasets" / f"{config.format}_{digest(root=root.resolve())[:8]}"
    copier = _Copier(config.format, folder, lookup)
    copied = {split: copier.copy(source, split) for split, source in sources.items()}
    with suppress(OSError):  # A cache that is read-only still serves.
        _prune(folder, in_use=[copy for copies in copied.values() for copy in copies])
    splits: dict[str, list[_Copy]] = {}
    for split, copies in copied.items():
        same = [other for other, own in splits.items() if _contents(own) == _contents(copies)]
        if same:
            notes.append(f"{config.format} gives the images of {same[0]} as {split}: left out.")
        else:
            splits[split] = copies
    if not classes:
        classes = _numbered_classes(max(c.highest for own in splits.values() for c in own), config)
    placed = [
        (split, Sample(f"{split}_{i:06}", c.image, partial(_read_labels, c.mask), c.mask))
        for split, copies in splits.items()
        for i, c in enumerate(copies)
    ]
    bands = [1, 2, 3, 4] if copier.bands == 4 else None  # A file's fourth may be alpha, not these.
    return replace(Dataset.of(classes, placed, notes=notes), bands=bands)


def _build_splits(build: Build, root: Path, name: str) -> tuple[dict[str, Any], list[str]]:
    """Return the dataset of each split that has items, and a note on each that was refused."""
    sources, notes = {}, []
    for split in SPLITS:
        try:
            source = build(root, split)
            count = 0 if source is None else len(source)
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            if split == "train" or not isinstance(error, _NO_SUCH_SPLIT):
                raise UserError(
                    f"data.format: {name} could not list the {split} split of {root} ({cause}). "
                    "build(root, split) must return a Dataset with a length, or None."
                ) from error
            notes.append(f"{name} is taken to have no {split} split ({cause}).")
        else:
            if count:
                sources[split] = source
    if "train" not in sources:
        raise UserError(f"data.format: {name} finds no training image in {root}. Check data.root.")
    return sources, notes


def _own_classes(source: Any) -> list[Class]:
    """Return the classes that a dataset lists by name as `classes`, as torchvision's do."""
    names = getattr(source, "classes", None)
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        return []
    if not 2 <= len(set(names)) == len(names) <= IGNORE:
        raise UserError(f"The dataset's classes are {abbreviate(names)}. List all in data.classes.")
    return [Class(name, default_colour(index)) for index, name in enumerate(names)]


def _numbered_classes(highest: int, config: DataConfig) -> list[Class]:
    """Return a background and numbered classes, up to the highest index that a mask holds."""
    if highest < 1:
        raise UserError(
            f"The masks of {config.format} hold only 0, and {IGNORE}, which is ignored. If that is "
            f"a class, set data.classes to {{background: 0, plant: {IGNORE}}}."
        )
    names = ["background", *(f"class_{index}" for index in range(1, highest + 1))]
    return [Class(name, default_colour(index)) for index, name in enumerate(names)]


def _prune(folder: Path, in_use: Iterable[_Copy]) -> None:
    """List the copies that are in use, and delete the old files that no recent list names.

    The copies' own times stay as they are, since saved scores are recognised by them.
    """
    names = "\n".join(path.name for copy in in_use for path in (copy.image, copy.mask)).encode()
    _publish(folder / f"in_use_{bytes_digest(names)[:16]}.txt", names)
    files = [path for path in folder.iterdir() if path.is_file()]
    old = {path for path in files if path.stat().st_mtime < time.time() - _KEPT_SECONDS}
    lists = {*folder.glob("in_use_*.txt")} - old
    named = {folder / name for path in lists for name in path.read_text("utf-8").split()}
    for path in old - named:
        path.unlink(missing_ok=True)


def _publish(path: Path, content: bytes) -> None:
    """Write a file whole, through a staging folder of its own, since DDP's processes all write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with publishing(path.parent, path.with_name(f".{uuid.uuid4().hex}")) as staging:
        (staging / path.name).write_bytes(content)


def _contents(copies: list[_Copy]) -> list[str]:
    return sorted(copy.image.stem.rpartition("_")[2] for copy in copies)


class _Copier:
    """What reads items, checks them and writes their files. The first item fixes their type."""

    def __init__(self, name: str, folder: Path, lookup: Mapping[int, int]) -> None:
        self.name, self.folder, self.lookup = name, folder, lookup
        self.bands = 0
        self._floats_are_bytes = True

    def copy(self, source: Any, split: str) -> list[_Copy]:
        """Copy each item of a dataset, unless its files are there."""
        count = len(source)
        indices = range(count)
        copies = [self._copy(source, split, i) for i in track(f"Reading {split}", indices)]
        for index in (read % count for read in range(_REPEATED_READS)):
            if self._copy(source, split, index) != copies[index]:
                raise UserError(
                    f"data.format: item {index} of {self.name}'s {split} split differs each time. "
                    "Remove its random transforms, since training crops and augments by itself."
                )
        return copies

    def _copy(self, source: Any, split: str, index: int) -> _Copy:
        try:
            image, mask = _read_item(source, index)
            labels = _as_labels(mask, self.lookup)
            pixels = self._as_stored(_as_pixels(image, labels.shape))
        except _Unreadable as error:
            raise UserError(
                f"data.format: item {index} of {self.name}'s {split} split {error}"
            ) from error
        stem = f"{split}_{index:06}"
        highest = int(labels.max(initial=0, where=labels != IGNORE))
        return _Copy(self._write(stem, pixels), self._write(f"{stem}_mask", labels), highest)

    def _as_stored(self, pixels: Pixels) -> Pixels:
        """Return floats as bytes if they are RGB, or if the first item's were made from bytes."""
        is_float = pixels.dtype.kind == "f"
        if not self.bands:
            self.bands = pixels.shape[2]
            is_whole = is_float and np.allclose(255 * pixels, np.rint(255 * pixels), atol=1e-3)
            self._floats_are_bytes = self.bands == 3 or (is_whole and bool(pixels.any()))
        if pixels.shape[2] != self.bands:
            raise _Unreadable(f"has {pixels.shape[2]} bands, where the first has {self.bands}.")
        if is_float and self._floats_are_bytes:
            return np.asarray(np.rint(255 * pixels.clip(0, 1)), np.uint8)
        return pixels

    def _write(self, stem: str, values: Pixels) -> Path:
        """Return the file of an array, and write it if it is not there."""
        values = np.ascontiguousarray(values)
        content = bytes_digest(f"{values.shape} {values.dtype}".encode(), values.data)
        is_picture = values.dtype == np.uint8 and values.shape[2:] in ((), (3,))
        path = self.folder / f"{stem}_{content[:16]}.{'png' if is_picture else 'tif'}"
        if not path.exists():
            _publish(path, _png(values) if is_picture else _tiff(values))
        return path


def _read_item(source: Any, index: int) -> tuple[Any, Any]:
    """Return an item's image and mask, from a pair or from a dictionary."""
    try:
        item = source[index]
    except Exception as error:
        raise _Unreadable(f"failed ({type(error).__name__}: {first_line(error)}).") from error
    if isinstance(item, Mapping) and {"image", "mask"} <= item.keys():
        return item["image"], item["mask"]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise _Unreadable(f"is a {type(item).__name__}. Return the pair (image, mask).")
    return item[0], item[1]


def _as_array(value: Any, what: str) -> NDArray[Any]:
    """Return a tensor, an array or a Pillow image as an array of numbers."""
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "buif" or not array.size:
        raise _Unreadable(
            f"has a {type(value).__name__} as its {what}. Return a tensor, an array or a PIL image."
        )
    return array


def _as_labels(mask: Any, lookup: Mapping[int, int]) -> Labels:
    """Return a mask's class indices `(height, width)`."""
    values = _as_array(mask, "mask")
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2:
        fix = "Return one class number for each pixel, and no colours or one-hot planes."
        if values.size == 1:
            fix = "To classify photos, use data.format: class_folders."
        raise _Unreadable(f"has a mask of the shape {values.shape}. {fix}")
    codes = np.unique(values)
    if (codes != np.rint(codes.astype(float))).any():
        raise _Unreadable(
            "has fractions in its mask. Do not pass a mask through ToTensor, which divides it by "
            "255, and resize it by the nearest neighbour."
        )
    if unknown := [code for code in codes.tolist() if code not in lookup]:
        raise _Unreadable(
            f"has {abbreviate(unknown)} in its mask, which no class has. "
            "Add it to data.classes or data.ignore."
        )
    indices = np.array([lookup[code] for code in codes.tolist()], np.uint8)
    return indices[np.searchsorted(codes, values)]


def _as_pixels(image: Any, size: tuple[int, ...]) -> Pixels:
    """Return an image as `(height, width, bands)`, whose layout its mask's `size` tells."""
    if isinstance(image, Image.Image) and image.mode in ("P", "RGBA", "CMYK", "YCbCr", "HSV"):
        image = image.convert("RGB")
    pixels = _as_array(image, "image")
    shape = pixels.shape
    pixels = pixels[..., None] if shape == size else pixels
    is_last = pixels.ndim == 3 and pixels.shape[:2] == size
    if shape[1:] == size and (hasattr(image, "detach") or not is_last):
        pixels = pixels.transpose(1, 2, 0)
    elif not is_last:
        raise _Unreadable(f"has an image {shape} and a mask {size}. Give both the same size.")
    if pixels.shape[2] > MAX_BANDS:
        raise _Unreadable(f"has {pixels.shape[2]} bands, where {MAX_BANDS} is the most.")
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind != "f" or not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        raise _Unreadable(
            f"has an image of {pixels.dtype} from {low:.3g} to {high:.3g}. Return uint8, uint16 or "
            "floats in 0–1, and leave any normalisation to the network."
        )
    return pixels.astype(np.float32)


def _png(values: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(values).save(file, "png", compress_level=1)
    return file.getvalue()


def _tiff(pixels: Pixels) -> bytes:
    """Encode `(height, width, bands)` as a TIFF in which no band counts as alpha."""
    height, width, count = pixels.shape
    layout = {"height": height, "width": width, "count": count, "dtype": pixels.dtype}
    with rasterio.MemoryFile() as file, warnings.catch_warnings(action="ignore"):
        with file.open(driver="GTiff", photometric="minisblack", **layout) as raster:
            raster.write(pixels.transpose(2, 0, 1))
        return bytes(file.read())


def _read_labels(path: Path) -> Labels:
    with open_picture(path) as picture:
        return np.array(picture)
