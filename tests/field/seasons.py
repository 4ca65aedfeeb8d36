"""A synthetic trial whose ground and plants stay in place while it grows and is flown again."""

from dataclasses import dataclass

import cv2
import numpy as np
from rasterio import Affine

from tests import tiny

EAST, NORTH, GSD = 500_000, 5_600_000, 0.01
ROW, PLANT = 50, 25
"""The pixels between two rows, and between two plants in a row."""
MARGIN = 150
"""The pixels of ground around what a flight shows when it is not shifted."""


@dataclass(frozen=True)
class Trial:
    """Rows that run from north to south. With `regular`, all plants and rows are the same."""

    shape: tuple[int, int] = (400, 500)
    regular: bool = False
    seed: int = 0

    def ground(self, radius, soil=0, shadow=(0, 0)):
        """Return the picture of all ground. `soil` is the seed of its texture, or None for flat."""
        size = np.add(self.shape, 2 * MARGIN)
        random = np.random.default_rng(self.seed)
        plants = np.zeros(size, np.uint8)
        for y in range(PLANT // 2, size[0], PLANT):
            for x in range(ROW // 2, size[1], ROW):
                dx, dy, vigour, chance = *random.normal(0, (1, 3, 0.2)), random.random()
                if self.regular:
                    dx, dy, vigour, chance = 0, 0, 0, 1
                if radius and chance > 0.12:
                    centre = round(16 * (x + dx)), round(16 * (y + dy))
                    cv2.circle(plants, centre, round(16 * radius * np.exp(vigour)), 255, -1, 16, 4)
        share = plants[..., None] / 255
        image = share * (60, 140, 55) + (1 - share) * (135, 108, 80)
        if soil is not None:
            image *= 1 + (1 - share) * texture(size, 1000 + soil)
            image *= 1 + share * texture(size, 2000 + round(100 * radius))
        shaded = np.roll(share, shadow, (1, 0)) * (1 - share)
        return image * (1 - 0.55 * shaded * any(shadow))

    def fly(self, path, radius, shift=(0, 0), degrees=0, scale=1, light=(1, 1, 1), **ground):
        """Write a flight whose picture lies `shift` metres to the east and north at its centre."""
        height, width = self.shape
        centre = Affine.translation(width / 2 - 0.5, height / 2 - 0.5)
        moved = Affine.translation(shift[0] / GSD, -shift[1] / GSD)
        turned = centre @ Affine.rotation(degrees) @ Affine.scale(scale) @ ~centre
        matrix = turned @ moved @ Affine.translation(-MARGIN, -MARGIN)
        picture = np.float32(self.ground(radius, **ground))
        image = cv2.warpAffine(picture, np.reshape(matrix[:6], (2, 3)), (width, height))
        random = np.random.default_rng(list(path.name.encode()))
        image = image * light + random.normal(0, 2, image.shape)
        transform = Affine(GSD, 0, EAST, 0, -GSD, NORTH)
        pixels = image.clip(1, 254).astype(np.uint8)
        return tiny.write_raster(path, pixels, crs="EPSG:32632", transform=transform)


def texture(size, seed):
    noise = np.random.default_rng(seed).normal(0, 0.4, size)
    return cv2.GaussianBlur(noise, (0, 0), 1.2)[..., None]
