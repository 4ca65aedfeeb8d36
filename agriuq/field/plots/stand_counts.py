"""Stand counts: the plants of a class in an orthomosaic's map, and how many each plot holds.

They come from the class's centre map if the run has one, and else from a watershed on its mask.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import call

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import regionprops_table

from agriuq.calibration.conformal import Doubles
from agriuq.counting.centres import Candidates, CentreFinder
from agriuq.counting.splitting import Splitting, find_basins, typical_radius
from agriuq.field import map_reader
from agriuq.field.map_reader import MapReader
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.windows import Window
from agriuq.progress import track
from agriuq.threads import map_ahead
from agriuq.uncertainty import Floats

_CLUMP = 4
"""The area, in typical plants, above which a connected patch has grown together."""
_MERGED_SHARE, _CLOSED_CANOPY = 1 / 3, 0.7
"""A plot is `merged` above this share of its plants' area in such patches, or above this cover."""
_SAMPLE_SIDE, _SAMPLES_ACROSS, _SPECK, _LEAST_RADIUS = 1024, 4, 9, 3.0
_NUDGE = 1e-4, 1.618e-4
"""A shift, in pixels, that gives a centroid on the line between two plots to one of them."""


@dataclass(frozen=True, eq=False)
class Plants:
    """Some plants of one class. Each array has an entry for each of them."""

    centroids: Doubles
    """Their columns and rows in the orthomosaic, `(plants, 2)`."""
    pixels: Doubles
    """Its area. A plant from a centre map has none, which is NaN."""
    confidence: Doubles
    """The mean probability of its class over its pixels, or a centre's probability of being one."""
    merged: NDArray[np.bool_]
    """Whether it was cut from a patch that has grown together."""

    @classmethod
    def join(cls, parts: Sequence["Plants"]) -> "Plants":
        """Return the plants of all parts, from the top of the orthomosaic down."""
        none = cls(np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros(0, bool))
        arrays = zip(*(vars(part).values() for part in (none, *parts)), strict=True)
        joined = cls(*map(np.concatenate, arrays))
        return joined.take(np.lexsort(joined.centroids.T))

    def take(self, indices: NDArray[np.integer]) -> "Plants":
        """Return the plants at those indices."""
        return Plants(*(array[indices] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class StandCount:
    """One class's plants in the plots of one flight."""

    plants: Plants
    """The plants, once for each plot that holds them."""
    plots: NDArray[np.int64]
    """The index of each plant's plot."""
    counts: NDArray[np.int64]
    merged: NDArray[np.bool_]
    """Whether each plot's plants have grown together, so that a watershed cannot count them."""
    variances: Doubles
    """The model's own doubt of each count. A watershed has none, which is 0."""
    found: Doubles
    """The centroids of all plants in and near the plots, once each."""

    @classmethod
    def of(cls, plants: Plants, outlines: Shapes, cover: Doubles) -> "StandCount":
        """Give each plant of a watershed to the outline that holds it. `cover` is each plot's."""
        inside, plots = _in_outlines(plants.centroids, outlines)
        own, count = plants.take(inside), len(outlines)
        area = np.bincount(plots, own.pixels, count)
        merged_area = np.bincount(plots, own.pixels * own.merged, count)
        merged = (merged_area > _MERGED_SHARE * area) | (cover > _CLOSED_CANOPY)
        counts = np.bincount(plots, minlength=count)
        return cls(own, plots, counts, merged, np.zeros(count), plants.centroids)

    @classmethod
    def of_centres(cls, candidates: Candidates, threshold: float, outlines: Shapes) -> "StandCount":
        """Give each candidate of a centre map to the outline that holds it."""
        inside, plots = _in_outlines(candidates.points, outlines)
        variances = np.bincount(plots, candidates.variances[inside], len(outlines))
        found = candidates.plants(threshold)
        inside, plots = _in_outlines(found.points, outlines)
        own = found.take(inside)
        return cls(
            plants=Plants(
                own.points, np.full(len(own), np.nan), own.probabilities, np.zeros(len(own), bool)
            ),
            plots=plots,
            counts=np.bincount(plots, minlength=len(outlines)),
            merged=np.zeros(len(outlines), bool),
            variances=np.asarray(variances, float),
            found=found.points,
        )


def as_off_border_points(centroids: Doubles) -> Shapes:
    """Return plants' positions as geometries, of which none lies on the line between two plots."""
    return np.asarray(shapely.points(centroids + _NUDGE))


def _in_outlines(centroids: Doubles, outlines: Shapes) -> NDArray[np.int64]:
    """Return the indices of the plants and of the outlines that hold them, `(2, matches)`."""
    # The outlines ask, since shapely prepares those that do, and an outline may have many corners.
    plots, plants = shapely.STRtree(as_off_border_points(centroids)).query(outlines, "intersects")
    return np.array([plants, plots])[:, np.lexsort([plots, plants])]


def find_centres(maps: MapReader, index: int, finder: CentreFinder, outlines: Shapes) -> Candidates:
    """Return the candidates in and near the outlines, from the centre map with that index."""
    blocks = maps.whole.split(map_reader.SIDE, map_reader.SIDE)
    boxes = [window_box(block) for block in blocks]
    near, _ = shapely.STRtree(outlines).query(boxes, "dwithin", finder.margin)
    return Candidates.join(
        finder.find_in(partial(maps.centres, index), maps.whole, [block])
        for block in track("Counting plants", [blocks[place] for place in np.unique(near)])
    )


def find_plants(maps: MapReader, label: int, splitting: Splitting, outlines: Shapes) -> Plants:
    """Return a class's plants in and near the outlines, by a watershed, block by block.

    Each block of the lattice is split together with its margin, and keeps the plants whose peaks
    it holds. A plant that crosses a block's edge is thus found once, and whole.
    """
    step, margin, tree = splitting.step, splitting.margin, shapely.STRtree(outlines)
    lattice = Window(0, 0, *(-(-length // step) for length in maps.shape))

    def read_blocks() -> Iterator[Callable[[], Plants]]:
        for block in track("Counting plants", lattice.split(map_reader.SIDE, map_reader.SIDE)):
            around = Window(
                block.top - margin, block.left - margin, block.bottom + margin, block.right + margin
            ).intersection(lattice)
            corners = step * np.array([around.left, around.top, around.right, around.bottom])
            if len(tree.query(shapely.box(*corners), "intersects")):
                pixels, confidence = _read_lattice(maps, label, splitting, around)
                if pixels.any():
                    yield partial(_split, pixels, confidence, splitting, around, block)

    return Plants.join(list(map_ahead(call, read_blocks(), maps.workers)))


def _read_lattice(maps: MapReader, label: int, splitting: Splitting, cells: Window) -> Floats:
    """Return the class's pixels and their summed confidence in some cells, `(2, rows, columns)`."""
    step = splitting.step
    sums = np.zeros((2, *cells.shape), np.float32)
    side = max(map_reader.SIDE // step, 1)
    for part in cells.split(side, side):
        edges = (step * edge for edge in (part.top, part.left, part.bottom, part.right))
        window = Window(*edges).intersection(maps.whole)
        mask = maps.classes(window) == label
        if mask.any():
            confidence = maps.band("confidence", window) * mask
            sums[:, *part.within(cells)] = [splitting.on_lattice(v) for v in (mask, confidence)]
    return sums


def _split(
    pixels: Floats, confidence: Floats, splitting: Splitting, around: Window, block: Window
) -> Plants:
    """Return the plants whose peaks lie in `block`, from the sums of the cells `around` it."""
    terrain = splitting.terrain(pixels, (around.top, around.left))
    basins = find_basins(terrain)
    is_peak = (terrain > 0) & (terrain == ndimage.maximum_filter(terrain, 3))
    own = np.unique(basins[block.within(around)][is_peak[block.within(around)]])
    patches, _ = ndimage.label(pixels > splitting.step**2 / 2)
    is_clump = np.bincount(patches.ravel(), pixels.ravel()) > _CLUMP * splitting.typical_area
    is_clump[0] = False
    cells = rows, columns = np.nonzero(pixels)

    def total(values: NDArray[np.number]) -> Doubles:
        return np.asarray(np.bincount(basins[cells], values, basins.max() + 1)[own], float)

    weights = pixels[cells].astype(float)
    own = own[total(weights) >= splitting.least_area * splitting.typical_area]
    area = total(weights)
    centres = [total(weights * (columns + around.left)), total(weights * (rows + around.top))]
    return Plants(
        centroids=((centres / area + 0.5) * splitting.step).T,
        pixels=area,
        confidence=total(confidence[cells]) / area,
        merged=total(weights * is_clump[patches[cells]]) > area / 2,
    )


def guess_radius(maps: MapReader, label: int) -> float:
    """Return a typical plant's radius, from the connected patches in some parts of the map.

    A long patch is taken for a row, whose plants are as large as it is wide.
    """
    whole = maps.whole
    starts = (
        np.unique(np.linspace(0, (length - 1) // _SAMPLE_SIDE, _SAMPLES_ACROSS + 2).astype(int))
        for length in maps.shape
    )
    areas, discs = [], []
    for top, left in product(*((_SAMPLE_SIDE * start).tolist() for start in starts)):
        window = Window(top, left, top + _SAMPLE_SIDE, left + _SAMPLE_SIDE).intersection(whole)
        patches, _ = ndimage.label(maps.classes(window) == label, np.ones((3, 3)))
        patches[np.bincount(patches.ravel())[patches] < _SPECK] = 0
        sizes = regionprops_table(patches, properties=("area", "axis_minor_length"))
        areas += sizes["area"].tolist()
        discs += np.minimum(sizes["area"], np.pi * sizes["axis_minor_length"] ** 2 / 4).tolist()
    return max(typical_radius(discs, areas) if areas else 0, _LEAST_RADIUS)
