"""Splitting a class's mask into plants, by a watershed on its blurred distance transform.

It serves runs that have not learnt plants' centres. Each step looks only at a lattice cell's
surroundings, so any part of an orthomosaic with a margin around it gives the same plants as the
whole.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import skimage
from numpy.typing import ArrayLike, NDArray

from agriuq.counting.lattice import place_noise, sum_cells
from agriuq.datasets.instances import InstanceMask
from agriuq.uncertainty import Floats

_CELLS_PER_RADIUS = 4
_DEEPEST, _BLUR_REACH, _LONGEST = 3, 2, 8
"""How far the distance transform and a plant may reach, in radii, and the blur, in its σ."""
_RIPPLE = 0.01


@dataclass(frozen=True)
class Splitting:
    """The sizes by which one class is split into plants."""

    radius: float
    """The radius of a disc as large as a typical plant, in pixels."""
    blur: float = 0.35
    """The σ of the blur, in radii. More of it joins leaves, and less parts close plants."""
    least_area: float = 0.1
    """The area below which a piece is no plant, as a share of a typical plant's."""

    @property
    def step(self) -> int:
        """The side of a lattice cell, in pixels."""
        return max(int(self.radius / _CELLS_PER_RADIUS), 1)

    @property
    def typical_area(self) -> float:
        """A typical plant's area, in pixels."""
        return math.pi * self.radius**2

    @property
    def margin(self) -> int:
        """The number of lattice cells around a block that decide which plants it has."""
        return math.ceil((_DEEPEST + _BLUR_REACH * self.blur + _LONGEST) * self.radius / self.step)

    def on_lattice(self, values: NDArray[Any]) -> Floats:
        """Return the sum of `values` `(height, width)` over each lattice cell."""
        return sum_cells(values, self.step)

    def terrain(self, pixels: Floats, corner: tuple[int, int] = (0, 0)) -> Floats:
        """Return a surface with a peak for each plant, which is 0 far from all of them.

        `pixels` holds the class's pixels in each cell. `corner` is the first cell's row and column
        on the whole image's lattice.
        """
        radius, density = self.radius / self.step, pixels / self.step**2
        solid = np.pad(density > 0.5, 1)
        depth = scipy.ndimage.distance_transform_edt(solid)[1:-1, 1:-1].clip(
            None, _DEEPEST * radius
        )
        height = (density + depth) * (1 + _RIPPLE * place_noise(pixels.shape, corner))
        sigma = self.blur * radius
        return np.asarray(
            scipy.ndimage.gaussian_filter(height, sigma, mode="constant", truncate=_BLUR_REACH)
        )

    def count(self, mask: NDArray[np.bool_]) -> int:
        """Return the number of plants in a class's whole mask `(height, width)`."""
        pixels = self.on_lattice(mask)
        areas = np.bincount(find_basins(self.terrain(pixels)).ravel(), pixels.ravel())[1:]
        return int(np.count_nonzero(areas >= self.least_area * self.typical_area))


def find_basins(terrain: Floats) -> InstanceMask:
    """Number each cell by the peak that lies uphill of it, with 0 where the terrain is 0."""
    basins = skimage.segmentation.watershed(-terrain, connectivity=2, mask=terrain > 0)
    return np.asarray(basins, np.int32)


def typical_radius(areas: ArrayLike, weights: ArrayLike) -> float:
    """Return the radius of a disc with the weighted median of some plants' areas.

    Weighted by area, it is hardly moved by specks and by the slivers that an image's edge leaves.
    """
    median = np.quantile(
        np.asarray(areas, float), 0.5, weights=np.asarray(weights, float), method="inverted_cdf"
    )
    return math.sqrt(median / math.pi)
