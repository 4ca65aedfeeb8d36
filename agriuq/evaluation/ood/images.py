"""The images of an out-of-distribution (OOD) study: foreign photos, and scenes with OOD plants.

Those plants are pasted, or of a held-out class. A scene's labels are not classes: a pixel is
in-distribution, OOD, ignored or a decoy.

A detector could find a paste by its seam instead of by its plant. Four things prevent that: the cut
stays inside the plant and is feathered, its brightness is matched to the photo's, the seam is not
scored, and in-distribution plants are pasted in the same way, as decoys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Example, Labels, Sample
from agriuq.datasets.formats.masks import NO_VALUE, read_mask, require_same_ground
from agriuq.datasets.formats.pairing import find_pairs
from agriuq.datasets.messages import join_messages
from agriuq.errors import UserError
from agriuq.geo.images import IMAGE_SUFFIXES, list_images
from agriuq.geo.input_spec import RGB_INPUT, InputSpec
from agriuq.seeds import named_generator

IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, DECOY = 0, 1, 2
PIECES = 2
"""The number of OOD pieces, and of decoys, that are pasted into each photo."""
_FEATHER = 0.7
_LARGEST_RADIUS = 128
_MAX_DONOR_DRAWS = 20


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


@dataclass(frozen=True, eq=False)
class PlantPhoto:
    """A photo `(height, width, bands)` to cut plants from, with their mask `(height, width)`."""

    pixels: NDArray[np.uint8]
    mask: NDArray[np.bool_]


def paste(
    host: Example,
    foreign: Sequence[PlantPhoto],
    known: Sequence[PlantPhoto],
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], Labels]:
    """Paste one piece of each OOD (`foreign`) and each decoy (`known`) photo into `host`.

    The result is the new image `(height, width, bands)` and its labels `(height, width)`, which are
    `IN_DISTRIBUTION`, `OUT_OF_DISTRIBUTION`, `DECOY` or `IGNORE`.
    """
    image = host.pixels.astype(np.float32)
    labelled = host.labels != IGNORE
    kinds = np.where(labelled, IN_DISTRIBUTION, IGNORE).astype(np.uint8)
    brightness = float(image[host.valid].mean()) if host.valid.any() else 0
    radius = min(min(labelled.shape) / 5, _LARGEST_RADIUS)
    donors = [(DECOY, photo) for photo in known]
    donors += [(OUT_OF_DISTRIBUTION, photo) for photo in foreign]
    for kind, plants in donors:
        if not plants.mask.any():
            continue
        piece, alpha = _cut(plants, radius * random.uniform(0.6, 1), random)
        gain = np.clip(brightness / max(float(plants.pixels.mean()), 1), 0.5, 2)
        top, left = random.integers(np.subtract(labelled.shape, alpha.shape) + 1)
        region = slice(top, top + alpha.shape[0]), slice(left, left + alpha.shape[1])
        image[region] += alpha[..., None] * ((gain * piece).clip(0, 255) - image[region])
        kinds[region][alpha > 0.05] = IGNORE
        kinds[region][alpha > 0.8] = kind
    kinds[~host.valid] = IGNORE
    return np.rint(image).astype(np.uint8), kinds


def _cut(
    plants: PlantPhoto, radius: float, random: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Cut out the plants within a ragged outline around a random plant pixel.

    The result is the piece `(height, width, bands)` and its opacity `(height, width)`.
    """
    centre = np.unravel_index(random.choice(np.flatnonzero(plants.mask)), plants.mask.shape)
    rows, columns = (
        np.arange(max(0, at - int(radius)), min(side, at + int(radius) + 1))
        for at, side in zip(centre, plants.mask.shape, strict=True)
    )
    y, x = rows[:, None] - centre[0], columns[None] - centre[1]
    waves = sum(np.sin(n * np.arctan2(y, x) + random.uniform(0, 7)) for n in (2, 3, 5, 7))
    inside = plants.mask[np.ix_(rows, columns)] & (np.hypot(y, x) < radius * (0.8 + waves / 20))
    soft = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), _FEATHER)
    # Opaque only well inside the plant, so that none of the donor's soil comes along.
    return plants.pixels[np.ix_(rows, columns)], (inside * (2 * soft - 1)).clip(0, 1)


def pasted_scene(
    host: Sample, foreign: Sequence[Sample], known: Sequence[Sample], seed: int
) -> Example:
    """Return `host` with OOD plants from `foreign`, and decoys from `known`, pasted into it.

    The random choices depend on `seed` and on the host's name.
    """
    random = named_generator(seed, host.name)
    example = host.load()
    others = [sample for sample in known if sample is not host] or known
    ood_donors = _choose_donors(foreign, random)
    decoy_donors = _choose_donors(others, random)
    pixels, kinds = paste(example, ood_donors, decoy_donors, random)
    return replace(example, pixels=pixels, labels=kinds)


def held_out_scene(sample: Sample) -> Example:
    """Return a sample with the pixels of its held-out classes labelled as OOD."""
    assert sample.read_held_out
    example = sample.load()
    kinds = np.where(example.labels == IGNORE, IGNORE, IN_DISTRIBUTION).astype(np.uint8)
    kinds[sample.read_held_out() & example.valid] = OUT_OF_DISTRIBUTION
    return replace(example, labels=kinds)


def _choose_donors(samples: Sequence[Sample], random: np.random.Generator) -> list[PlantPhoto]:
    """Choose up to `PIECES` random photos to cut plants from, skipping those of bare soil."""
    donors: list[PlantPhoto] = []
    for index in np.resize(random.permutation(len(samples)), _MAX_DONOR_DRAWS).tolist():
        example = samples[index].load()
        # Class 0 is the background.
        mask = (example.labels > 0) & (example.labels != IGNORE)
        if mask.any():
            donors.append(PlantPhoto(example.pixels, mask))
        if len(donors) == PIECES:
            break
    return donors
