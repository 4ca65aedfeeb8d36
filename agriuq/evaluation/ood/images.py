"""A folder of images that are unlike a run's: plain photos, or `images/` beside `masks/`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Labels, Sample
from agriuq.datasets.formats.masks import read_mask
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.errors import UserError
from agriuq.geo.images import IMAGE_SUFFIXES, list_images
from agriuq.geo.input_spec import RGB_INPUT, InputSpec


@dataclass(frozen=True)
class OodImages:
    images: list[Path]
    masked: list[Sample]
    """With the label 1 on plants. Empty without masks."""


def read_ood_images(root: Path, config: DataConfig, input_spec: InputSpec = RGB_INPUT) -> OodImages:
    if not root.is_dir():
        raise UserError(f"--foreign: there is no folder {root}. Check the path.")
    pairs = find_pairs(root)
    if pairs.problems:
        raise UserError("\n".join(pairs.problems))
    if pairs.found:
        masked = [
            Sample(
                pair.image.relative_to(root).as_posix(),
                pair.image,
                partial(_plants, pair.mask, pair.image, config),
                pair.mask,
                input_spec=input_spec,
            )
            for pair in pairs.found
        ]
        return OodImages([pair.image for pair in pairs.found], masked)
    if not (photos := list_images(root)):
        raise UserError(
            f"--foreign: {root} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files."
        )
    return OodImages(photos, [])


def _plants(path: Path, image: Path, config: DataConfig) -> Labels:
    """Whatever is neither 0 nor black."""
    mask = read_mask(path, image, config)
    if path.suffix.lower() in (".jpg", ".jpeg") or len(mask.values) > IGNORE:
        raise UserError(f"{path} is blurred by JPEG or smoothing. Export masks as PNG, unsmoothed.")
    blacks = [colour == (0, 0, 0) for colour in mask.colours]
    ground = blacks if any(blacks) else [value == 0 for value in mask.values]
    return np.logical_not(ground).astype(np.uint8).take(mask.entries)
