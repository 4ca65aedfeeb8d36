"""The page that `plots` writes, and its maps of canopy cover."""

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
from agriuq.reporting.figures import aspect, new_figure
from agriuq.reporting.html import embed
from agriuq.reporting.painting import WARNING

_MAX_ROWS, _MAX_MAPS, _MAX_OWN_COLUMNS = 2000, 8, 4


def write_plots_page(
    page: FieldPage, maps: MapReader, outlines: Shapes, own: Columns, computed: Columns
) -> None:
    """Write the report: maps of canopy cover for the foreground classes, and the plot table.

    `own` holds the plots' attributes, and `computed` the columns that `tabulate` gives.
    """
    plants = page.run.manifest.classes[1:]
    backdrop = class_backdrop(maps, page.run)
    figures = {
        plant.name: _cover_maps(maps, backdrop, outlines, computed, plant)
        for plant in plants[:_MAX_MAPS]
    }
    shown = {name: column[:_MAX_ROWS] for name, column in {**own, **computed}.items()}
    page.write(
        "plots",
        plants=plants,
        figures=figures,
        own=list(own)[:_MAX_OWN_COLUMNS],
        rows=as_rows(shown),
        count=len(outlines),
    )


def _cover_maps(
    maps: MapReader, backdrop: NDArray[np.uint8], outlines: Shapes, computed: Columns, plant: Class
) -> str:
    """Return a data URI of two maps: each plot's cover by one class, and its interval's width."""
    cover = computed[f"{plant.name}_cover"]
    low = computed[f"{plant.name}_cover_low"]
    high = computed[f"{plant.name}_cover_high"]
    has_outline = ~shapely.is_empty(outlines)
    patches = [patch_from_polygon(outline) for outline in outlines[has_outline]]
    flagged = np.asarray(computed["flags"][has_outline] != "")
    edges = np.where(flagged, WARNING, "white").tolist()
    line_widths = min(1.2, 20 / (len(patches) + 1) ** 0.5) * (1 + 1.5 * flagged)
    panels = {"Canopy cover": (cover, "viridis"), "Width of the interval": (high - low, "magma")}
    with new_figure(10.5, 4.4 * aspect(*maps.shape) + 0.6) as figure:
        for axes, (title, (values, colormap)) in zip(
            figure.subplots(1, 2), panels.items(), strict=True
        ):
            show_backdrop(axes, maps, backdrop, 0.25, title)
            colours = matplotlib.colormaps[colormap].with_extremes(bad="0.8")
            collection = PatchCollection(
                patches, cmap=colours, edgecolors=edges, linewidths=line_widths
            )
            collection.set_array(values[has_outline])
            collection.set_clim(0, max(values.filled(0).max(), 1e-3))
            axes.add_collection(collection)
            bar = axes.inset_axes((1.02, 0.05, 0.03, 0.9))
            figure.colorbar(collection, bar, format=lambda share, _: f"{100 * share:.3g}%")
        return embed(figure)
