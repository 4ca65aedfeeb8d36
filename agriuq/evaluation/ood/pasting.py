"""Synthetic test images: foreign plants pasted into labelled photos.

A detector could find a paste by its seam instead of by its plant. Four things prevent that: the
cut stays inside the plant and is feathered, its light is matched to the photo's, the seam counts
for nothing, and known plants are pasted in the same way and count as known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Example, Labels

IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, DECOY = 0, 1, 2
PIECES = 2
"""Of each kind, in each photo."""
_FEATHER = 0.7
_LARGEST_RADIUS = 128


@dataclass(frozen=True, eq=False)
class PlantPhoto:
    """A photo to cut from."""

    pixels: NDArray[np.uint8]
    mask: NDArray[np.bool_]


def paste(
    host: Example,
    foreign: Sequence[PlantPhoto],
    known: Sequence[PlantPhoto],
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], Labels]:
    """The photo with a piece of each of the plants, and what each of its pixels is."""
    image, labelled = host.pixels.astype(np.float32), host.labels != IGNORE
    kinds = np.where(labelled, IN_DISTRIBUTION, IGNORE).astype(np.uint8)
    light = float(image[host.valid].mean()) if host.valid.any() else 0
    radius = min(min(labelled.shape) / 5, _LARGEST_RADIUS)
    for kind, plants in [
        *((DECOY, p) for p in known),
        *((OUT_OF_DISTRIBUTION, p) for p in foreign),
    ]:
        if not plants.mask.any():
            continue
        piece, alpha = _cut(plants, radius * random.uniform(0.6, 1), random)
        gain = np.clip(light / max(float(plants.pixels.mean()), 1), 0.5, 2)
        top, left = random.integers(np.subtract(labelled.shape, alpha.shape) + 1)
        place = slice(top, top + alpha.shape[0]), slice(left, left + alpha.shape[1])
        image[place] += alpha[..., None] * ((gain * piece).clip(0, 255) - image[place])
        kinds[place][alpha > 0.05] = IGNORE
        kinds[place][alpha > 0.8] = kind
    kinds[~host.valid] = IGNORE
    return np.rint(image).astype(np.uint8), kinds


def _cut(
    plants: PlantPhoto, radius: float, random: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """The plants within a ragged outline around one of their pixels, and how opaque each is."""
    centre = np.unravel_index(random.choice(np.flatnonzero(plants.mask)), plants.mask.shape)
    rows, columns = (
        np.arange(max(0, at - int(radius)), min(side, at + int(radius) + 1))
        for at, side in zip(centre, plants.mask.shape, strict=True)
    )
    y, x = rows[:, None] - centre[0], columns[None] - centre[1]
    waves = sum(np.sin(n * np.arctan2(y, x) + random.uniform(0, 7)) for n in (2, 3, 5, 7))
    inside = plants.mask[np.ix_(rows, columns)] & (np.hypot(y, x) < radius * (0.8 + waves / 20))
    soft = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), _FEATHER)
    # Opaque only well inside the plant, so that none of its own ground comes along.
    return plants.pixels[np.ix_(rows, columns)], (inside * (2 * soft - 1)).clip(0, 1)
