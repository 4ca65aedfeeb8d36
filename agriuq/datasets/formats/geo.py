"""The `geo` format: an orthomosaic with polygons from a GIS, cut into separate blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Instances, Labels, Sample
from agriuq.datasets.formats.class_names import (
    ClassMapping,
    is_background,
    map_classes,
    normalise_name,
)
from agriuq.datasets.formats.geo_layers import GeoFiles, class_names, find_files, unused_layer_notes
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


def read(root: Path, config: DataConfig) -> Dataset:
    """List the blocks of an orthomosaic that touch its labelled area, as unsplit samples.

    Without `data.block`, their side follows from the orthomosaic's size, so that blocks keep their
    names as labels are added. It shrinks only if the labelled area is too small to split.
    """
    mosaic = read_labelled_mosaic(root, config)
    if config.block:
        return mosaic.cut(config.block)
    side = _side_for_enough_blocks(mosaic.whole, shapely.STRtree([window_box(mosaic.whole)]))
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
                name=f"{self.files.orthomosaic.name} x{window.left} y{window.top}",
                image=self.files.orthomosaic,
                read_labels=partial(self.rasteriser.paint, window),
                read_instances=partial(self.rasteriser.instances, window),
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
    rasteriser = Rasteriser(shapely.STRtree(polygons), labels, mapping.undrawn, area)
    return LabelledMosaic(files, whole, mapping, rasteriser, notes)


@dataclass(frozen=True, eq=False)
class Rasteriser:
    """The labelled polygons in pixel coordinates, indexed for rasterising block by block."""

    polygons: shapely.STRtree
    labels: NDArray[Any]
    undrawn: int
    outline: shapely.STRtree | None

    @property
    def labelled_area(self) -> shapely.STRtree:
        """The outline or, without one, the polygons themselves."""
        return self.polygons if self.outline is None else self.outline

    def paint(self, window: Window) -> Labels:
        """Return a window's labels `(height, width)`, ignored outside the outline."""
        labels: Labels = np.full(window.shape, self.undrawn, np.uint8)
        self._burn(self.labels, labels, window)
        if self.outline is not None:
            outlines = self.outline.geometries[self.outline.query(window_box(window))]
            inside = rasterize(
                outlines, window.shape, transform=window_transform(window), dtype="uint8"
            )
            labels[inside == 0] = IGNORE
        return labels

    def instances(self, window: Window) -> Instances:
        """Return a window's instances `(height, width)`. Each feature is one plant."""
        instances = np.zeros(window.shape, np.int32)
        self._burn(np.arange(1, len(self.labels) + 1), instances, window)
        return instances

    def _burn(self, values: NDArray[Any], canvas: NDArray[Any], window: Window) -> None:
        """Paint each polygon's value onto a window's canvas.

        Features have no order, so smaller polygons cover larger ones: a weed within a crop row
        stays.
        """
        indices = np.sort(self.polygons.query(window_box(window)))
        areas = shapely.area(self.polygons.geometries[indices])
        largest_first = indices[np.argsort(-areas, kind="stable")]
        polygons = self.polygons.geometries[largest_first]
        shapes = list(zip(polygons, values[largest_first].tolist(), strict=True))
        if shapes:
            rasterize(shapes, out=canvas, transform=window_transform(window))


def _side_for_enough_blocks(whole: Window, area: shapely.STRtree) -> int:
    """Return the largest side at which enough blocks touch the area, or else the smallest."""
    enough = (side for side in BLOCK_SIDES if len(block_grid(whole, area, side)) >= _ENOUGH_BLOCKS)
    return next(enough, BLOCK_SIDES[-1])


def block_grid(whole: Window, area: shapely.STRtree, side: int) -> list[Window]:
    """Return the blocks of about `side` pixels that touch the labelled area.

    An unused strip lies between any two blocks, to limit data leakage between splits. The grid
    depends on `whole` and `side` alone, and must stay as it is: saved runs name their blocks by it.
    """
    gap = math.ceil(side / 16)

    def spans(length: int, low: float, high: float) -> list[tuple[int, int]]:
        count = max(1, round(length / (side + gap)))
        edges = np.linspace(0, length + gap, count + 1).astype(int)
        return [(a, b - gap) for a, b in pairwise(edges.tolist()) if b > low and a < high]

    left, top, right, bottom = shapely.total_bounds(area.geometries)
    cells = product(spans(whole.bottom, top, bottom), spans(whole.right, left, right))
    windows = [Window(rows[0], columns[0], rows[1], columns[1]) for rows, columns in cells]
    # Each box spans its block's pixel centres, so that touching only the border does not count.
    centres = [
        shapely.box(w.left + 0.5, w.top + 0.5, w.right - 0.5, w.bottom - 0.5) for w in windows
    ]
    touched = area.query(np.array(centres, object), predicate="intersects")[0]
    return [windows[index] for index in np.unique(touched)]
