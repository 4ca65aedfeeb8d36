"""What the live counter sees: features of greenness, brightness and shape on a lattice of cells.

A *cell* is an eighth of the plants' spacing, so the features suit plants of any size. Most of them
do not change when a plant is turned, so that a few clicks teach about plants that face any way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from agriuq.datasets.band_statistics import measure_bands
from agriuq.datasets.base import Sample
from agriuq.datasets.instances import Points
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.reading import WeakField
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.source import Valid, visible
from agriuq.geo.vegetation import excess_green, two_medians
from agriuq.geo.windows import Window
from agriuq.uncertainty import Floats

CELLS_PER_SPACING = 8
_TILE, _MARGIN = 96, 16
"""The side of a tile, and the context that is read around it, in cells."""
_PIXELS_PER_CELL = 4
"""The side of a cell once the image is resampled."""
_LARGEST_READ = 1536
_MOST_BANDS = 12
_SURVEYS, _SURVEY_SIDE = 8, 768
"""The number and the side in pixels of the squares in which the vegetation is measured."""
_SOIL_NOISE = 0.17
"""The share of the way from the soil's median index to the plants' that still counts as bare."""
_BLOB_SIGMAS = 2 ** np.arange(0.5, 6.1, 0.5)
_SPACING_PER_BLOB_SIGMA = 6
_BLURS, _RINGS = (0.5, 1, 1.5, 2.2, 3.5, 6), (1, 1.7, 2.7, 4)
"""The σ of the blurs, and the radii at which edges are asked to point at a cell, in cells."""
_MINOR = 0.3
"""The gain of brightness and colour, which vary with the soil and the light more than greenness."""


@dataclass(frozen=True)
class CellTile:
    """A rectangle of cells of one image, whose features are computed together."""

    image: str
    cell: float
    """The side of a cell in the image's pixels, which is a multiple of 1/16."""
    cells: Window

    @cached_property
    def centres(self) -> Points:
        """The x and y of each cell's centre in the image's pixels, in reading order."""
        rows, columns = np.mgrid[self.cells.slices]
        return np.asarray((np.column_stack([columns.ravel(), rows.ravel()]) + 0.5) * self.cell)


@dataclass(frozen=True, eq=False)
class CellFeatures:
    """The features of a tile's cells."""

    values: NDArray[np.float16]
    """`(cells, features)`, in reading order."""
    gains: Floats
    """How much each feature should count once it is standardised, `(features,)`."""
    vegetation: Floats
    """`(rows, columns)`, which is 0 on bare soil and about 1 on a leaf."""
    valid: Valid


def cells_of(window: Window, cell: float) -> Window:
    """Return the cells that cover a window of pixels."""
    top, left = (math.floor(edge / cell) for edge in (window.top, window.left))
    return Window(top, left, math.ceil(window.bottom / cell), math.ceil(window.right / cell))


def grown(window: Window, margin: int) -> Window:
    """Return a window with a margin on each side."""
    return Window(
        window.top - margin, window.left - margin, window.bottom + margin, window.right + margin
    )


def tiles_of(image: FieldImage, cell: float, cells: Window) -> list[CellTile]:
    """Return the tiles of an image that hold any of those cells."""
    whole = cells_of(image.whole, cell)
    if not whole.intersects(cells):
        return []
    parts = whole.split(_TILE, _TILE, touching=whole.intersection(cells))
    return [CellTile(image.name, cell, part) for part in parts]


