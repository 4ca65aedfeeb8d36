"""What `plots --spacing` measures: the gaps, doubles and spacing in each plot's rows."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from agriuq.calibration.conformal import Doubles
from agriuq.config.schema import IGNORE
from agriuq.counting.rows import find_rows
from agriuq.counting.spacing import DOUBLE, GAP, coefficient_of_variation, missing_plants
from agriuq.field import map_reader
from agriuq.field.map_reader import MapReader
from agriuq.field.plots.stand_counts import StandCount, as_off_border_points
from agriuq.geo.grid import GeoGrid, Shapes, window_box
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.progress import track

GAP_STYLE = """\
<qgis version="3.22" styleCategories="Symbology">
  <renderer-v2 type="singleSymbol">
    <symbols>
      <symbol type="line" name="0" alpha="1">
        <layer class="SimpleLine" enabled="1">
          <Option type="Map">
            <Option type="QString" name="line_color" value="255,45,149,255"/>
            <Option type="QString" name="line_width" value="0.8"/>
            <Option type="QString" name="line_width_unit" value="MM"/>
            <Option type="QString" name="capstyle" value="flat"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
</qgis>
"""
"""The QGIS style of the gaps' lines, in their colour on the page."""


@dataclass(frozen=True, eq=False)
class PlantSpacing:
    """The spacing of one class's plants in the plots of one flight.

    Lengths are in metres on the ground, or NaN if the orthomosaic is not georeferenced.
    """

    has_rows: NDArray[np.bool_]
    """Whether each plot shows rows. `doubles` and `cv` mean nothing for the others."""
    doubles: NDArray[np.int64]
    cv: Doubles
    """Each plot's coefficient of variation of its singles."""
    lines: Shapes
    """A line from plant to plant for each gap, in the orthomosaic's pixel coordinates."""
    plots: NDArray[np.int64]
    """The index of each gap's plot."""
    lengths: Doubles
    """Each gap's length along its row."""
    usual: Doubles
    """The usual spacing in each gap's plot."""
    missing: NDArray[np.int64]
    """The plants that each gap lacks."""

    @classmethod
    def measure(
        cls, stand: StandCount, outlines: Shapes, maps: MapReader, grid: GeoGrid | None
    ) -> "PlantSpacing":
        """Find the rows of each plot, and measure them. The outlines are in pixel coordinates."""

        def on_ground(shapes: Shapes) -> Shapes:
            return grid.to_crs(shapes, grid.metric_crs) if grid else shapes

        in_pixels = as_off_border_points(stand.plants.centroids)
        points, grounds = shapely.get_coordinates(on_ground(in_pixels)), on_ground(outlines)
        by_plot = np.split(np.argsort(stand.plots, kind="stable"), np.cumsum(stand.counts)[:-1])
        usual, cv = np.full((2, len(outlines)), np.nan)
        doubles = np.zeros(len(outlines), np.int64)
        gap_pairs, gap_lengths = [np.zeros((0, 2), int)], [np.zeros(0)]
        for plot in track("Finding rows", range(len(outlines))):
            rows = find_rows(points[by_plot[plot]], shapely.get_coordinates(grounds[plot]))
            if rows:
                usual[plot] = rows.usual_spacing
                cv[plot] = coefficient_of_variation(rows.spacings, rows.usual_spacing)
                doubles[plot] = (rows.spacings < DOUBLE * rows.usual_spacing).sum()
                is_gap = rows.spacings > GAP * rows.usual_spacing
                gap_pairs.append(by_plot[plot][rows.pairs[is_gap]])
                gap_lengths.append(rows.spacings[is_gap])

        pairs, lengths = np.concatenate(gap_pairs), np.concatenate(gap_lengths)
        plots = stand.plots[pairs[:, 0]]
        lines = shapely.linestrings(shapely.get_coordinates(in_pixels)[pairs])
        all_plants = on_ground(as_off_border_points(stand.found))
        shapely.prepare([*outlines, *grounds])
        is_seen = shapely.covers(outlines[plots], lines) & ~_crosses_nodata(lines, maps)
        is_seen &= ~_is_filled_from_outside(points[pairs], usual[plots], grounds[plots], all_plants)
        lines, plots, lengths = lines[is_seen], plots[is_seen], lengths[is_seen]
        metres = 1 if grid else np.nan
        return cls(
            has_rows=~np.isnan(usual),
            doubles=doubles,
            cv=cv,
            lines=lines,
            plots=plots,
            lengths=metres * lengths,
            usual=metres * usual[plots],
            missing=missing_plants(lengths, usual[plots]),
        )

    def columns(self, name: str, is_georeferenced: bool) -> Columns:
        """Return the table's columns for the class of that name, with a row for each plot."""
        count, no_rows = len(self.has_rows), ~self.has_rows
        metres = np.bincount(self.plots, self.lengths, count)
        return {
            f"{name}_gaps": as_column(np.bincount(self.plots, minlength=count), np.int64, no_rows),
            f"{name}_gap_m": as_column(metres, float, no_rows | (not is_georeferenced)),
            f"{name}_doubles": as_column(self.doubles, np.int64, no_rows),
            f"{name}_spacing_cv": np.ma.masked_invalid(self.cv),
        }


def _crosses_nodata(lines: Shapes, maps: MapReader) -> NDArray[np.bool_]:
    """Tell for each line in pixel coordinates whether it passes over a pixel without data."""
    crosses, tree = np.zeros(len(lines), bool), shapely.STRtree(lines)
    for block in maps.whole.split(map_reader.SIDE, map_reader.SIDE):
        box = window_box(block)
        near = tree.query(box, "intersects")
        if not len(near):
            continue
        nodata = maps.classes(block) == IGNORE
        if nodata.any():
            parts = shapely.segmentize(shapely.intersection(lines[near], box), 0.5)
            samples, owners = shapely.get_coordinates(parts, return_index=True)
            pixels = (samples[:, ::-1] - [block.top, block.left]).astype(int)
            rows, columns = pixels.clip(0, np.subtract(block.shape, 1)).T
            crosses[near[owners[nodata[rows, columns]]]] = True
    return crosses


def _is_filled_from_outside(
    ends: Doubles, usual: Doubles, outlines: Shapes, plants: Shapes
) -> NDArray[np.bool_]:
    """Tell for each gap whether a plant stands in it that lies just outside its plot's outline.

    That is so where a plot's border runs along a row. `ends` are `(gaps, 2, 2)`.
    """
    step = ends[:, 1] - ends[:, 0]
    inwards = step * (0.7 * usual / np.linalg.norm(step, axis=1))[:, None]
    middles = shapely.linestrings(np.stack([ends[:, 0] + inwards, ends[:, 1] - inwards], 1))
    gaps, near = shapely.STRtree(plants).query(middles, "dwithin", DOUBLE * usual)
    is_outside = ~shapely.intersects(outlines[gaps], plants[near])
    return np.isin(np.arange(len(ends)), gaps[is_outside])
