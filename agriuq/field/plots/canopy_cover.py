"""Zonal statistics: each plot's canopy cover by class, with a conformal interval and flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles, cover_sums
from agriuq.calibration.guarantee import ConformalGuarantee, MappedArea, Verdict
from agriuq.calibration.tolerance import ChangeMap
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.band_means import PixelValues
from agriuq.field.plots.outlines import Plots
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.windows import Window
from agriuq.run.manifest import NoveltyFit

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
    values: Doubles
    """The sums of each further value, and of its valid pixels: `(2, plots, values, classes)`."""

    @cached_property
    def valid(self) -> Doubles:
        """The pixels with data: `(plots,)`."""
        return np.asarray(self.counts.sum(1))

    @cached_property
    def has_data(self) -> NDArray[np.bool_]:
        """Whether each plot has more data than a sliver."""
        return self.valid > _MIN_PIXELS

    @cached_property
    def cover(self) -> Doubles:
        """Each class's share of the pixels with data, or NaN: `(plots, classes)`."""
        return _ratio(self.counts, self.valid[:, None])

    @cached_property
    def novel_fraction(self) -> Doubles:
        """The out-of-distribution share of the pixels with data, or NaN: `(plots,)`."""
        return _ratio(self.novel, self.valid)

    @cached_property
    def means(self) -> Doubles:
        """The mean of each value over each class's pixels, or NaN: `(plots, values, classes)`."""
        return _ratio(*self.values)


def zonal_sums(
    maps: MapReader, outlines: Shapes, classes: int, further: Sequence[PixelValues] = ()
) -> ZonalSums:
    """Sum the maps and any further values inside each outline, block by block.

    The outlines are in pixel coordinates, and `classes` is the number of classes.
    """
    count = len(outlines)
    tree = shapely.STRtree(outlines)
    sums = ZonalSums(
        counts=np.zeros((count, classes)),
        novel=np.zeros(count),
        evidence=np.zeros((count, 2, classes)),
        values=np.zeros((2, count, sum(len(each.names) for each in further), classes)),
    )
    for block in maps.blocks("Measuring plots"):
        plots = tree.query(window_box(block), "intersects")
        if not len(plots):
            continue
        labels, novel = maps.classes(block).ravel(), maps.novel(block).ravel()
        evidence = maps.evidence(block).reshape(classes, -1) if maps.has_evidence else None
        values = [band.ravel() for each in further for band in each.read(block)]
        for plot in plots:
            pixels, weights = _overlaps(outlines[plot], block)
            own = labels[pixels]
            sums.counts[plot] += np.bincount(own, weights, IGNORE)[:classes]
            sums.novel[plot] += weights[novel[pixels]].sum()
            if evidence is not None:
                sums.evidence[plot] += cover_sums(evidence[:, pixels], weights)
            for place, band in enumerate(values):
                known = np.isfinite(band[pixels])
                terms = weights[known] * band[pixels][known], weights[known]
                sums.values[:, plot, place] += [
                    np.bincount(own[known], term, IGNORE)[:classes] for term in terms
                ]
    return sums


def judge_plots(
    plots: Plots, sums: ZonalSums, guarantee: ConformalGuarantee, changes: ChangeMap, level: float
) -> list[Verdict]:
    """Return each plot's cover intervals at `level`, or the reasons why it has none.

    Where most of a flight is not covered, the plots that seem to be have slipped through, and so
    lose their intervals too.
    """
    verdicts = [Verdict([]) for _ in plots.outlines]
    for plot in np.flatnonzero(sums.has_data):
        area = MappedArea(
            pixels=sums.valid[plot],
            evidence=sums.evidence[plot],
            cover=sums.cover[plot],
            novel_fraction=sums.novel_fraction[plot],
            change=changes.within(plots.outlines[plot]),
        )
        verdicts[plot] = guarantee.judge(area, level)
    is_kept = np.array([verdict.ends is not None for verdict in verdicts])
    is_judged = sums.has_data & ["size" not in verdict.flags for verdict in verdicts]
    if 2 * is_kept.sum() < is_judged.sum():
        for plot in np.flatnonzero(is_kept):
            verdicts[plot] = Verdict(["flight"])
    return verdicts


def flag_novel_plots(sums: ZonalSums, fit: NoveltyFit | None) -> list[Verdict]:
    """Return the verdicts of a run without a calibration, which knows only what is novel."""
    is_novel = sums.novel_fraction > (fit.warning_fraction if fit else np.inf)
    return [Verdict(["novel"] if novel else []) for novel in is_novel]


def cover_columns(
    plots: Plots, sums: ZonalSums, names: Sequence[str], verdicts: Sequence[Verdict]
) -> dict[str, Doubles]:
    """Return the valid fraction, the area, and each class's cover with its interval."""
    ends = np.full((2, *sums.counts.shape), np.nan)
    for plot, verdict in enumerate(verdicts):
        if verdict.ends is not None:
            ends[:, plot] = verdict.ends
    fractions = np.where(sums.has_data, _ratio(sums.valid, shapely.area(plots.outlines)), 0)
    numbers = {"valid_fraction": fractions.clip(0, 1).round(6), "area_m2": plots.areas}
    for label, name in enumerate(names):
        for suffix, values in zip(("", "_low", "_high"), (sums.cover, *ends), strict=True):
            numbers[f"{name}_cover{suffix}"] = values[:, label]
    return numbers


def data_flags(plots: Plots, sums: ZonalSums, extent: shapely.Polygon) -> list[list[str]]:
    """Return each plot's flags for its outline and missing data. `extent` is the orthomosaic's."""
    areas = shapely.area(plots.outlines)
    inside = shapely.area(shapely.intersection(plots.outlines, extent))
    flags = []
    for plot, pixels in enumerate(sums.valid):
        if sums.has_data[plot]:
            flags.append(["partial"] if pixels < _MIN_VALID_FRACTION * areas[plot] else [])
        else:
            absent = "nodata" if inside[plot] > _MIN_PIXELS else "outside"
            flags.append([absent if areas[plot] else "no_geometry"])
    for plot in plots.repaired:
        flags[plot].append("repaired")
    return flags


def _ratio(sums: Doubles, pixels: Doubles) -> Doubles:
    """Divide by a number of pixels, with NaN where there are none."""
    return np.asarray(sums / np.where(pixels > _MIN_PIXELS, pixels, np.nan))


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
