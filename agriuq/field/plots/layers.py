"""The layers beside the plot table: a point for each counted plant, and a line for each gap."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.flights import Season
from agriuq.field.plots.gaps import GAP_STYLE
from agriuq.field.plots.long_table import long_table
from agriuq.field.plots.measuring import FlightResult
from agriuq.geo.grid import Shapes, apply_affine, reproject
from agriuq.geo.vector_writing import as_column, stack_columns, write_layer


def write_plants(path: Path, season: Season, results: Sequence[FlightResult]) -> None:
    """Write a point for each counted plant, in the CRS of the season's base."""
    points, tables = [], []
    for result in results:
        orthomosaic, parts = result.orthomosaic, []
        pixel_area = orthomosaic.grid.pixel_area if orthomosaic.grid else np.nan
        for name, stand in result.stands.items():
            plants = stand.plants
            points.append(_placed(shapely.points(plants.centroids), orthomosaic, season))
            parts.append(
                {
                    "plot": result.plots.ids[stand.plots],
                    "class": as_column([name] * len(stand.plots), object),
                    "area_m2": np.ma.masked_invalid(plants.pixels * pixel_area),
                    "confidence": as_column(plants.confidence.round(4)),
                    "merged": as_column(plants.merged, empty=np.isnan(plants.pixels)),
                }
            )
        tables.append(stack_columns(parts))
    crs = season.base.crs
    write_layer(path, np.concatenate(points), crs, long_table(season, tables), "Point")


def write_gaps(path: Path, season: Season, results: Sequence[FlightResult]) -> None:
    """Write a line for each gap, in the CRS of the season's base, and their QGIS style."""
    lines, tables = [], []
    for result in results:
        parts = []
        for name, gaps in result.spacings.items():
            lines.append(_placed(gaps.lines, result.orthomosaic, season))
            parts.append(
                {
                    "plot": result.plots.ids[gaps.plots],
                    "class": as_column([name] * len(gaps.plots), object),
                    "length_m": np.ma.masked_invalid(gaps.lengths),
                    "missing": as_column(gaps.missing),
                    "spacing_m": np.ma.masked_invalid(gaps.usual),
                }
            )
        tables.append(stack_columns(parts))
    crs = season.base.crs
    write_layer(path, np.concatenate(lines), crs, long_table(season, tables), "LineString")
    path.with_suffix(".qml").write_text(GAP_STYLE, "utf-8")


def _placed(shapes: Shapes, flight: Orthomosaic, season: Season) -> Shapes:
    """Convert geometries from a flight's pixels to where the reference shows the same ground."""
    transform = flight.aligned_grid.transform if flight.aligned_grid else flight.transform
    return reproject(apply_affine(transform, shapes), flight.crs, season.base.crs)
