"""Each plot's cover by class, with its interval and the reasons to doubt that."""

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
from agriuq.geo.grid import Shapes
from agriuq.geo.vector_writing import Column, Columns, as_column
from agriuq.geo.windows import Window

FLAGS = {
    "no_geometry": "with no shape in the mosaic's CRS, or none inside the buffer",
    "outside": "not on the mosaic, and left empty",
    "nodata": "on pixels without data, and left empty",
    "partial": "less than 90% seen, and the cover is that part's",
    "novel": "unlike the training data, so the interval may not hold",
    "size": "unlike the validation images in size, so the interval may not hold",
}
_WHOLE = 0.9
_MIN_PIXELS = 1e-3
"""A plot that only touches the data gets a sliver of it from rounding."""


@dataclass(frozen=True, eq=False)
class ZonalSums:
    """By plot, over its valid pixels, each weighed by its overlap."""

    counts: Doubles
    novel: Doubles
    evidence: Doubles


def zonal_sums(maps: MapReader, outlines: Shapes, classes: int) -> ZonalSums:
    count, tree = len(outlines), shapely.STRtree(outlines)
    sums = ZonalSums(np.zeros((count, classes)), np.zeros(count), np.zeros((count, 2, classes)))
    for block in maps.blocks("Measuring plots"):
        box = shapely.box(block.left, block.top, block.right, block.bottom)
        if not len(plots := tree.query(box, "intersects")):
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
    """The columns that follow the plots' own."""
    sums, quantiles = (
        zonal_sums(maps, plots.outlines, len(names)),
        guarantee.conformal.quantiles(level),
    )
    valid, areas = sums.counts.sum(1), shapely.area(plots.outlines)
    seen = valid > _MIN_PIXELS
    shares = np.full((3, *sums.counts.shape), np.nan)
    novel, flags = np.full(len(valid), np.nan), []
    height, width = maps.shape
    inside = shapely.area(shapely.intersection(plots.outlines, shapely.box(0, 0, width, height)))
    for plot, pixels in enumerate(valid):
        if not seen[plot]:
            absent = "nodata" if inside[plot] > _MIN_PIXELS else "outside"
            flags.append([absent if areas[plot] else "no_geometry"])
            continue
        cover, novel[plot] = sums.counts[plot] / pixels, sums.novel[plot] / pixels
        shares[:, plot] = cover, *cover_interval(sums.evidence[plot], quantiles, cover)
        partial = ["partial"] * bool(pixels < _WHOLE * areas[plot])
        flags.append([*partial, *guarantee.flags(pixels, novel[plot])])
    fractions = np.divide(valid, areas, out=np.zeros_like(valid), where=seen).clip(0, 1)
    numbers = {"valid_fraction": fractions.round(6), "area_m2": plots.areas}
    for label, name in enumerate(names):
        for end, values in zip(("", "_low", "_high"), shares[..., label], strict=True):
            numbers[f"{name}_cover{end}"] = values
    numbers["novel_fraction"] = (
        novel if guarantee.max_novel_fraction is not None else novel * np.nan
    )
    columns = {name: np.ma.masked_invalid(values) for name, values in numbers.items()}
    return columns | {"flags": as_column([" ".join(found) for found in flags], object)}


def join(own: Columns, ours: Columns) -> tuple[Columns, list[str]]:
    """Also says which own columns had to give way. A GeoPackage ignores letter case."""
    taken, columns, notes = {name.casefold() for name in ours}, {}, []
    for name, values in own.items():
        free = name
        while free.casefold() in taken:
            free += "_own"
        if free != name:
            notes.append(f"The plots' column {name} is now {free}, since its name was taken.")
        taken.add(free.casefold())
        columns[free] = values
    return {**columns, **ours}, notes


def _overlaps(outline: shapely.Geometry, block: Window) -> tuple[NDArray[np.int64], Doubles]:
    """The block's pixels that it touches, by their flat index, and how much of each it covers."""
    grid = np.broadcast_to(np.uint8(0), block.shape)
    raster = NumPyRasterSource(grid, block.left, -block.bottom, block.right, -block.top)
    upright = shapely.transform(outline, lambda points: points * [1, -1])
    feature = {"type": "Feature", "geometry": upright.__geo_interface__}
    (found,) = exact_extract(raster, feature, ["cell_id", "coverage"])
    pixels, weights = (found["properties"][key] for key in ("cell_id", "coverage"))
    return np.asarray(pixels, np.int64), np.asarray(weights, float)
