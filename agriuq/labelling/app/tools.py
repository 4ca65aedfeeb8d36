"""The page's tools: the brush, the eraser, the click on a whole plant, and the trial's layout."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from pydantic import BaseModel, Field, FiniteFloat
from rasterio import Affine
from scipy import ndimage

from agriuq.config.projects import PLOTS
from agriuq.config.schema import IGNORE
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import MAX_WIDTH, Stroke
from agriuq.errors import UserError, printable
from agriuq.field.layout.trial import save_plots
from agriuq.field.plots.outlines import read_plots
from agriuq.geo.grid import Shapes, apply_affine, window_box, window_transform
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window
from agriuq.labelling.app.project_maps import MapSource, ProjectMaps
from agriuq.labelling.commands import Command
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.stroke_files import as_line

_PLANT_REACH = 256
"""How many pixels a clicked plant may extend from the click."""
_TOLERANCE = 0.25
"""How many pixels a saved line may lie from the pointer's path."""

Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]
_UNMOVED = Affine.identity()
_MOST_SHOWN = 10_000
_Metres = Annotated[FiniteFloat, Field(ge=0)]


class ToolUse(BaseModel):
    """One use of a tool, as the page sends it. Its points and width are in the image's pixels."""

    tool: Literal["brush", "eraser", "plant"]
    image: int
    points: list[tuple[Coordinate, Coordinate]] = Field(min_length=1, max_length=20_000)
    width: float = Field(gt=0, le=MAX_WIDTH)
    label: int = Field(ge=0)
    window: int | None = None
    """The number of the open check window, whose labels then change instead of the strokes."""
    source: MapSource = "live"


def use_tool(use: ToolUse, image: FieldImage, maps: ProjectMaps) -> None:
    """Change the project of those maps as a tool says."""
    project = maps.project
    if use.label >= len(project.classes):
        raise InvalidEditError("That class is gone. Choose another.")
    line = as_line(use.points).simplify(_TOLERANCE)
    if not line.intersects(window_box(image.whole)):
        raise InvalidEditError("That lies beside the photo.")
    label = use.label
    if use.tool == "eraser":
        label = 0 if use.window is None else project.undrawn_label(use.window)
    stroke = Stroke(image.name, line, use.width, project.names[label])
    if use.tool == "plant":
        stroke = replace(stroke, shape=_clicked_plant(use, image, maps))
    if use.window is not None:
        project.paint_window(use.window, stroke)
    elif use.tool == "eraser":
        project.erase(stroke)
    else:
        project.paint(stroke)


def _clicked_plant(use: ToolUse, image: FieldImage, maps: ProjectMaps) -> shapely.Geometry:
    """Return the outline of the connected plant pixels at the click, as the page shows them."""
    column, row = map(int, use.points[0])
    soil = 0
    if use.window is not None:
        window = maps.project.window(use.window).window
        labels = maps.project.window_labels(use.window)
        soil = maps.project.undrawn_label(use.window)
    else:
        top, left = row - _PLANT_REACH, column - _PLANT_REACH
        window = image.whole.intersection(
            Window(top, left, row + _PLANT_REACH, column + _PLANT_REACH)
        )
        labels = maps.classes(maps.ready_source(use.source), image, window)
    plants, _ = ndimage.label((labels != soil) & (labels != IGNORE))
    is_inside = window.intersects(Window(row, column, row + 1, column + 1))
    clicked = plants[row - window.top, column - window.left] if is_inside else 0
    if not clicked:
        raise InvalidEditError("The map has no plant there. Paint it with the brush.")
    corner = window_transform(window)
    ((outline, _),) = rasterio.features.shapes(plants, plants == clicked, transform=corner)
    return shapely.geometry.shape(outline)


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
