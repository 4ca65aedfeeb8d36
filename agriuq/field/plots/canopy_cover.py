"""Zonal statistics: the canopy cover by class of each plot, and of the whole field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles, Evidence, cover_sums
from agriuq.calibration.field_cover import WindowSample, corrected_cover, unchecked_cover
from agriuq.calibration.stored import StoredErrors
from agriuq.config.schema import IGNORE
from agriuq.datasets.fingerprint import count_labels
from agriuq.field.cells import CellGrid
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.band_means import PixelValues
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.geo.windows import Window
from agriuq.mapping.mapper import MapSummary
from agriuq.threads import map_ahead

_FEWEST_WINDOWS = 9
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

    @classmethod
    def zeros(cls, plots: int, classes: int, values: int) -> "ZonalSums":
        """Return the sums over no pixel."""
        shapes = (plots, classes), (plots,), (plots, 2, classes), (2, plots, values, classes)
        return cls(*map(np.zeros, shapes))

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

    def valid_fraction(self, outlines: Shapes) -> Doubles:
        """Return the share of each plot's outline that has data: `(plots,)`."""
        fractions = np.where(self.has_data, _ratio(self.valid, shapely.area(outlines)), 0)
        return np.asarray(fractions.clip(0, 1).round(6))

    def data_flags(self, outlines: Shapes, whole: Window) -> list[list[str]]:
        """Return each plot's flags for missing data, on an orthomosaic that spans `whole`."""
        areas = shapely.area(outlines)
        inside = shapely.area(shapely.intersection(outlines, window_box(whole)))
        flags = []
        for plot, pixels in enumerate(self.valid):
            if self.has_data[plot]:
                flags.append(["partial"] if pixels < _MIN_VALID_FRACTION * areas[plot] else [])
            else:
                absent = "nodata" if inside[plot] > _MIN_PIXELS else "outside"
                flags.append([absent if areas[plot] else "no_geometry"])
        return flags


def zonal_sums(
    maps: MapReader, outlines: Shapes, classes: int, further: Sequence[PixelValues] = ()
) -> ZonalSums:
    """Sum the maps and any further values inside each outline, block by block.

    The outlines are in pixel coordinates, and `classes` is the number of classes.
    """
    tree, values = shapely.STRtree(outlines), sum(len(each.names) for each in further)

    def read_blocks() -> Iterator[_Block]:
        for block in maps.blocks("Measuring plots"):
            plots = tree.query(window_box(block), "intersects")
            if len(plots):
                evidence = maps.evidence(block).reshape(classes, -1) if maps.has_evidence else None
                bands = [band.ravel() for each in further for band in each.read(block)]
                labels, novel = maps.classes(block).ravel(), maps.novel(block).ravel()
                yield _Block(block, plots, labels, novel, evidence, bands)

    sums = ZonalSums.zeros(len(outlines), classes, values)
    for plots, part in map_ahead(
        lambda block: (block.plots, block.sums(outlines, classes)), read_blocks(), maps.workers
    ):
        sums.counts[plots] += part.counts
        sums.novel[plots] += part.novel
        sums.evidence[plots] += part.evidence
        sums.values[:, plots] += part.values
    return sums


@dataclass(frozen=True, eq=False)
class _Block:
    """The flattened maps of one block, with the indices of the plots that reach it."""

    window: Window
    plots: NDArray[np.int64]
    labels: NDArray[np.uint8]
    novel: NDArray[np.bool_]
    evidence: Evidence | None
    values: Sequence[NDArray[np.floating]]

    def sums(self, outlines: Shapes, classes: int) -> ZonalSums:
        """Return the sums of its own plots, out of all `outlines`."""
        sums = ZonalSums.zeros(len(self.plots), classes, len(self.values))
        for plot, outline in enumerate(outlines[self.plots]):
            pixels, weights = pixel_overlaps(outline, self.window)
            own = self.labels.take(pixels)
            sums.counts[plot] = np.bincount(own, weights, IGNORE)[:classes]
            sums.novel[plot] = weights[self.novel.take(pixels)].sum()
            if self.evidence is not None:
                sums.evidence[plot] = cover_sums((e.take(pixels) for e in self.evidence), weights)
            for place, band in enumerate(self.values):
                known = np.isfinite(band[pixels])
                terms = weights[known] * band[pixels][known], weights[known]
                sums.values[:, plot, place] = [
                    np.bincount(own[known], term, IGNORE)[:classes] for term in terms
                ]
        return sums


