"""The `geo` format: an orthomosaic with polygons from a GIS, cut into separate blocks."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample, SampleLabels
from agriuq.datasets.formats.annotations import label_points
from agriuq.datasets.formats.class_names import (
    ClassMapping,
    is_background,
    map_classes,
    normalise_name,
)
from agriuq.datasets.formats.geo_layers import (
    GeoFiles,
    class_column,
    class_names,
    find_files,
    read_points,
    unused_layer_notes,
)
from agriuq.datasets.instances import InstanceMask, Instances, Points
from agriuq.datasets.splits import training_splits
from agriuq.errors import UserError
from agriuq.geo.grid import window_box, window_transform
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.vector_reading import read_polygons
from agriuq.geo.windows import Window

BLOCK_SIDES = (
    *(512, 448, 392, 343, 300, 262, 229, 200, 175, 153, 133),
    *(116, 101, 88, 77, 67, 58, 50, 43, 37, 32),
)
"""The sides, in pixels, that are tried in turn. Each is seven eighths of the one before."""
_ENOUGH_BLOCKS = 25
VAL_BLOCKS = (19, 9)
"""The val blocks that conformal prediction needs for 95%, as in `spray`, and 90%, in `plots`."""


def read(root: Path, config: DataConfig) -> Dataset:
    """List the blocks of an orthomosaic that touch its labelled area, as unsplit samples.

    Without `data.block`, their side follows from the orthomosaic's size, so that blocks keep their
    names as labels are added. It shrinks only if the labelled area is too small to split.
    """
    mosaic = read_labelled_mosaic(root, config)
    if config.block:
        return mosaic.cut(config.block)
    side = default_side(mosaic.whole)
    dataset = mosaic.cut(side)
    if len(dataset.splits[UNSPLIT]) >= len(SPLITS):
        return dataset
    smaller = _side_for_enough_blocks(mosaic.whole, mosaic.rasteriser.labelled_area)
    if smaller == side:
        return dataset
    note = (
        f"The labelled area is too small for blocks of {side} pixels, so they are {smaller} wide. "
        f"Set data.block to {smaller}, or they and their splits will change as you label more."
    )
    return replace(mosaic.cut(smaller), notes=[*mosaic.notes, note])


@dataclass(frozen=True, eq=False)
class LabelledMosaic:
    """An orthomosaic with its polygons and their classes, before it is cut into blocks."""

    files: GeoFiles
    whole: Window
    mapping: ClassMapping
    rasteriser: "Rasteriser"
    notes: Sequence[str]

    def cut(self, side: int) -> Dataset:
        """Return the blocks of about `side` pixels that touch the labelled area."""
        samples = [
            Sample(
                name=block_name(self.files.orthomosaic, window),
                image=self.files.orthomosaic,
                read=partial(self.rasteriser.read, window),
                label_file=self.files.labels[0].file,
                window=window,
                # What the outline cuts off a block is ignored, but the rest is labelled throughout.
                kind=None if self.mapping.undrawn == IGNORE else "dense",
            )
            for window in block_grid(self.whole, self.rasteriser.labelled_area, side)
        ]
        return Dataset(
            classes=self.mapping.classes,
            splits={UNSPLIT: samples},
            problems=self.mapping.problems,
            notes=self.notes,
            block=side,
        )


def default_side(whole: Window) -> int:
    """Return the side of the blocks that follows from an orthomosaic's size alone."""
    return _side_for_enough_blocks(whole, shapely.STRtree([window_box(whole)]))


def block_name(orthomosaic: Path, window: Window) -> str:
    """Return the name of the sample that a block of an orthomosaic is."""
    return f"{orthomosaic.name} x{window.left} y{window.top}"


def require_transform(raster: RasterSource) -> None:
    """Raise `UserError` for an orthomosaic on whose grid no polygon can be laid."""
    if raster.georeference and "transform" not in raster.georeference:
        raise UserError(f"{raster.path} is placed by control points only. Warp it to a CRS.")


