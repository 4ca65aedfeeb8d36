"""Guessing a dataset's label format from its files, and asking where that cannot be told."""

from collections import defaultdict
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError

from agriuq.config.schema import DataConfig
from agriuq.datasets.base import SPLIT_NAMES, layout_error, subfolders
from agriuq.datasets.formats import bup20, voc
from agriuq.datasets.formats.coco import is_coco
from agriuq.datasets.formats.label_files import read_json
from agriuq.datasets.formats.label_maps import find_label_map
from agriuq.datasets.formats.labelme import is_labelme
from agriuq.datasets.formats.pairing import IMAGE_FOLDERS, OTHER_MASK_FOLDERS, Pairs, find_pairs
from agriuq.datasets.formats.yolo import find_texts
from agriuq.datasets.loading import join_messages
from agriuq.datasets.splits import seeded_subset
from agriuq.errors import UserError, abbreviate
from agriuq.geo.images import list_files, list_images, open_raster
from agriuq.geo.vector_reading import VECTOR_SUFFIXES

_EXPECTED = """\
  images/ beside masks/, labels/, annotations/ or gt/    data.format: folder
  a folder of photos for each class                      class_folders
  an export of a labelling tool, with its images         coco, labelme, yolo or voc
  an orthomosaic with polygons from a GIS                geo"""
_PHOTO, _GREY, _FLAT = range(3)
"""How much a picture looks like a mask: not at all, by having one band, or by its few values."""


def guess_format(root: Path, config: DataConfig) -> str:
    """Return the `data.format` that the files in `root` have, or raise `UserError`.

    `config` holds what the user has set.
    """
    if any(root.rglob(f"{bup20.NAME}.json")):
        return "bup20"
    labels = subfolders(root).get("labels")
    if labels and any(labels.glob("*/maskPlants")):
        return "growliflower"
    if voc.masks_folder(root) and find_label_map(root):
        return "voc"
    has_vectors = bool(list_files(root, VECTOR_SUFFIXES))
    try:
        pairs = find_pairs(root, config.images, config.label_place or voc.masks_folder(root))
    except UserError:
        if not has_vectors:  # Otherwise `data.labels` may name a layer, which is no path.
            raise
        pairs = Pairs()
    if any(pair.image != pair.mask for pair in pairs.found):
        return "folder"
    images = list_images(root)
    json_errors = []
    for file in list_files(root, [".json"]):
        try:
            content = read_json(file)
        except UserError as error:
            json_errors.append(str(error))
            continue
        if is_coco(content):
            return "coco"
        if is_labelme(content):
            return "labelme"
    if find_texts(root, images):
        return "yolo"
    if has_vectors:
        return "geo"
    if voc.masks_folder(root):
        return "voc"  # Its reader says what is missing.
    if other_masks_folder(root, config):
        return "folder"
    if problems := pairs.problems or json_errors:
        raise UserError(join_messages(problems, 5))
    _require_class_folders(root, images)
    return "class_folders"


def other_masks_folder(root: Path, config: DataConfig) -> str | None:
    """Return the folder of masks that has a less usual name, such as `semantics`, if any."""
    names = {
        path.name
        for pattern in ("*/", "*/*/")
        for path in root.glob(pattern)
        if path.name.lower() in OTHER_MASK_FOLDERS
    }
    paired = [name for name in sorted(names) if find_pairs(root, config.images, name).found]
    require_one_mask_folder(root, paired)
    return paired[0] if paired else None


def require_one_mask_folder(root: Path, names: list[str]) -> None:
    """Ask for `data.labels` if more than one of these folders could hold the labels."""
    if len(names) > 1:
        choices = " or ".join(f"--set data.labels={name}" for name in names)
        raise UserError(
            f"{root}: {' and '.join(f'{name}/' for name in names)} each hold masks for the images. "
            f"Set data.labels to the folder with the classes: {choices}."
        )


def _require_class_folders(root: Path, images: list[Path]) -> None:
    """Raise `UserError` unless the folders can only be classes, and not images and their masks."""
    by_folder = defaultdict(list)
    for image in images:
        parts = [
            name for name in image.relative_to(root).parts[:-1] if name.lower() not in SPLIT_NAMES
        ]
        # A class or a kind of file is named by the top folder, or else by the innermost one.
        for name in {*parts[:1], *parts[-1:]}:
            by_folder[name].append(image)
    looks = {name: _look(files) for name, files in by_folder.items()}
    stems = {name: {file.stem.lower() for file in files} for name, files in by_folder.items()}
    suffixes = {name: {file.suffix.lower() for file in files} for name, files in by_folder.items()}
    candidates = defaultdict(list)
    for one, other in permutations(by_folder, 2):
        same_names = len(stems[one] & stems[other]) > len(stems[other]) / 2
        as_many = len(by_folder[one]) == len(by_folder[other])
        if not (same_names or as_many) or not set(by_folder[one]).isdisjoint(by_folder[other]):
            continue
        other_type = len(by_folder) == 2 and suffixes[one] != suffixes[other]
        if (
            (looks[other] > looks[one] and (same_names or looks[other] == _FLAT))
            or (same_names and one.lower() in IMAGE_FOLDERS)
            or (same_names and other_type and looks[other] == looks[one])
        ):
            candidates[one].append(other)
    if candidates:
        photos = min(candidates, key=lambda name: (name.lower() not in IMAGE_FOLDERS, looks[name]))
        masks = candidates[photos]
        raise UserError(
            f"{root}: {abbreviate(masks, 8)} could hold the masks of the images in {photos}, or "
            "each folder could be a class. Set data.images and data.labels to say which is which, "
            f"as in --set data.images={photos} --set data.labels={masks[0]}, or else "
            "--set data.format=class_folders."
        )
    folders = {image.parent for image in images}
    sites = [root, *(path for name, path in subfolders(root).items() if name in SPLIT_NAMES)]
    if len(folders) < 2 or root in folders or any("images" in subfolders(site) for site in sites):
        raise layout_error(root, _EXPECTED, "it holds no labels of a known kind")


def _look(files: list[Path]) -> int:
    """Return how much the least mask-like of a few of the files looks like a mask."""
    looks = []
    for file in seeded_subset(files, 3):
        with suppress(UserError, RasterioError), open_raster(file) as raster:
            pixels = raster.dataset.read(out_shape=(48, 48)).reshape(raster.dataset.count, -1).T
            counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
            is_flat = counts[-16:].sum() > 0.97 * len(pixels)
            looks.append(_FLAT if is_flat else _GREY if raster.dataset.count == 1 else _PHOTO)
    return min(looks, default=_PHOTO)
