"""The page that `plots` writes, and its maps of cover."""

import matplotlib
import numpy as np
import shapely
from matplotlib.collections import PatchCollection
from numpy.typing import NDArray
from shapely.plotting import patch_from_polygon

from agriuq.classes import Class
from agriuq.field.map_reader import MapReader
from agriuq.field.page import FieldPage, class_backdrop, show_backdrop
from agriuq.geo.grid import Shapes
from agriuq.geo.vector_writing import Columns, as_rows
from agriuq.reporting.figures import WARNING, aspect, new_figure
from agriuq.reporting.html import embed

_MAX_ROWS, _MAX_MAPS, _MAX_OWN_COLUMNS = 2000, 8, 4


def write_plots_page(
    page: FieldPage, maps: MapReader, outlines: Shapes, own: Columns, ours: Columns
) -> None:
    plants, behind = page.run.manifest.classes[1:], class_backdrop(maps, page.run)
    figures = {c.name: _cover_maps(maps, behind, outlines, ours, c) for c in plants[:_MAX_MAPS]}
    shown = {name: column[:_MAX_ROWS] for name, column in {**own, **ours}.items()}
    table = {"own": list(own)[:_MAX_OWN_COLUMNS], "rows": as_rows(shown), "count": len(outlines)}
    page.write("plots", plants=plants, figures=figures, **table)


def _cover_maps(
    maps: MapReader, backdrop: NDArray[np.uint8], outlines: Shapes, ours: Columns, plant: Class
) -> str:
    cover, low, high = (ours[f"{plant.name}_cover{end}"] for end in ("", "_low", "_high"))
    drawn = ~shapely.is_empty(outlines)
    patches = [patch_from_polygon(outline) for outline in outlines[drawn]]
    flagged = np.asarray(ours["flags"][drawn] != "")
    edges = np.where(flagged, WARNING, "white").tolist()
    lines = min(1.2, 20 / (len(patches) + 1) ** 0.5) * (1 + 1.5 * flagged)
    panels = {"Cover": (cover, "viridis"), "Width of the interval": (high - low, "magma")}
    with new_figure(10.5, 4.4 * aspect(*maps.shape) + 0.6) as figure:
        for axes, (title, (values, name)) in zip(
            figure.subplots(1, 2), panels.items(), strict=True
        ):
            show_backdrop(axes, maps, backdrop, 0.25, title)
            colours = matplotlib.colormaps[name].with_extremes(bad="0.8")
            shown = PatchCollection(patches, cmap=colours, edgecolors=edges, linewidths=lines)
            shown.set_array(values[drawn])
            shown.set_clim(0, max(values.filled(0).max(), 1e-3))
            axes.add_collection(shown)
            bar = axes.inset_axes((1.02, 0.05, 0.03, 0.9))
            figure.colorbar(shown, bar, format=lambda share, _: f"{100 * share:.3g}%")
        return embed(figure)
