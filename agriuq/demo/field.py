"""Drawing a synthetic field: rows of a round-leaved crop, and grassy weeds, on soil."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

CLASSES = ("soil", "crop", "weed")
_ROW_SPACING, _PLANT_SPACING = 96, 58


@dataclass(frozen=True)
class _Species:
    """The class and the look of one kind of plant, with the size of its leaves in pixels."""

    label: int
    colour: tuple[int, int, int]
    leaves: int
    length: float
    width: float


_CROP = _Species(1, (72, 140, 66), leaves=7, length=21, width=11)
_WEED = _Species(2, (112, 150, 62), leaves=5, length=19, width=4)
_YELLOWED = _Species(1, (150, 160, 72), leaves=7, length=23, width=12)


def draw_field(
    height: int, width: int, seed: int, yellowed: int = 0, growth: float = 1
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Draw a field, and return its RGB image `(height, width, 3)` and labels `(height, width)`.

    `yellowed` adds a patch of that many yellowed crop plants. The demo's training photos have none,
    so they are out-of-distribution. `growth` is a factor on the size of the same plants.
    """
    image, labels, _ = draw_plants(height, width, seed, yellowed, growth)
    return image, labels


def draw_plants(
    height: int, width: int, seed: int, yellowed: int = 0, growth: float = 1
) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.int32]]:
    """Return what `draw_field` does, and each pixel's plant by a number, which is 0 for soil."""
    random = np.random.default_rng(seed)

    def noise(grain: int) -> NDArray[np.float32]:
        """Return smooth noise `(height, width, 1)` with blobs of about `grain` pixels."""
        coarse = random.standard_normal((height // grain + 2, width // grain + 2), np.float32)
        smooth = cv2.resize(coarse, None, fx=grain, fy=grain, interpolation=cv2.INTER_CUBIC)
        return np.asarray(smooth[:height, :width, None], np.float32)

    soil = np.array([128, 102, 76]) * (1 + 0.09 * noise(3) + 0.07 * noise(12))
    image = soil.clip(0, 255).astype(np.uint8)
    instances, plant_labels = np.zeros((height, width), np.int32), [0]

    def plant(species: _Species, x: float, y: float) -> None:
        """Draw one plant around `(x, y)` into both the image and the instances."""
        size = growth * random.uniform(0.7, 1.25)
        tint = random.normal(0, 9, 3)
        for leaf in range(species.leaves):
            angle = 2 * np.pi * (leaf + random.uniform(-0.4, 0.4)) / species.leaves
            length = size * species.length * random.uniform(0.75, 1.15)
            centre = x + length / 2 * np.cos(angle), y + length / 2 * np.sin(angle)
            shape = centre, (length, size * species.width), np.degrees(angle)
            colour = (species.colour + tint) * random.uniform(0.8, 1.2)
            cv2.ellipse(image, shape, colour.tolist(), -1, cv2.LINE_AA)
            cv2.ellipse(instances, shape, (len(plant_labels),), -1)
        plant_labels.append(species.label)

    weed_count = max(1, height * width // 5000)
    for x, y in random.uniform(0, (width, height), (weed_count, 2)):
        plant(_WEED, x, y)
    for y in range(random.integers(min(_ROW_SPACING, height)), height + 20, _ROW_SPACING):
        for x in range(random.integers(min(_PLANT_SPACING, width)), width + 20, _PLANT_SPACING):
            if random.random() < 0.92:
                plant(_CROP, x + random.normal(0, 5), y + random.normal(0, 4))
    for x, y in random.normal((0.7 * width, 0.35 * height), 55, (yellowed, 2)):
        plant(_YELLOWED, x, y)
    lit = cv2.GaussianBlur(image, (0, 0), 0.7) * (1 + 0.12 * noise(160)) + 5 * noise(1)
    return lit.clip(0, 255).astype(np.uint8), np.array(plant_labels, np.uint8)[instances], instances
