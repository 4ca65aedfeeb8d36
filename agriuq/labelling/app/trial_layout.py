"""The trial's layout, as the page makes it from four clicked corners."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import shapely.geometry
from pydantic import BaseModel, Field, FiniteFloat
from rasterio import Affine

from agriuq.config.projects import PLOTS
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.errors import UserError, printable
from agriuq.field.layout.trial import save_plots
from agriuq.field.plots.outlines import read_plots
from agriuq.geo.grid import Shapes, apply_affine
from agriuq.geo.images import open_raster
from agriuq.labelling.commands import Command

_UNMOVED = Affine.identity()
_MOST_SHOWN = 10_000
_Metres = Annotated[FiniteFloat, Field(ge=0)]


class ClickedLayout(BaseModel):
    """The options of `agriuq layout`, with the corners in the orthomosaic's pixel coordinates."""

    corners: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=4, max_length=4)
    rows: int = Field(ge=1)
    ranges: int = Field(ge=1)
    alley: tuple[_Metres, _Metres] = 0, 0
    border: _Metres = 0
    serpentine: bool = False
    fieldbook: str = ""

    def lay(
        self, mosaic: FieldImage, folder: Path, save: bool, to_shown: Affine = _UNMOVED
    ) -> dict[str, Any]:
        """Return the plots to draw, their size and warnings, and the command. `save` saves them.

        `to_shown` leads from the orthomosaic's pixels to those of the flight that the page shows.
        """
        if not mosaic.is_mosaic:
            raise UserError("Plots are laid out on an orthomosaic, and not on photos.")
        with open_raster(mosaic.path) as raster:
            transform = raster.dataset.transform @ ~to_shown
        corners = np.column_stack(transform @ np.transpose(self.corners))
        options = self.model_dump(exclude_defaults=True) | {"corners": corners}
        # The page shows the warnings, which would otherwise fill the terminal as a corner moves.
        plots = Command("layout", [mosaic.path], options).call(progress=lambda _: None)
        if save:  # Unlike `force`, this refuses to lose the columns that a user has added.
            save_plots(plots, folder / PLOTS)
        return {
            "plots": _drawn(apply_affine(~transform, plots.shapes), plots.columns["plot"].tolist()),
            "size": plots.size,
            "warnings": [printable(warning) for warning in plots.warnings],
            "command": Command("layout", [mosaic.path], options | {"out": folder / PLOTS}).line,
        }


def saved_plots(
    mosaic: FieldImage, folder: Path, to_shown: Affine = _UNMOVED
) -> list[dict[str, Any]]:
    """Return the plots of the project's file to draw, or none if it has no such file."""
    if not (mosaic.is_mosaic and (folder / PLOTS).exists()):
        return []
    with open_raster(mosaic.path) as raster:
        plots = read_plots(folder / PLOTS, None, raster.dataset, None)
    return _drawn(apply_affine(to_shown, plots.outlines), plots.ids.tolist())


def _drawn(outlines: Shapes, labels: list[object]) -> list[dict[str, Any]]:
    return [
        {"label": str(label), "area": shapely.geometry.mapping(outline)}
        for outline, label in zip(outlines[:_MOST_SHOWN], labels, strict=False)
        if not outline.is_empty
    ]
