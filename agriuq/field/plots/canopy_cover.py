"""Zonal statistics: each plot's canopy cover by class, with a conformal interval and flags."""

from dataclasses import dataclass

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles, cover_interval, cover_sums
from agriuq.calibration.guarantee import ConformalGuarantee
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.outlines import Plots
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.vector_writing import Column, Columns, as_column
from agriuq.geo.windows import Window

FLAGS = {
    "no_geometry": "with no shape in the orthomosaic's CRS, or none inside the buffer",
    "outside": "not on the orthomosaic, and left empty",
    "nodata": "on pixels without data, and left empty",
    "partial": "with data on less than 90% of the area, so the cover is of that part alone",
    "novel": "out-of-distribution (unlike the training data), so the interval may not hold",
    "size": "unlike the validation images in size, so the interval may not hold",
    "cover": "with far more of a class than any validation image, so the interval may not hold",
    "settings": "mapped with other settings than the calibration, so the interval may not hold",
}
"""What each value in the column `flags` means, as the report words it."""
_MIN_VALID_FRACTION = 0.9
"""A plot with data on less of its area than this is flagged `partial`."""
_MIN_PIXELS = 1e-3
"""The area up to which a plot counts as empty, since rounding gives a sliver to one that abuts."""


@dataclass(frozen=True, eq=False)
class ZonalSums:
    """Sums over each plot's valid pixels, each pixel weighted by its overlap with the plot."""

    counts: Doubles
    """The pixels predicted as each class: `(plots, classes)`."""
    novel: Doubles
    """The out-of-distribution pixels: `(plots,)`."""
    evidence: Doubles
    """Each class's sums of the probability p and of p(1 − p): `(plots, 2, classes)`."""


def zonal_sums(maps: MapReader, outlines: Shapes, classes: int) -> ZonalSums:
    """Sum the maps inside each outline, block by block.

    The outlines are in pixel coordinates, and `classes` is the number of classes.
    """
    count = len(outlines)
    tree = shapely.STRtree(outlines)
    sums = ZonalSums(
        counts=np.zeros((count, classes)),
        novel=np.zeros(count),
        evidence=np.zeros((count, 2, classes)),
    )
    for block in maps.blocks("Measuring plots"):
        plots = tree.query(window_box(block), "intersects")
        if not len(plots):
            continue
        labels, novel = maps.classes(block).ravel(), maps.novel(block).ravel()
        evidence = maps.evidence(block).reshape(classes, -1)
        for plot in plots:
            pixels, weights = _overlaps(outlines[plot], block)
            sums.counts[plot] += np.bincount(labels[pixels], weights, IGNORE)[:classes]
            sums.novel[plot] += weights[novel[pixels]].sum()
            sums.evidence[plot] += cover_sums(evidence[:, pixels], weights)
    return sums


def tabulate(
    plots: Plots, maps: MapReader, names: list[str], guarantee: ConformalGuarantee, level: float
) -> dict[str, Column]:
    """Return the plot table's computed columns, which follow the plots' own attributes.

    They hold the valid fraction, the area, each class's canopy cover with its conformal interval at
    the coverage `level`, the out-of-distribution fraction and the flags.
    """
    sums = zonal_sums(maps, plots.outlines, len(names))
    quantiles = guarantee.conformal.quantiles(level)
    valid = sums.counts.sum(1)
    areas = shapely.area(plots.outlines)
    has_data = valid > _MIN_PIXELS
    covers = np.full((3, *sums.counts.shape), np.nan)  # The cover, and its interval's two ends.
    novel = np.full(len(valid), np.nan)
    flags = []
    height, width = maps.shape
    inside = shapely.area(shapely.intersection(plots.outlines, shapely.box(0, 0, width, height)))
    for plot, pixels in enumerate(valid):
        if not has_data[plot]:
            absent = "nodata" if inside[plot] > _MIN_PIXELS else "outside"
            flags.append([absent if areas[plot] else "no_geometry"])
            continue
        cover = sums.counts[plot] / pixels
        novel[plot] = sums.novel[plot] / pixels
        covers[:, plot] = cover, *cover_interval(sums.evidence[plot], quantiles, cover)
        partial = ["partial"] if pixels < _MIN_VALID_FRACTION * areas[plot] else []
        flags.append([*partial, *guarantee.flags(pixels, novel[plot], sums.evidence[plot])])
    fractions = np.divide(valid, areas, out=np.zeros_like(valid), where=has_data).clip(0, 1)
    numbers = {"valid_fraction": fractions.round(6), "area_m2": plots.areas}
    for label, name in enumerate(names):
        for suffix, values in zip(("", "_low", "_high"), covers[..., label], strict=True):
            numbers[f"{name}_cover{suffix}"] = values
    numbers["novel_fraction"] = (
        novel if guarantee.max_novel_fraction is not None else novel * np.nan
    )
    columns = {name: np.ma.masked_invalid(values) for name, values in numbers.items()}
    return columns | {"flags": as_column([" ".join(plot_flags) for plot_flags in flags], object)}


def join(own: Columns, computed: Columns) -> tuple[Columns, list[str]]:
    """Join the plots' `own` columns and the `computed` ones, and return them with notes.

    An own column whose name is taken gets the suffix `_own`, and a note says so. Names are compared
    without letter case, as in a GeoPackage.
    """
    taken = {name.casefold() for name in computed}
    columns, notes = {}, []
    for name, values in own.items():
        free = name
        while free.casefold() in taken:
            free += "_own"
        if free != name:
            notes.append(f"The plots' column {name} is now {free}, since its name was taken.")
        taken.add(free.casefold())
        columns[free] = values
    return {**columns, **computed}, notes


def _overlaps(outline: shapely.Geometry, block: Window) -> tuple[NDArray[np.int64], Doubles]:
    """Return the flat indices of the block's pixels under an outline, and their overlap in 0–1."""
    grid = np.broadcast_to(np.uint8(0), block.shape)
    raster = NumPyRasterSource(grid, block.left, -block.bottom, block.right, -block.top)
    # exactextract's y axis points up and pixel rows count down, so y is negated.
    upright = shapely.transform(outline, lambda points: points * [1, -1])
    feature = {"type": "Feature", "geometry": upright.__geo_interface__}
    (result,) = exact_extract(raster, feature, ["cell_id", "coverage"])
    properties = result["properties"]
    return np.asarray(properties["cell_id"], np.int64), np.asarray(properties["coverage"], float)