class CellReader:
    """A reader of a field's cells, and of the size of its plants."""

    def __init__(self, field: WeakField) -> None:
        """Measure the field's bands and its vegetation."""
        self._field, self._images = field, {image.name: image for image in field.images}
        self._input_spec = measure_bands(field.sampled, field.config.bands, field.config.band_names)
        self.random_places = [self._middle(block) for block in field.sampled]
        """The image and the x and y of the middle of each of the field's random blocks."""
        indices = [
            self._read(image, image.square(*point, _SURVEY_SIDE))
            for image, point in self.random_places[:_SURVEYS]
        ]
        values = np.concatenate([maps[..., 0][valid][::7] for maps, valid in indices])
        soil, plant = two_medians(values)
        self._bare = soil + _SOIL_NOISE * (plant - soil)
        self._contrast = max(plant - self._bare, 0.01)
        self.vegetation_spacing = _blob_spacing([self._vegetation(*read) for read in indices])
        """The spacing in pixels of plants that are as large as the usual patch of vegetation."""

    def spacing_like(self, image: str, point: tuple[float, float]) -> float:
        """Return the spacing of plants as large as the patches that have one point's colour."""
        window = self._images[image].square(*point, _SURVEY_SIDE)
        maps, valid = self._read(self._images[image], window)
        colours = _blur(maps[..., 1:], 1.5).reshape(valid.size, -1)
        if valid.sum() < 2:
            return self.vegetation_spacing
        colours -= np.median(colours[valid.ravel()], axis=0)
        place = np.subtract(point[::-1], (window.top, window.left)).astype(int)
        own = colours[np.ravel_multi_index(place, valid.shape, mode="clip")]
        covariance = np.cov(colours[valid.ravel()].T) + 1e-6 * np.eye(len(own))
        direction = np.linalg.solve(covariance, own)
        likeness = (colours @ direction / max(own @ direction, 1e-6)).astype(np.float32)
        return _blob_spacing([_softened(likeness.reshape(valid.shape) - 2 * _SOIL_NOISE) * valid])

    def features(self, tile: CellTile) -> CellFeatures:
        """Compute the features of a tile. They do not depend on what else has been read."""
        image = self._images[tile.image]
        around = grown(tile.cells, _MARGIN).intersection(cells_of(image.whole, tile.cell))
        maps, valid = self._resampled(image, around, tile.cell)
        maps = fill_nodata(maps, valid)
        vegetation, bands = self._vegetation(maps, True), maps[..., 1:]
        brightness = bands.mean(2)
        shape = _shape_features(vegetation)
        # Against the vegetation around it, a pale plant has the shape of a vivid one.
        vigour = np.sqrt(_blur(_pool(vegetation**2), 5)) + 0.1
        leaves = _shape_features(brightness * vegetation.clip(0, 1))
        major = [*shape, *(feature / vigour for feature in shape), *leaves]
        tints = [_pool(band - brightness) for band in np.moveaxis(bands, 2, 0)]
        minor = [*_shape_features(brightness), *(_blur(t, s) for t in tints for s in (0.7, 2))]
        own = tile.cells.within(around)
        values = np.stack([np.asarray(feature)[own].ravel() for feature in (*major, *minor)], 1)
        return CellFeatures(
            values=values.astype(np.float16),
            gains=np.repeat(np.array([1, _MINOR], np.float32), [len(major), len(minor)]),
            vegetation=_pool(vegetation)[own],
            valid=_pool(valid.astype(np.float32))[own] > 0.5,
        )

    def _middle(self, block: Sample) -> tuple[FieldImage, tuple[float, float]]:
        assert block.window
        image, window = self._images[self._field.image_names[block.image]], block.window
        return image, ((window.left + window.right) / 2, (window.top + window.bottom) / 2)

    def _read(self, image: FieldImage, window: Window) -> tuple[Floats, Valid]:
        """Return the vegetation index and then the bands, as `(height, width, 1 + bands)`."""
        block, draft = image.block(window, self._field.config), self._field.draft
        example = replace(block, input_spec=self._input_spec).load()
        bands = example.pixels[..., :_MOST_BANDS] / np.float32(255)
        index = draft.greenness(block).values if draft else _blur(excess_green(visible(bands)), 1)
        return np.dstack([np.nan_to_num(index), bands]), example.valid

    def _resampled(self, image: FieldImage, cells: Window, cell: float) -> tuple[Floats, Valid]:
        """Return some cells as `_read` does, at the working scale. Large ones are read in parts."""
        step = _MARGIN * max(int(_LARGEST_READ / cell / _MARGIN), 1)
        rows = []
        for top in range(cells.top, cells.bottom, step):
            row = []
            for left in range(cells.left, cells.right, step):
                part = Window(top, left, top + step, left + step).intersection(cells)
                edges = part.top, part.left, part.bottom, part.right
                wanted = Window(*(math.ceil(edge * cell) for edge in edges))
                window = wanted.intersection(image.whole)
                maps, valid = self._read(image, window)
                beyond = np.subtract(wanted.shape, window.shape)
                padding = (0, beyond[0]), (0, beyond[1]), (0, 0)
                layers = np.pad(np.dstack([maps, valid]), padding, "edge")
                size = _PIXELS_PER_CELL * part.shape[1], _PIXELS_PER_CELL * part.shape[0]
                method = cv2.INTER_AREA if cell > _PIXELS_PER_CELL else cv2.INTER_LINEAR
                row.append(
                    np.dstack(
                        [cv2.resize(x, size, interpolation=method) for x in cv2.split(layers)]
                    )
                )
            rows.append(np.hstack(row))
        layers = np.vstack(rows)
        return layers[..., :-1], layers[..., -1] > 0.99

    def _vegetation(self, maps: Floats, valid: Valid | bool) -> Floats:
        return _softened((maps[..., 0] - self._bare) / self._contrast) * valid


