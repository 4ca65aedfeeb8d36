"""The canopy height and volume of each class in each plot, from a digital surface model (DSM)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.canopy_cover import ZonalSums, pixel_overlaps
from agriuq.field.plots.height.elevation_models import HeightModels
from agriuq.field.plots.height.ground import GroundLevel, SoilSamples
from agriuq.geo.grid import Shapes, window_box
from agriuq.geo.vector_writing import Columns

NO_GROUND, NO_SURFACE = "no_ground", "no_surface"
"""The flags of a plot with too little of the ground, or of the DSM, under its plants."""
_PERCENTILES = 50, 95
_LEAST_SHARE = 0.9
"""The share of a plot's plants on which the DSM and the ground must be known."""
_NOTABLE_SCATTER, _MOST_SCATTER = 0.02, 0.1
"""The metres by which a DSM's soil may depart from the DTM, without a note and at all."""
_NOTABLE_RISE = 0.03
"""The `SoilSamples.rise` from which the samples themselves may be off by 2 cm."""
_LOWEST_CROP, _TALLEST_CROP, _TALLEST_IN_PIXELS = 0.01, 6, 100
"""The metres between which a flight's plants are credible. Trees come with coarser pixels."""


@dataclass(frozen=True, eq=False)
class CanopyHeights:
    """The heights of the plants above the ground, in one flight's plots."""

    figures: Doubles
    """The median, the 95th percentile and the volume, or NaN: `(plots, classes, 3)`."""
    lacks: dict[str, NDArray[np.bool_]]
    """Whether each plot lacks something, by the flag."""
    notes: Sequence[str] = ()

    @classmethod
    def measure(
        cls, models: HeightModels, maps: MapReader, outlines: Shapes, sums: ZonalSums
    ) -> "CanopyHeights":
        """Measure the plots, whose `outlines` are in the flight's pixels."""
        figures = np.full((*sums.counts.shape, 3), np.nan)
        if not (models.surface and sums.has_data.any()):
            return cls(figures, {NO_GROUND if models.lacks_terrain else NO_SURFACE: sums.has_data})
        ground, notes = _find_ground(models, maps, outlines[sums.has_data])
        on_surface, on_ground = np.zeros((2, len(outlines)))
        for plot, tally in _tally_plots(maps, models, ground, outlines):
            on_surface[plot] = tally.on_surface
            for label, (heights, pixels) in tally.histograms.items():
                ranks = np.divide(_PERCENTILES, 100) * pixels.sum()
                percentiles = heights[np.searchsorted(pixels.cumsum(), ranks)]
                area = sums.counts[plot, label] * models.pixel**2
                figures[plot, label] = *percentiles, np.average(heights, weights=pixels) * area
                on_ground[plot] += pixels.sum()
        figures[(sums.counts == 0) & sums.has_data[:, None], 2] = 0
        no_surface = on_surface < _LEAST_SHARE * sums.counts[:, 1:].sum(1)
        no_ground = on_ground < _LEAST_SHARE * on_surface
        figures[no_surface, :, 2] = figures[no_ground] = np.nan
        notes += _check_tops(models, figures[..., 1], sums.counts)
        return cls(figures.clip(0), {NO_GROUND: no_ground, NO_SURFACE: no_surface}, notes)

    def columns(self, classes: Sequence[str]) -> Columns:
        """Return the table's columns, for each class but the background."""
        keys = *(f"height_p{percentile}" for percentile in _PERCENTILES), "volume_m3"
        return {
            f"{name}_{key}": np.ma.masked_invalid(self.figures[:, label, place])
            for label, name in enumerate(classes[1:], 1)
            for place, key in enumerate(keys)
        }

    def flags(self, plot: int) -> list[str]:
        """Return why a plot's figures are empty or of a part of it, if they are."""
        return [flag for flag, plots in self.lacks.items() if plots[plot]]


