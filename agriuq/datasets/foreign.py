"""A folder of images that are unlike a run's: plain photos, or `images/` beside `masks/`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config import IGNORE, DataConfig
from agriuq.datasets.base import Labels, Sample, subfolders
from agriuq.datasets.folder import masks_folder, pair_files
from agriuq.datasets.masks import read_mask
from agriuq.errors import UserError
from agriuq.rasters.reading import IMAGE_SUFFIXES, list_images


@dataclass(frozen=True)
class Foreign:
    images: list[Path]
    masked: list[Sample]
    """With the label 1 on plants. Empty without masks."""


def read_foreign(root: Path, config: DataConfig) -> Foreign:
    if not root.is_dir():
        raise UserError(f"--foreign: there is no folder {root}. Check the path.")
    inner, masks = subfolders(root).get("images"), masks_folder(root)
    if inner and masks and list_images(masks):
        images, paired = pair_files(root)
        masked = [
            Sample(
                path.relative_to(root).as_posix(), path, partial(_plants, mask, path, config), mask
            )
            for path, mask in ((path, paired[name]) for name, path in images.items())
        ]
        return Foreign(list(images.values()), masked)
    if not (photos := [path for path in list_images(root) if masks not in path.parents]):
        raise UserError(
            f"--foreign: {root} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files."
        )
    return Foreign(photos, [])


def _plants(path: Path, image: Path, config: DataConfig) -> Labels:
    """Whatever is neither 0 nor black."""
    mask = read_mask(path, image, config)
    if path.suffix.lower() in (".jpg", ".jpeg") or len(mask.values) > IGNORE:
        raise UserError(f"{path} is blurred by JPEG or smoothing. Export masks as PNG, unsmoothed.")
    blacks = [colour == (0, 0, 0) for colour in mask.colours]
    ground = blacks if any(blacks) else [value == 0 for value in mask.values]
    return np.logical_not(ground).astype(np.uint8).take(mask.entries)
