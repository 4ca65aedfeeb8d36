"""Each plot's row and range, which a spatial model of a trial needs, from the plots' geometry."""

from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from agriuq.calibration.conformal import Doubles
from agriuq.field.layout.fieldbook import has_positions
from agriuq.field.plots.flights import Season
from agriuq.field.plots.outlines import Plots
from agriuq.geo.grid import Shapes
from agriuq.geo.vector_writing import as_column

_FEWEST_PLOTS = 4
_NEIGHBOURS = 12
_REACH = 0.5
"""How far the centres of the plots in one line may scatter, in plot sizes."""
_LEAST_FILLED = 0.5
"""The share of a grid's places that must hold a plot."""


def with_row_and_range(plots: Plots, season: Season) -> Plots:
    """Return the plots with a row and a range, unless they have positions or form no grid."""
    if not plots.layer:
        return replace(plots, columns={**plots.columns, "range": plots.columns["column"]})
    if has_positions(plots.columns):
        return plots
    is_drawn = ~shapely.is_empty(plots.outlines)
    found = find_grid(in_true_shape(plots.outlines, season)[is_drawn])
    if found is None:
        note = (
            f"The plots in {plots.layer} have no row and range, and form no clear grid. A spatial "
            "model needs those columns, so add them in QGIS, or use agriuq layout."
        )
        return replace(plots, notes=[*plots.notes, note]) if season.is_folder else plots
    places = np.zeros((2, len(is_drawn)), np.int64)
    places[:, is_drawn] = found
    is_taken = {"row", "range"} & {name.casefold() for name in plots.columns}
    names = ("grid_row", "grid_range") if is_taken else ("row", "range")
    added = {name: as_column(own, empty=~is_drawn) for name, own in zip(names, places, strict=True)}
    return replace(plots, columns={**plots.columns, **added, **plots.columns})


def in_true_shape(outlines: Shapes, season: Season) -> Shapes:
    """Stretch outlines in the pixels of the season's base to metres, if it has a CRS."""
    grid = season.base.grid
    return (
        np.asarray(shapely.transform(outlines, lambda at: at * grid.pixel_size[::-1]))
        if grid
        else outlines
    )


def rectangle_sides(shapes: Shapes) -> Doubles:
    """Return two sides of each shape's smallest rectangle as vectors: `(shapes, 2, 2)`."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(shapes)).reshape(-1, 5, 2)
    return np.asarray(np.diff(corners[:, :3], axis=1))


def find_grid(shapes: Shapes) -> NDArray[np.int64] | None:
    """Return the row and range `(2, plots)` of plots that clearly form a grid, at any angle.

    As in `agriuq layout`, both count from 1 at the first plot's corner, and the rows count in the
    direction in which the plots mostly follow each other.
    """
    if len(shapes) < _FEWEST_PLOTS:
        return None
    sides = rectangle_sides(shapes)
    # Four times a side's angle is the same for all sides of a rectangle.
    angle = np.angle(((sides @ [1, 1j]) ** 4 / np.abs(sides @ [1, 1j]) ** 3).sum()) / 4
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    size = np.median(np.abs(sides @ turn).max(1), 0)
    centres = _unskewed(shapely.get_coordinates(shapely.centroid(shapes)) @ turn / size)
    places = np.array([_lines(own) for own in centres.T])
    counts = places.max(1)
    is_single = np.unique(places, axis=1).shape[1] == len(shapes)
    if not (places.all() and is_single and len(shapes) >= _LEAST_FILLED * counts.prod()):
        return None
    is_backwards = 2 * places[:, 0] > counts + 1
    places[is_backwards] = counts[is_backwards, None] + 1 - places[is_backwards]
    moves = np.count_nonzero(np.diff(places), axis=1)
    return places[::-1] if moves[1] > moves[0] else places


def _unskewed(centres: Doubles) -> Doubles:
    """Shear centres `(plots, 2)`, in plot sizes, so that neighbours lie along the axes."""
    _, near = KDTree(centres).query(centres, min(_NEIGHBOURS, len(centres)))
    steps = (centres[near] - centres[:, None]).reshape(-1, 2)
    axes = np.eye(2)
    for axis in (0, 1):
        along = steps[(steps[:, axis] > _REACH) & (np.abs(steps[:, 1 - axis]) < _REACH)]
        if len(along):
            axes[axis] = along.sum(0) / along[:, axis].sum()
    return np.asarray(centres @ np.linalg.inv(axes))


def _lines(places: Doubles) -> NDArray[np.int64]:
    """Number the lines that places along one axis fall into, from 1. Scattered places get 0."""
    ordered = np.sort(places)
    lines = np.split(ordered, np.flatnonzero(np.diff(ordered) > _REACH) + 1)
    is_clear = all(np.ptp(line) < _REACH for line in lines)
    return np.searchsorted([line[0] for line in lines], places, "right") * is_clear
