"""Points on an orthomosaic: a layer from a GIS, alone or beside polygons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import SPLITS, UNSPLIT, Dataset, Sample
from agriuq.datasets.formats import geo
from agriuq.datasets.formats.geo_layers import find_files, find_outline, find_point_layer
from agriuq.datasets.points.files import ImagePoints, read_layer_points
from agriuq.datasets.points.labels import PointClasses, with_points
from agriuq.datasets.points.markers import median_spacing, with_markers
from agriuq.datasets.splits import training_splits
from agriuq.errors import UserError
from agriuq.geo.grid import window_box
from agriuq.geo.images import open_raster
from agriuq.geo.vector_reading import VectorLayer, read_polygons
from agriuq.geo.windows import Window

_LEAST_SPACINGS = 4
"""The side of a block that shows plants among their neighbours, in units of their spacing."""
_LEAST_SHARES = {"train": 0.4, "val": 0.1, "test": 0.05}
"""The share of the points that each split should get."""
_SLIVER = 0.1
"""The counted share of a block below which it is left out, unless it holds a point."""
_MANY_EMPTY = 0.25


def read_mosaic_points(
    root: Path, config: DataConfig, mosaic: Path, outline: VectorLayer | None = None
) -> ImagePoints:
    """Read the layer in `data.points`, which is complete in its own areas or else the outline."""
    with open_raster(mosaic) as raster:
        geo.require_transform(raster)
        found = read_layer_points(find_point_layer(root, config), mosaic, config)
        outline = outline or find_outline(root, config)
        if found.counted is not None or outline is None:
            return found
        polygons = read_polygons(outline, raster.dataset).polygons
    return replace(found, counted=shapely.union_all(shapely.make_valid(polygons)))


@dataclass(frozen=True, eq=False)
class ClickedMosaic:
    """An orthomosaic with its points and any polygons, before it is cut into blocks."""

    path: Path
    points: ImagePoints
    classes: PointClasses
    polygons: geo.LabelledMosaic | None
    counted_points: shapely.STRtree
    """The points that lie in the counted area."""

    @classmethod
    def read(cls, root: Path, config: DataConfig) -> "ClickedMosaic":
        """Read the layers, or raise `UserError` if no point lies where plants were counted."""
        files = find_files(root, config)
        polygons = geo.read_labelled_mosaic(root, config) if files.labels else None
        points = read_mosaic_points(root, config, files.orthomosaic, files.outline)
        if not len(points.points):
            raise UserError(f"{points.file} holds no points. Add some, and save the layer's edits.")
        is_counted = shapely.intersects_xy(points.counted_area, *points.points.T)
        if not is_counted.any():
            raise UserError(
                f"No point of {points.file} lies in the outline or the counted areas. Draw those "
                "around the places in which every plant has its point."
            )
        known = polygons.mapping.classes if polygons else ()
        classes = PointClasses.of([points], config, points.file, known)
        counted = shapely.STRtree(shapely.points(points.points[is_counted]))
        return cls(files.orthomosaic, points, classes, polygons, counted)

    def cut(self, side: int) -> Dataset:
        """Return the blocks of about `side` pixels that have counted plants or polygons."""
        drawn = self.polygons.cut(side) if self.polygons else Dataset((), {})
        blocks = {sample.window: sample for sample in drawn.samples}
        counts = self._count_points(side)
        for window in counts:
            blocks.setdefault(window, self._block(window))
        samples = [with_points(block, self.points, self.classes) for block in blocks.values()]
        dataset = Dataset(
            classes=self.classes.classes,
            splits={UNSPLIT: samples},
            problems=[*drawn.problems, *self.classes.problems],
            notes=[*drawn.notes, *self._notes(list(counts.values()))],
            block=side,
            clicked=self.classes.clicked,
        )
        if self.polygons:
            return dataset
        return with_markers(dataset, median_spacing([self.points.points]))

    def choose_side(self, seed: int) -> int:
        """Return the side of the blocks that `init` writes. Beside polygons, those decide.

        It is the largest that leaves 19 val blocks and each split its share of the points. A small
        area gets fewer blocks, rather than blocks too small to show a plant's neighbours.
        """
        if self.polygons:
            return geo.choose_block_side(self.polygons, seed)
        least = min(_LEAST_SPACINGS * median_spacing([self.points.points]), geo.BLOCK_SIDES[0])
        smallest_fair = None
        for side in geo.BLOCK_SIDES:
            if side < least and smallest_fair:
                break
            val_blocks = self.val_blocks(side, seed)
            if val_blocks >= geo.VAL_BLOCKS[0]:
                return side
            if val_blocks:
                smallest_fair = side
        return smallest_fair or geo.BLOCK_SIDES[-1]

    def val_blocks(self, side: int, seed: int) -> int:
        """Return the number of val blocks at a side, or 0 if some split gets too few points."""
        counts = {self._block(window): n for window, n in self._count_points(side).items()}
        if len(counts) < len(SPLITS):
            return 0
        splits = training_splits(Dataset((), {UNSPLIT: list(counts)}), seed)
        total = len(self.counted_points)
        is_fair = all(
            sum(counts[block] for block in splits[split]) >= share * total
            for split, share in _LEAST_SHARES.items()
        )
        return len(splits["val"]) if is_fair else 0

    def _count_points(self, side: int) -> dict[Window, int]:
        """Return the blocks of the counted area, each with its number of points."""
        area = self.points.counted_area
        windows = geo.block_grid(self.points.whole, shapely.STRtree(shapely.get_parts(area)), side)
        boxes = np.array([window_box(window) for window in windows], object)
        counts = np.bincount(self.counted_points.query(boxes)[0], minlength=len(boxes))
        shares = shapely.area(shapely.intersection(boxes, area)) / shapely.area(boxes)
        rows = zip(windows, counts.tolist(), shares, strict=True)
        return {window: count for window, count, share in rows if count or share >= _SLIVER}

    def _block(self, window: Window) -> Sample:
        """Return a block whose class labels are all ignored."""
        unknown = partial(np.full, window.shape, IGNORE, np.uint8)
        name = geo.block_name(self.path, window)
        return Sample(name, self.path, unknown, self.points.file, window=window, kind="dense")

    def _notes(self, counts: Sequence[int]) -> list[str]:
        """Return notes on points that are left out, and on a field that seems partly clicked."""
        notes = []
        if outside := len(self.points.points) - len(self.counted_points):
            notes.append(
                f"{self.points.file} has {outside} points outside the outline or the counted "
                "areas, which are left out."
            )
        if self.points.counted is None and counts.count(0) > _MANY_EMPTY * len(counts):
            notes.append(
                f"There is no outline, so {self.points.file} counts as having a point on every "
                f"plant of the orthomosaic, yet {counts.count(0)} of {len(counts)} blocks have "
                "none. If you clicked only some plots, draw those as data.outline, or the model "
                "learns that the plants elsewhere are none."
            )
        return notes


def read(root: Path, config: DataConfig) -> Dataset:
    """List the blocks of an orthomosaic with `data.points`, as unsplit samples.

    Without `data.block`, their side follows from the orthomosaic's size, as it does for polygons,
    unless a split would then get too few points.
    """
    mosaic = ClickedMosaic.read(root, config)
    side, seed = config.block or geo.default_side(mosaic.points.whole), config.split_seed or 0
    if config.block or mosaic.val_blocks(side, seed):
        return mosaic.cut(side)
    dataset = mosaic.cut(mosaic.choose_side(seed))
    note = (
        f"Blocks of {side} pixels would split the points badly, so they are {dataset.block} wide. "
        f"Set data.block to {dataset.block}, or they and their splits will change as you add more."
    )
    return dataset if dataset.block == side else replace(dataset, notes=[*dataset.notes, note])
