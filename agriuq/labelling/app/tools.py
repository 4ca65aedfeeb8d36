"""The page's tools: the brush, the eraser, and the click on a whole plant."""

from dataclasses import replace
from typing import Annotated, Literal

import rasterio.features
import shapely
import shapely.geometry
from pydantic import BaseModel, Field
from scipy import ndimage

from agriuq.config.schema import IGNORE
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.strokes import MAX_WIDTH, Stroke
from agriuq.geo.grid import window_box, window_transform
from agriuq.geo.windows import Window
from agriuq.labelling.app.project_maps import MapSource, ProjectMaps
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.stroke_files import as_line

_PLANT_REACH = 256
"""How many pixels a clicked plant may extend from the click."""
_TOLERANCE = 0.25
"""How many pixels a saved line may lie from the pointer's path."""

Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]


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
        project.paint_window(use.window, stroke, is_eraser=use.tool == "eraser")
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
