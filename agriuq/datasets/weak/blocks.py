"""The images of a weakly labelled dataset, cut into blocks that lie in one random order.

Training takes its unpainted blocks from the start of that order, and check windows are taken from
its end. So a window that is placed after a training is still new to that run.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from agriuq.config.schema import IGNORE, DataConfig
from agriuq.datasets.base import Sample, layout_error, named_path, split_from_folders, subfolders
from agriuq.datasets.formats.geo import BLOCK_SIDES, grid_cells, require_transform
from agriuq.datasets.formats.geo_layers import find_orthomosaic, find_outline
from agriuq.datasets.splits import group_of, hashed_position
from agriuq.errors import UserError
from agriuq.geo.grid import window_box
from agriuq.geo.images import image_size, list_images, open_raster
from agriuq.geo.vector_reading import read_polygons
from agriuq.geo.windows import Window

_LARGEST_SIDE, _SMALLEST_SIDE = 262, 58
_ENOUGH_BLOCKS = 120
_LEAST_VALID_SHARE = 0.5
WINDOWS_ENDING = "windows"
"""The end of the name of a folder of check windows, whose pictures are no photos to learn from."""


@dataclass(frozen=True)
class FieldImage:
    """An orthomosaic, or one of a folder's photos."""

    path: Path
    name: str
    """Its path within its folder, which does not change when the folder is moved."""
    whole: Window
    is_mosaic: bool
    outline: shapely.Geometry | None = None
    """The part of an orthomosaic to use, in pixel coordinates."""

    def grid(self, side: int, touching: Window | None = None) -> list[Window]:
        """Return blocks of about `side` pixels that cover the image, or only a part of it."""
        return grid_cells(self.whole, side, 0, window_box(touching or self.whole).bounds)

    def block(self, window: Window, config: DataConfig) -> Sample:
        """Return a window of the image as a sample without labels."""
        name = f"{self.name} x{window.left} y{window.top}"
        return Sample(
            name=name,
            image=self.path,
            read=partial(np.full, window.shape, IGNORE, np.uint8),
            label_file=self.path,
            window=window,
            nodata=config.nodata,
            ground_resolution=config.ground_resolution,
            group=None if self.is_mosaic else name,
        )

    def square(self, x: float, y: float, side: int) -> Window:
        """Return the square around a point, shifted to lie in the image, which may be smaller."""
        top = max(min(round(y - side / 2), self.whole.bottom - side), 0)
        left = max(min(round(x - side / 2), self.whole.right - side), 0)
        return self.whole.intersection(Window(top, left, top + side, left + side))

    def require_size(self, size: tuple[int, int] | None, file: Path) -> None:
        """Raise `UserError` if a label file states another height and width than the image's."""
        height, width = self.whole.shape
        if size not in (None, (height, width)):
            raise UserError(
                f"{self.path} is {width}×{height}, but {file} was drawn at another size. "
                "Put the photo that was labelled in its place."
            )

    def is_in_outline(self, window: Window) -> bool:
        """Tell whether a window's centre lies in the outline, or there is none."""
        return self.outline is None or bool(self.outline.contains(window_box(window).centroid))


def find_images(root: Path, config: DataConfig) -> list[FieldImage]:
    """Return a `geo` dataset's orthomosaic, or else the photos outside any val or test folder."""
    if config.format == "geo":
        return [_find_mosaic(root, config)]
    folder = photo_folder(root, config)
    photos = [
        path
        for path in list_images(folder)
        if split_from_folders(path, folder) not in ("val", "test")
        and not (path.parent != folder and path.parent.name.endswith(WINDOWS_ENDING))
    ]
    if not photos:
        raise layout_error(folder, "  NAME.jpg", "there are no photos")
    return [
        FieldImage(
            path, path.relative_to(folder).as_posix(), Window(0, 0, *image_size(path)), False
        )
        for path in photos
    ]


def photo_folder(root: Path, config: DataConfig) -> Path:
    """Return the folder that `data.images` names, or else `images/`, or else the root."""
    if config.images:
        return named_path(root, config.images, "images")
    return subfolders(root).get("images", root)


def _find_mosaic(root: Path, config: DataConfig) -> FieldImage:
    path = find_orthomosaic(root, config)
    layer = find_outline(root, config)
    with open_raster(path) as raster:
        require_transform(raster)
        outline = None
        if layer:
            polygons = read_polygons(layer, raster.dataset).polygons
            outline = shapely.union_all(shapely.make_valid(polygons))
            shapely.prepare(outline)
        return FieldImage(path, path.name, raster.whole, True, outline)


def choose_side(images: Sequence[FieldImage]) -> int:
    """Return the largest side that leaves room for 30 check windows, or else the smallest."""
    area = sum(image.outline.area if image.outline else image.whole.area for image in images)
    sides = [side for side in BLOCK_SIDES if _SMALLEST_SIDE <= side <= _LARGEST_SIDE]
    return next((side for side in sides if area >= _ENOUGH_BLOCKS * side**2), _SMALLEST_SIDE)


def parts_beside(window: Window, other: Window) -> list[Window]:
    """Return a window's parts above, below, left and right of another. They share the corners."""
    parts = (
        replace(window, bottom=other.top),
        replace(window, top=other.bottom),
        replace(window, right=other.left),
        replace(window, left=other.right),
    )
    return [part for part in parts if min(part.shape) > 0]


def parts_outside(window: Window, holes: Sequence[Window]) -> list[Window]:
    """Return windows that share no pixel, and together are a window without some holes."""
    hole = next((hole for hole in holes if hole.intersects(window)), None)
    if hole is None:
        return [window]
    largest = max(parts_beside(window, hole), key=lambda part: part.area, default=None)
    if largest is None:
        return []
    (rest,) = parts_beside(window, largest)
    return [*parts_outside(largest, holes), *parts_outside(rest, holes)]


def shuffled(blocks: Iterable[Sample], seed: int) -> list[Sample]:
    """Sort blocks by the hash that draws splits, so that those of a drawn train come first."""
    return sorted(blocks, key=lambda block: hashed_position(group_of(block), seed))


def with_data(blocks: Iterable[Sample]) -> Iterator[Sample]:
    """Yield the blocks of which at least half is not nodata. Each is read only when it is due."""
    for block in blocks:
        assert block.window
        with open_raster(block.image, block.nodata) as raster:
            if not raster.georeference and raster.dataset.driver == "JPEG" and block.nodata is None:
                yield block  # It has no way to mark a pixel as empty, and is slow to decode.
            elif raster.read(block.window)[1].mean() >= _LEAST_VALID_SHARE:
                yield block
