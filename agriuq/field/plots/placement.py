"""Noticing that the plots of a flight may not lie on their own plants."""

from agriuq.field.alignment.season import UNALIGNED
from agriuq.field.map_reader import MapReader
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.plots.outlines import Plots


def placement_flags(orthomosaic: Orthomosaic, plots: Plots, maps: MapReader) -> list[str]:
    """Return the flags that all plots of a flight get for where they lie."""
    return [UNALIGNED] if orthomosaic.alignment and orthomosaic.alignment.doubt else []