@dataclass
class _HeightTally:
    """The heights of one plot's plants so far. It grows with their range, and not their number."""

    on_surface: float = 0
    """The pixels of plants that the DSM covers."""
    histograms: dict[int, tuple[Doubles, Doubles]] = field(default_factory=dict)
    """For each class, its heights to the millimetre in rising order, and the pixels of each."""

    def add(self, label: int, heights: Doubles, pixels: Doubles) -> None:
        """Add the heights of some pixels of a class, with each one's overlap with the plot."""
        earlier, their_pixels = self.histograms.get(label, ([], []))
        rounded = np.append(earlier, heights.astype(float).round(3))
        distinct, places = np.unique(rounded, return_inverse=True)
        totals = np.bincount(places, np.append(their_pixels, pixels))
        self.histograms[label] = distinct, totals.astype(float)


def _tally_plots(
    maps: MapReader, models: HeightModels, ground: GroundLevel, outlines: Shapes
) -> Iterator[tuple[int, _HeightTally]]:
    """Yield each plot's index and heights, once the blocks have passed it."""
    tree, bottoms = shapely.STRtree(outlines), shapely.bounds(outlines)[:, 3]
    tallies: dict[int, _HeightTally] = {}
    for block in maps.blocks("Measuring heights"):
        for plot in [plot for plot in tallies if bottoms[plot] < block.top]:
            yield plot, tallies.pop(plot)
        plots = tree.query(window_box(block), "intersects").tolist()
        if not plots:
            continue
        labels, (surface, relative) = maps.classes(block).ravel(), models.read(block)
        on_plants = (labels > 0) & (labels != IGNORE) & np.isfinite(surface).ravel()
        heights = (relative - ground.read(block)).ravel()
        for plot in plots:
            pixels, weights = pixel_overlaps(outlines[plot], block)
            tally = tallies.setdefault(plot, _HeightTally())
            tally.on_surface += weights[on_plants[pixels]].sum()
            known = on_plants[pixels] & np.isfinite(heights[pixels]) & (weights > 0)
            pixels, weights = pixels[known], weights[known]
            for label in np.unique(labels[pixels]).tolist():
                own = labels[pixels] == label
                tally.add(label, heights[pixels[own]], weights[own])
    yield from tallies.items()


def _find_ground(
    models: HeightModels, maps: MapReader, outlines: Shapes
) -> tuple[GroundLevel, list[str]]:
    """Return the ground, and notes on what makes it doubtful."""
    assert models.surface
    soil, dsm, notes = SoilSamples.take(maps, models), models.surface.given, []
    if soil.rise > _NOTABLE_RISE:
        notes.append(
            f"Even in the widest gaps, the soil in {dsm} rises by {100 * soil.rise:.0f} cm towards "
            "the plants. If the model smears the plants, the heights may be too low. If those "
            "are ridges, they count as height, unless --ground shows them."
        )
    if not models.terrain:
        return GroundLevel.interpolated(soil), notes
    ground = GroundLevel.planar(soil, shapely.total_bounds(outlines).clip(0, maps.shape[::-1] * 2))
    is_kept = ground.scatter <= _MOST_SCATTER
    if ground.scatter > _NOTABLE_SCATTER:
        notes.append(
            f"The soil in {dsm} departs from {models.terrain.given} by about "
            f"{100 * ground.scatter:.0f} cm, besides an offset and a tilt, so the heights "
            f"{'may be off by as much' if is_kept else 'are empty'}. Check that both hold "
            "elevations of this field, in the units that they name, or leave out --ground."
        )
    return replace(ground, known=ground.known & is_kept), notes


def _check_tops(models: HeightModels, tops: Doubles, pixels: Doubles) -> list[str]:
    """Refuse heights that cannot be metres, and return a note if there is no height at all.

    `tops` are the 95th percentiles and `pixels` the areas, both `(plots, classes)`.
    """
    known = np.isfinite(tops)
    if not (models.surface and known.any()):
        return []
    top = np.average(tops[known], weights=pixels[known])
    if not models.surface.unit and top > max(_TALLEST_CROP, _TALLEST_IN_PIXELS * models.pixel):
        raise models.surface.unit_error(f"would make the plants {top:.0f} m tall")
    note = (
        f"The plants do not stand above the soil in {models.surface.given}. Unless they are "
        "seedlings, check that it is this flight's surface model, and no terrain model."
    )
    return [note] if top < _LOWEST_CROP else []
