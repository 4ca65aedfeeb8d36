"""The pictures of `--crops`: each plot in each flight, upright and at one size on every date."""

import math
import re
import unicodedata
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

from agriuq.calibration.conformal import Doubles
from agriuq.errors import UserError, printable
from agriuq.field.plots.flights import Season
from agriuq.field.plots.outlines import Plots
from agriuq.field.plots.rows_and_ranges import in_true_shape, rectangle_sides
from agriuq.geo.band_roles import use_display_colours
from agriuq.geo.grid import Shapes
from agriuq.geo.images import open_raster
from agriuq.geo.raster_reading import RasterSource
from agriuq.geo.source import visible
from agriuq.geo.vector_writing import Column, as_column
from agriuq.geo.windows import Window
from agriuq.mapping.inputs import CROPS
from agriuq.progress import track
from agriuq.reporting.html import embed_within
from agriuq.reporting.painting import NODATA_GREY

MAX_PICTURES, LONGEST_SIDE = 50_000, 2000
_QUALITY = 92
_PAGE_BYTES, _LEAST_BYTES, _THUMBNAIL_SIDE = 10e6, 2000, 400
"""What all thumbnails may take of the page, the least that shows anything, and the most pixels."""
_LONGEST_PART = 25
"""The characters of an id or a flight in a file's name. Each may take four of its 255 bytes."""
_NEARLY_SQUARE = 0.9
_UP = np.array([0.1, -1])
"""The direction in which a plot stands up. It leans, so that plots from west to east all agree."""


class PlotPictures:
    """The plots' pictures. Making this checks their number, before anything is predicted."""

    def __init__(self, season: Season, plots: Plots) -> None:
        total = len(plots.shapes) * len(season.flights)
        if total > MAX_PICTURES:
            raise UserError(
                f"--crops would write {total:,} pictures, and the limit is {MAX_PICTURES:,}. Give "
                "fewer plots or flights, or drop the option."
            )
        self.season, self.plots = season, plots
        self.budget = max(_PAGE_BYTES / total, _LEAST_BYTES)
        self.files: list[Column] = []
        """Each flight's files by plot, as paths below `--out`, once they are written."""
        self.thumbnails: list[list[str | None]] = []
        """Each flight's data URIs for the page, of as many of the first plots as fit into it."""

    def write(self, out: Path) -> None:
        """Write a JPEG into `<stem>_crops/` for each plot in each flight that has data on it."""
        season, plots = self.season, self.plots
        folder = out / f"{season.stem}{CROPS}"
        folder.mkdir()
        frames, sizes = _upright_frames(plots.outlines, season)
        on_page = round(_PAGE_BYTES / self.budget) // len(season.flights)
        taken: set[str] = set()
        for flight in season.flights:
            moved = replace(plots, outlines=frames).moved(season.base.grid, flight.aligned_grid)
            files: list[str] = [""] * len(frames)
            thumbnails: list[str | None] = [None] * on_page
            with open_raster(flight.path, flight.mapper.nodata) as raster:
                use_display_colours(raster, flight.mapper.bands)
                for plot in track(f"Cutting the plots from {flight.label}", list(sizes)):
                    corners = shapely.get_coordinates(moved.outlines[plot])
                    picture = _cut(raster, corners, sizes[plot]) if len(corners) else None
                    if picture:
                        name = _free_name(str(plots.ids[plot]), flight.label, taken)
                        picture.save(folder / name, quality=_QUALITY)
                        files[plot] = f"{folder.name}/{name}"
                        if plot < on_page:
                            picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
                            thumbnails[plot] = embed_within(picture, self.budget)
            self.files.append(as_column(files, object, [not file for file in files]))
            self.thumbnails.append(thumbnails)


def _upright_frames(outlines: Shapes, season: Season) -> tuple[Shapes, dict[int, tuple[int, int]]]:
    """Return the rectangle around each outline, and its picture's width and height by its index.

    A rectangle's corners run clockwise from the picture's top left, and its long side is upright.
    The pixels are those of the season's finest flight.
    """
    pixel = season.base.grid.pixel_size[::-1] if season.base.grid else np.ones(2)
    finest = min((f.grid.pixel_size.min() for f in season.flights if f.grid), default=1)
    (drawn,) = np.nonzero(~shapely.is_empty(outlines))
    shapes = in_true_shape(outlines[drawn], season)
    middles = shapely.get_coordinates(shapely.centroid(shapely.oriented_envelope(shapes)))
    frames, sizes = outlines.copy(), {}
    for plot, middle, sides in zip(drawn.tolist(), middles, rectangle_sides(shapes), strict=True):
        lengths = np.linalg.norm(sides, axis=1)
        is_square = lengths.min() > _NEARLY_SQUARE * lengths.max()
        upright = int((np.abs(sides @ _UP) / lengths if is_square else lengths).argmax())
        down = -np.copysign(1, sides[upright] @ _UP) * sides[upright]
        right = np.array([down[1], -down[0]]) * lengths[1 - upright] / lengths[upright]
        corners = middle + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ [right, down] / 2
        frames[plot] = shapely.Polygon(corners / pixel)
        counts = np.rint(lengths / max(finest, lengths.max() / LONGEST_SIDE)).clip(1)
        sizes[plot] = int(counts[1 - upright]), int(counts[upright])
    return frames, sizes


def _cut(raster: RasterSource, corners: Doubles, size: tuple[int, int]) -> Image.Image | None:
    """Return the picture of that size inside a frame's corners, or None if it holds no data."""
    (left, top), (right, bottom) = np.floor(corners.min(0)), np.ceil(corners.max(0))
    around = Window(*map(int, (top - 1, left - 1, bottom + 1, right + 1)))
    if not around.intersects(raster.whole):
        return None
    window = around.intersection(raster.whole)
    steps = (corners[[1, 3]] - corners[0]).T / size
    reduction = max(round(np.linalg.norm(steps, axis=0).min()), 1)
    height, width = (math.ceil(length / reduction) for length in window.shape)
    pixels, valid = raster.read_reduced(window, (height, width))
    # OpenCV counts from a pixel's middle, and a raster from its corner.
    scale = np.array([width, height]) / window.shape[::-1]
    start = (corners[0] + steps.sum(1) / 2 - (window.left, window.top)) * scale - 0.5
    matrix = np.column_stack([steps * scale[:, None], start])
    has_data = cv2.warpAffine(valid.astype(np.uint8), matrix, size, flags=cv2.WARP_INVERSE_MAP)
    if not has_data.any():
        return None
    colours = cv2.warpAffine(
        np.ascontiguousarray(visible(raster.as_uint8(pixels))),
        matrix,
        size,
        flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    colours[has_data == 0] = NODATA_GREY
    return Image.fromarray(colours)


def _free_name(plot: str, flight: str, taken: set[str]) -> str:
    """Return a file's name that any system accepts, and that differs from the `taken` ones."""
    parts = (unicodedata.normalize("NFC", printable(text)) for text in (plot, flight))
    stem = "_".join(re.sub(r"[^\w-]+", "-", part)[:_LONGEST_PART] for part in parts)
    names = (f"plot_{stem}{f'_{number}' if number > 1 else ''}.jpg" for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