def _softened(values: Floats) -> Floats:
    """Return about the square root of what is positive, so that pale leaves count too."""
    return np.asarray(np.sqrt(values.clip(0, 4) + 0.05) - math.sqrt(0.05), np.float32).clip(0)


def _blob_spacing(maps: Sequence[Floats]) -> float:
    """Return a spacing from the scale at which the maps' difference of Gaussians is strongest."""
    energies = np.zeros(len(_BLOB_SIGMAS))
    for values in maps:
        step = 1
        for level, sigma in enumerate(_BLOB_SIGMAS):
            if sigma / step > 2.5 and min(values.shape) > 1:
                values, step = _pool(values, 2), 2 * step
            blobs = _blur(values, sigma / step) - _blur(values, 1.6 * sigma / step)
            energies[level] += np.square(blobs).mean()
    # The mean over the strongest scales moves less from sample to sample than the strongest does.
    weights = (energies - 0.9 * energies.max()).clip(0) + 1e-12
    return _SPACING_PER_BLOB_SIGMA * math.exp(np.average(np.log(_BLOB_SIGMAS), weights=weights))


def _shape_features(values: Floats) -> list[Floats]:
    """Return maps of cells that describe a map of pixels around each cell.

    They are its blurs, the strength of its edges, and how far those run towards the cell, as the
    leaves of a seedling do, or around it, as the rim of a crown does.
    """
    pooled, smooth = _pool(values), _blur(values, 1)
    across, down = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
    strength = cv2.magnitude(across, down) + 1e-6
    # An edge's angle is doubled, so that both sides of a leaf have the same one.
    cosine, sine = _pool((across**2 - down**2) / strength), _pool(2 * across * down / strength)
    rings = (_ring(radius) for radius in _RINGS)
    return [
        *(_blur(pooled, sigma) for sigma in _BLURS),
        *(_blur(_pool(strength), sigma) for sigma in (0.7, 1.5, 3)),
        *(np.hypot(_blur(cosine, sigma), _blur(sine, sigma)) for sigma in (1, 2)),
        *(cv2.filter2D(cosine, -1, c) + cv2.filter2D(sine, -1, s) for c, s in rings),
    ]


@cache
def _ring(radius: float) -> tuple[Floats, Floats]:
    """Return a soft ring times the cosine, and times the sine, of twice the angle on it."""
    reach = int(2 * radius + 1)
    down, across = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    distance, angle = np.hypot(down, across), np.arctan2(down, across)
    ring = np.exp(-(((distance - radius) / (0.4 * radius)) ** 2) / 2) * (distance > 0)
    return ring * np.cos(2 * angle) / ring.sum(), ring * np.sin(2 * angle) / ring.sum()


def _blur(values: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(np.ascontiguousarray(values), (0, 0), sigma))


def _pool(values: Floats, side: int = _PIXELS_PER_CELL) -> Floats:
    """Return the mean of each square of that side, without any incomplete ones."""
    rows, columns = (length // side for length in values.shape)
    whole = np.ascontiguousarray(values[: rows * side, : columns * side])
    return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA))
