"""Reading a folder of out-of-distribution (OOD) images, with or without plant masks."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Labels, Sample
from agriuq.datasets.formats.masks import NO_VALUE, read_mask, require_same_ground
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError
from agriuq.geo.images import IMAGE_SUFFIXES, list_images
from agriuq.geo.input_spec import RGB_INPUT, InputSpec


@dataclass(frozen=True)
class OodImages:
    """The images in the folder that `--foreign` names."""

    images: list[Path]
    masked: list[Sample]
    """The same images as samples with the label 1 on plants. It is empty without masks."""


def read_ood_images(root: Path, config: DataConfig, input_spec: InputSpec = RGB_INPUT) -> OodImages:
    """List the OOD images in a folder of plain photos, or of `images/` beside `masks/`."""
    if not root.is_dir():
        raise UserError(f"--foreign: there is no folder {root}. Check the path.")
    pairs = find_pairs(root)
    if pairs.problems:
        raise UserError(join_messages(pairs.problems))
    if pairs.found:
        masked = [
            Sample(
                pair.image.relative_to(root).as_posix(),
                pair.image,
                partial(_read_plant_mask, pair.mask, pair.image, config),
                pair.mask,
                input_spec=input_spec,
            )
            for pair in pairs.found
        ]
        return OodImages([pair.image for pair in pairs.found], masked)
    photos = list_images(root)
    if not photos:
        raise UserError(
            f"--foreign: {root} holds no images. Give {', '.join(IMAGE_SUFFIXES)} files."
        )
    return OodImages(photos, [])


def _read_plant_mask(path: Path, image: Path, config: DataConfig) -> Labels:
    """Read a mask as labels `(height, width)` that are 1 on plants and 0 on the background.

    The background is black or, if the mask has no black, the value 0. Nodata is ignored, unless
    it is that background, or the white of a black and white mask.
    """
    require_same_ground(path, image)
    mask = read_mask(path, image, config)
    if path.suffix.lower() in (".jpg", ".jpeg") or len(mask.values) > IGNORE:
        raise UserError(f"{path} is blurred by JPEG or smoothing. Export masks as PNG, unsmoothed.")
    blacks = [colour == (0, 0, 0) for colour in mask.colours]
    is_background = blacks if any(blacks) else [value == 0 for value in mask.values]
    labels = np.logical_not(is_background).astype(np.uint8)
    if mask.nodata and set(mask.values) - {0, 255}:
        labels[[value == mask.nodata for value in mask.values]] = IGNORE
    labels[[value == NO_VALUE for value in mask.values]] = IGNORE
    return labels.take(mask.entries)
