"""Telling class folders from labels under names that agriuq does not know."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError

from agriuq.datasets.base import SPLIT_NAMES
from agriuq.datasets.formats.pairing import IMAGE_FOLDERS
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files, open_raster

_LABEL_SUFFIXES = (".json", ".txt", ".xml", ".npy", ".npz", ".mat")
_OR_CLASSES = "If each folder is a class, add --set data.format=class_folders."


class _Look(IntEnum):
    """How much a picture looks like a mask."""

    PHOTO = 0
    ONE_BAND = 1
    FEW_VALUES = 2


@dataclass(frozen=True)
class _Folder:
    """The pictures in all folders of one name."""

    name: str
    files: frozenset[Path]
    stems: frozenset[str]
    suffixes: frozenset[str]
    look: _Look


def require_no_masks(root: Path, images: Sequence[Path]) -> None:
    """Raise `UserError` if what would pass for class folders may be images with their labels."""
    folders = _folders_by_name(root, images)
    masks_of = defaultdict(list)
    for photos, masks in permutations(folders, 2):
        if _could_be_masks(photos, masks, are_alone=len(folders) == 2):
            masks_of[photos].append(masks.name)
    if masks_of:
        photos = min(masks_of, key=lambda f: (f.name.lower() not in IMAGE_FOLDERS, f.look))
        raise UserError(
            f"{root}: {abbreviate(masks_of[photos], 8)} could hold the masks of the images in "
            f"{photos.name}. Set data.images and data.labels to say which is which, as in --set "
            f"data.images={photos.name} --set data.labels={masks_of[photos][0]}. {_OR_CLASSES}"
        )
    twins = _twins(images)
    if len(twins) > len(images) / 3 and _look(list(twins)) > _look(list(twins.values())):
        mask, photo = next(iter(twins.items()))
        raise UserError(
            f"{mask} could be the mask of {photo.name}. If so, name each mask NAME_mask.png, or "
            f"move the masks to a folder masks/. {_OR_CLASSES}"
        )
    stems = {image.stem for image in images}
    image_folders = {image.parent for image in images}
    labels = [
        file
        for file in list_files(root, _LABEL_SUFFIXES)
        if file.stem in stems and file.parent not in image_folders
    ]
    if len(labels) > len(images) / 2:
        raise UserError(
            f"{abbreviate(labels, 2)} could be the images' labels, in a format or a folder that is "
            f"not known. Export them as COCO, or as PNG masks. {_OR_CLASSES}"
        )


def _folders_by_name(root: Path, images: Sequence[Path]) -> list[_Folder]:
    """Group the pictures by their top folder, and by their innermost one, apart from splits."""
    by_name: Mapping[str, list[Path]] = defaultdict(list)
    for image in images:
        parts = image.relative_to(root).parts[:-1]
        names = [name for name in parts if name.lower() not in SPLIT_NAMES]
        for name in dict.fromkeys([*names[:1], *names[-1:]]):
            by_name[name].append(image)
    return [
        _Folder(
            name=name,
            files=frozenset(files),
            stems=frozenset(file.stem.lower() for file in files),
            suffixes=frozenset(file.suffix.lower() for file in files),
            look=_look(files),
        )
        for name, files in by_name.items()
    ]


def _could_be_masks(photos: _Folder, masks: _Folder, are_alone: bool) -> bool:
    """Tell whether one folder could hold the masks of another, by their files' names and looks."""
    if not photos.files.isdisjoint(masks.files):
        return False
    if len(photos.stems & masks.stems) <= len(masks.stems) / 2:
        is_comparable = are_alone or len(photos.files) == len(masks.files)
        return is_comparable and masks.look == _Look.FEW_VALUES > photos.look
    if masks.look > photos.look or photos.name.lower() in IMAGE_FOLDERS:
        return True
    return are_alone and masks.look == photos.look and masks.suffixes != photos.suffixes


def _twins(images: Sequence[Path]) -> dict[Path, Path]:
    """Return the pictures whose names extend another's in their folder, each with that other."""
    ordered = sorted(images, key=lambda image: (image.parent, image.stem.replace("_", " ")))
    return {
        longer: shorter
        for shorter, longer in pairwise(ordered)
        if longer.parent == shorter.parent and longer.stem.startswith(shorter.stem)
    }


def _look(files: Sequence[Path]) -> _Look:
    """Return the look of the least mask-like among a few of the files."""
    looks = []
    for file in seeded_subset(files, 3):
        with suppress(UserError, RasterioError), open_raster(file) as raster:
            bands = raster.dataset.read(out_shape=(48, 48))
            pixels = bands.reshape(len(bands), -1).T
            counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
            if counts[-16:].sum() > 0.97 * len(pixels):
                looks.append(_Look.FEW_VALUES)
            else:
                looks.append(_Look.ONE_BAND if len(bands) == 1 else _Look.PHOTO)
    return min(looks, default=_Look.PHOTO)