def read_labelled_mosaic(root: Path, config: DataConfig) -> LabelledMosaic:
    """Read the polygons onto the orthomosaic's grid, and map their names to classes."""
    files = find_files(root, config)
    notes = []
    names: list[str] = []
    polygons = []
    clicks: list[tuple[Points, str]] = []
    with open_raster(files.orthomosaic) as raster:
        require_transform(raster)
        for layer in files.labels:
            features = read_polygons(layer, raster.dataset)
            layer_names, layer_notes = class_names(features, layer, config, len(files.labels) > 1)
            polygons += list(features.polygons)
            names += layer_names
            notes += layer_notes
            if features.others:
                notes.append(f"{layer} has {features.others} points or lines, which are left out.")
                column = class_column(features, layer, config, len(files.labels) > 1)
                clicks += read_points(layer, column, raster.dataset)
        outline = read_polygons(files.outline, raster.dataset).polygons if files.outline else None
        unused_notes = unused_layer_notes(files, names, raster.dataset)
        whole = raster.whole
    if outline is None and config.undrawn == "auto" and any(map(is_background, set(names))):
        config = config.model_copy(update={"undrawn": "ignore"})
        notes.append("The ground is drawn and there is no outline, so only what is drawn counts.")
    elif outline is None and config.undrawn != "ignore":
        notes.append(
            "There is no outline, so in each block with a polygon, all that is not drawn counts as "
            "background. If plants there are not drawn, draw the labelled area as data.outline."
        )
    if config.undrawn != "ignore":
        notes += unused_notes
    order = sorted(sorted(set(names)), key=normalise_name)
    mapping = map_classes(order, config, files.labels[0].file if len(files.labels) == 1 else root)
    labels = np.array([mapping.labels[name] for name in names])
    area = None if outline is None else shapely.STRtree(outline)
    points = label_points(clicks, mapping, config)
    rasteriser = Rasteriser(shapely.STRtree(polygons), labels, mapping.undrawn, area, *points)
    return LabelledMosaic(files, whole, mapping, rasteriser, notes)


@dataclass(frozen=True, eq=False)
class Rasteriser:
    """The labelled polygons in pixel coordinates, indexed for rasterising block by block."""

    polygons: shapely.STRtree
    labels: NDArray[Any]
    undrawn: int
    outline: shapely.STRtree | None
    clicks: Points = field(default_factory=lambda: np.zeros((0, 2)))
    """The plants that were marked by a point, and so are in no mask."""
    click_labels: Sequence[int] = ()

    @property
    def labelled_area(self) -> shapely.STRtree:
        """The outline or, without one, the polygons themselves."""
        return self.polygons if self.outline is None else self.outline

    def read(self, window: Window) -> SampleLabels:
        """Return a window's labels, ignored outside the outline, and its instances.

        Each feature is one plant, whose point lies in one window however many its polygon reaches.
        """
        indices, mask = self._burn(window)
        labels = np.append(self.undrawn, self.labels[indices]).astype(np.uint8)[mask]
        centroids = shapely.get_coordinates(shapely.centroid(self.polygons.geometries[indices]))
        points = np.vstack([centroids, self.clicks]) - (window.left, window.top)
        instances = Instances.of(mask, points, np.append(self.labels[indices], self.click_labels))
        if self.outline is not None:
            outlines = self.outline.geometries[self.outline.query(window_box(window))]
            inside = rasterize(
                outlines, window.shape, transform=window_transform(window), dtype="uint8"
            )
            labels[inside == 0] = IGNORE
            instances = instances.within(inside > 0)
        return SampleLabels(labels, instances)

    def instances(self, window: Window) -> InstanceMask:
        """Return which of all the polygons, counted from 1, lies on top in each pixel."""
        indices, mask = self._burn(window)
        return np.append(0, indices + 1)[mask]

    def _burn(self, window: Window) -> tuple[NDArray[np.intp], InstanceMask]:
        """Return the indices of a window's polygons, and their mask, which counts them from 1.

        Features have no order, so smaller polygons cover larger ones: a weed within a crop row
        stays.
        """
        indices = np.sort(self.polygons.query(window_box(window)))
        numbered = zip(self.polygons.geometries[indices], count(1))
        largest_first = sorted(numbered, key=lambda pair: -pair[0].area)
        mask = np.zeros(window.shape, np.int32)
        if largest_first:
            rasterize(largest_first, out=mask, transform=window_transform(window))
        return indices, mask


