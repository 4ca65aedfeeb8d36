"""`images/` beside `masks/` or `labels/`, with or without a folder for each split."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from agriuq.classes import Class, default_colour
from agriuq.config import DataConfig
from agriuq.datasets.base import (
    SPLIT_NAMES,
    SPLITS,
    UNSPLIT,
    Dataset,
    Sample,
    layout_error,
    subfolders,
)
from agriuq.datasets.masks import read_labels, read_mask
from agriuq.errors import UserError, some
from agriuq.rasters.reading import list_images

LAYOUT = """\
  images/[train|val|test/]NAME.jpg
  masks/[train|val|test/]NAME.png     (or labels/)"""
Files = dict[tuple[str, ...], Path]


def read(root: Path, config: DataConfig) -> Dataset:
    folders = subfolders(root)
    images, masks = pair_files(root)
    if config.classes is None:
        first = next(iter(images))
        mask = read_mask(masks[first], images[first], config)
        raise UserError(
            "data.classes is missing. Give each class a line `name: mask value or colour`, the "
            f"background first. {masks[first]} holds {some(mask.codes(by_colour=False), 8)}."
        )
    splits = defaultdict(list)
    for name, image in images.items():
        labels = partial(read_labels, masks[name], image, config)
        sample = Sample(image.relative_to(folders["images"]).as_posix(), image, labels, masks[name])
        splits[name[0] if name[0] in SPLITS and name[1:] else UNSPLIT].append(sample)
    if UNSPLIT in splits and len(splits) > 1:
        outside = splits[UNSPLIT][0].image.relative_to(root)
        raise layout_error(root, LAYOUT, f"{outside} is in no split, while others are")
    classes = [
        Class(name, code if isinstance(code, tuple) else default_colour(index))
        for index, (name, code) in enumerate(config.classes.items())
    ]
    return Dataset(classes, dict(splits))


def masks_folder(root: Path) -> Path | None:
    folders = subfolders(root)
    return folders.get("masks") or folders.get("labels")


def pair_files(root: Path) -> tuple[Files, Files]:
    """The images and their masks, under the same keys."""
    here, there = subfolders(root).get("images"), masks_folder(root)
    images, masks = _by_name(here), _by_name(there)
    if not images or not masks:
        raise layout_error(root, LAYOUT, f"there are no {'masks' if images else 'images'}")
    if alone := [path for name, path in images.items() if name not in masks]:
        raise UserError(
            f"No mask for {some(alone, 3)}. Put one of the same name in {there}, "
            "or move the image away."
        )
    if alone := [path for name, path in masks.items() if name not in images]:
        raise UserError(
            f"No image for {some(alone, 3)}. Put one of the same name in {here}, "
            "or move the mask away."
        )
    return images, masks


def _by_name(folder: Path | None) -> Files:
    """Files by what an image and its mask share: their path, less extension and letter case."""
    files: Files = {}
    for path in list_images(folder) if folder else []:
        first, *rest = path.relative_to(folder or "").with_suffix("").as_posix().lower().split("/")
        name = (SPLIT_NAMES.get(first, first) if rest else first, *rest)
        if files.setdefault(name, path) != path:
            raise UserError(f"{files[name]} and {path} have the same name. Rename or remove one.")
    return files
