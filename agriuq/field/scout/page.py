"""What the page of `scout` shows: the walk, and each stop's title, reason and picture."""

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from agriuq.field.map_reader import MapReader
from agriuq.field.viewer.scene import BaseMap, Quantity, Scene
from agriuq.geo.grid import Shapes
from agriuq.geo.source import ImageSource
from agriuq.geo.vector_writing import Columns, as_column
from agriuq.geo.windows import Window
from agriuq.reporting.html import embed_within
from agriuq.reporting.painting import paint_classes
from agriuq.run.saved_run import Run

_PICTURE_SIDE = 384
_PICTURES_BYTES = 11e6
"""What the pictures of all stops may take of the page."""


def embed_stop(picture: NDArray[np.uint8], stops: int) -> str:
    """Return the picture of one of so many stops as a data URI."""
    return embed_within(Image.fromarray(picture), _PICTURES_BYTES / stops)


def coordinates(point: shapely.Point) -> str:
    """Return a point in WGS 84 as a phone's map takes it: the latitude, and then the longitude."""
    return f"{point.y:.7f}, {point.x:.7f}"


def walk_scene(base_map: BaseMap, places: Shapes, points: Shapes, columns: Columns) -> Scene:
    """Return the scene of the places in walking order, from what the GeoJSON file holds."""
    quantities = [
        Quantity("stop", columns["order"], is_attribute=True),
        Quantity("latitude, longitude", as_column([coordinates(p) for p in points], object)),
        Quantity("priority", columns["rank"]),
        Quantity("may be wrong", columns["expected_error"], is_share=True),
        Quantity("unfamiliar ground", columns["novel_fraction"], is_share=True),
        Quantity("reason", columns["reason"]),
    ]
    return Scene(base_map, places, quantities, is_route=True)


def picture_of(source: ImageSource, maps: MapReader, place: Window, run: Run) -> NDArray[np.uint8]:
    """Return an RGB picture of a place and its surroundings, beside its predicted classes.

    A white frame marks the place, unless it fills the view.
    """
    margin = max(place.shape) // 2
    view = Window(
        place.top - margin, place.left - margin, place.bottom + margin, place.right + margin
    ).intersection(source.whole)
    zoom = _PICTURE_SIDE / max(view.shape)
    height, width = (max(round(zoom * length), 1) for length in view.shape)
    halves = []
    for pixels in (source.picture(view), paint_classes(maps.classes(view), run.manifest.classes)):
        half = Image.fromarray(pixels[..., :3]).resize((width, height))
        if place != view:
            rows, columns = place.within(view)
            frame = [zoom * edge for edge in (columns.start, rows.start, columns.stop, rows.stop)]
            ImageDraw.Draw(half).rectangle(frame, outline="white", width=2)
        halves.append(np.asarray(half))
    return np.hstack(halves)