def _side_for_enough_blocks(whole: Window, area: shapely.STRtree) -> int:
    """Return the largest side at which enough blocks touch the area, or else the smallest."""
    enough = (side for side in BLOCK_SIDES if len(block_grid(whole, area, side)) >= _ENOUGH_BLOCKS)
    return next(enough, BLOCK_SIDES[-1])


def block_grid(whole: Window, area: shapely.STRtree, side: int) -> list[Window]:
    """Return the blocks of about `side` pixels that touch the labelled area.

    An unused strip lies between any two blocks, to limit data leakage between splits.
    """
    bounds = shapely.total_bounds(area.geometries)
    return touched(grid_cells(whole, side, math.ceil(side / 16), bounds), area)


def grid_cells(whole: Window, side: int, gap: int, bounds: Sequence[float]) -> list[Window]:
    """Return the cells of an even grid that reach into `bounds`: left, top, right and bottom.

    The grid must stay as it is, since saved runs name their blocks by it.
    """

    def spans(length: int, low: float, high: float) -> list[tuple[int, int]]:
        cells = max(1, round(length / (side + gap)))
        edges = np.linspace(0, length + gap, cells + 1).astype(int)
        return [(a, b - gap) for a, b in pairwise(edges.tolist()) if b > low and a < high]

    left, top, right, bottom = bounds
    cells = product(spans(whole.bottom, top, bottom), spans(whole.right, left, right))
    return [Window(rows[0], columns[0], rows[1], columns[1]) for rows, columns in cells]


def touched(windows: Sequence[Window], area: shapely.STRtree) -> list[Window]:
    """Return those of the windows that the area reaches by more than their border."""
    centres = [
        shapely.box(w.left + 0.5, w.top + 0.5, w.right - 0.5, w.bottom - 0.5) for w in windows
    ]
    places = area.query(np.array(centres, object), predicate="intersects")[0]
    return [windows[place] for place in np.unique(places)]


def choose_block_side(mosaic: LabelledMosaic, seed: int) -> int:
    """Return the largest side that leaves 19 val blocks, or else 9, or else the smallest side.

    A side down to half of that one is preferred if 19 val blocks then show each class, as `spray`
    needs, or else if it puts each class in every split, or at least in val.
    """
    drawn = set(mosaic.rasteriser.labels.tolist()) & set(range(len(mosaic.mapping.classes)))

    @cache
    def splits(side: int) -> Mapping[str, Sequence[Sample]]:
        try:
            return training_splits(mosaic.cut(side), seed=seed)
        except UserError:  # There are too few blocks to split.
            return dict.fromkeys(SPLITS, ())

    for needed in VAL_BLOCKS:
        largest = next((side for side in BLOCK_SIDES if len(splits(side)["val"]) >= needed), None)
        if largest is None:
            continue
        moderate = [side for side in BLOCK_SIDES if largest / 2 <= side <= largest]
        everywhere = dict.fromkeys(SPLITS, 1)
        for wish in (everywhere | {"val": VAL_BLOCKS[0]}, everywhere, {"val": 1}):
            for side in moderate:
                parts = splits(side)
                shown = (
                    _each_label_appears(parts[name], drawn, times) for name, times in wish.items()
                )
                if len(parts["val"]) >= needed and all(shown):
                    return side
        return largest
    return BLOCK_SIDES[-1]


def _each_label_appears(samples: Iterable[Sample], labels: set[int], times: int) -> bool:
    """Tell whether each of the labels is in that many of the samples."""
    missing = Counter(dict.fromkeys(labels, times))
    for sample in samples:
        missing -= Counter(np.flatnonzero(np.bincount(sample.read_labels().ravel())).tolist())
        if not missing:
            break
    return not missing