@dataclass(frozen=True, eq=False)
class WholeField:
    """The cover of one flight's whole field by class, corrected by any check windows on it."""

    names: list[str]
    predicted: Doubles
    """The map's own cover, `(classes,)`."""
    corrected: Doubles
    """The corrected cover with the ends of its interval, `(3, classes)`, or NaN."""
    windows: int

    @classmethod
    def measure(
        cls, orthomosaic: Orthomosaic, maps: MapReader, summary: MapSummary, level: float
    ) -> "WholeField":
        """Return the field's cover. The field is the check windows' outline, or all with data."""
        names, errors = orthomosaic.predictor.class_names, orthomosaic.mapper.errors
        field = np.array([summary.cover[name] for name in names], float)
        sample = _own_windows(summary, errors)
        if not (errors and errors.conformal and sample and summary.valid_pixels):
            return cls(names, field, np.full((3, len(names)), np.nan), 0)
        outline = shapely.from_wkb(sample.outline.tobytes())
        if not outline.covers(window_box(maps.whole)):
            (field,) = _shares(zonal_sums(maps, np.array([outline]), len(names)).counts)
        windows = (maps.classes(Window(*place)) for place in sample.places.tolist())
        predicted = _shares(np.array([count_labels(classes, len(names)) for classes in windows]))
        assert errors.conformal.covers is not None
        labelled = errors.conformal.covers[:, 0]
        pixels = errors.conformal.shapes[:, 2].astype(float)
        cells = _cell_counts(maps, outline, float(np.sqrt(pixels.max())), len(names))
        unchecked = unchecked_cover(cells, predicted)
        corrected = corrected_cover(field, labelled, predicted, pixels, level, unchecked)
        return cls(names, field, corrected, len(pixels))

    @property
    def columns(self) -> Columns:
        """The table with a row for each class."""
        values = self.predicted, *self.corrected
        keys = "predicted_cover", "cover", "cover_low", "cover_high"
        return {
            "class": as_column(self.names, object),
            **{key: np.ma.masked_invalid(own) for key, own in zip(keys, values, strict=True)},
            "windows": as_column([self.windows] * len(self.names)),
        }

    def finding(self, subject: str, level: float) -> str:
        """Return sentences on the cover of each class but the background."""
        shares = zip(self.names[1:], np.nan_to_num(self.predicted[1:]), strict=True)
        mapped = ", ".join(f"{share:.2%} {name}" for name, share in shares)
        if not self.windows:
            return (
                f"{subject} is mapped as {mapped}. For an interval on that, calibrate on at least "
                f"{_FEWEST_WINDOWS} checked windows of this very file."
            )
        covers, lacking = [], []
        for name, (cover, low, high) in zip(self.names[1:], self.corrected.T[1:], strict=True):
            if np.isnan(low):
                covers.append(f"{cover:.2%} {name}")
                lacking.append(name)
            else:
                covers.append(f"{cover:.2%} {name} ({low:.2%} to {high:.2%})")
        text = (
            f"{subject} is mapped as {mapped}. The {self.windows} checked windows correct that to "
            f"{', '.join(covers)}"
        )
        text += f", with {100 * level:g}% intervals." if len(lacking) < len(covers) else "."
        text += (
            " Quote that for the field. The plots' figures are the map's, without this correction, "
            "so quote each with its own interval, which allows for the map's errors."
        )
        if lacking:
            text += (
                f" There is no interval for {' or '.join(lacking)}, since no window shows how far "
                "the map is off there. Check more windows, and calibrate again."
            )
        return text


def _own_windows(summary: MapSummary, errors: StoredErrors | None) -> WindowSample | None:
    """Return the calibration's check windows, if they are enough and lie on the mapped file."""
    sample = errors.windows if errors else None
    if not sample or len(sample.places) < _FEWEST_WINDOWS:
        return None
    return sample if sample.mosaic.tobytes().hex() == summary.content else None


def _cell_counts(maps: MapReader, outline: shapely.Geometry, side: float, classes: int) -> Doubles:
    """Return each class's pixels in the squares of that side that meet an outline."""
    grid = CellGrid(maps.shape, (side, side))
    counts = grid.zeros(classes)
    for block in maps.blocks():
        labels = maps.classes(block)
        for label, sums in enumerate(counts):
            grid.add(sums, block, labels == label)
    rows, columns = np.nonzero(counts.any(0))
    inside = shapely.intersects(outline, grid.boxes(rows, columns))
    return np.asarray(counts[:, rows[inside], columns[inside]].T, float)


def _shares(counts: Doubles) -> Doubles:
    return np.asarray(counts / np.maximum(counts.sum(1, keepdims=True), 1))


def _ratio(sums: Doubles, pixels: Doubles) -> Doubles:
    """Divide by a number of pixels, with NaN where there are none."""
    return np.asarray(sums / np.where(pixels > _MIN_PIXELS, pixels, np.nan))


def pixel_overlaps(outline: shapely.Geometry, block: Window) -> tuple[NDArray[np.int64], Doubles]:
    """Return the flat indices of the block's pixels under an outline, and their overlap in 0–1."""
    grid = np.broadcast_to(np.uint8(0), block.shape)
    raster = NumPyRasterSource(grid, block.left, -block.bottom, block.right, -block.top)
    # exactextract's y axis points up and pixel rows count down, so y is negated.
    upright = shapely.transform(outline, lambda points: points * [1, -1])
    feature = {"type": "Feature", "geometry": upright.__geo_interface__}
    (result,) = exact_extract(raster, feature, ["cell_id", "coverage"])
    properties = result["properties"]
    return np.asarray(properties["cell_id"], np.int64), np.asarray(properties["coverage"], float)
