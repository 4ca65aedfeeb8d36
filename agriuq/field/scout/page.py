"""What the page of `scout` shows: the walk, and each stop's title, reason and picture."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from agriuq.field.map_reader import MapReader
from agriuq.field.viewer.scene import BaseMap, Quantity, Scene
from agriuq.geo.grid import Shapes
from agriuq.geo.source import ImageSource
from agriuq.geo.vector_writing import Columns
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


def walk_scene(base_map: BaseMap, places: Shapes, columns: Columns) -> Scene:
    """Return the scene of the places in walking order, from the columns of the GeoJSON file."""
    quantities = [
        Quantity("stop", columns["order"]),
        Quantity("rank", columns["rank"]),
        Quantity("expected error", columns["expected_error"], is_share=True),
        Quantity("out-of-distribution", columns["novel_fraction"], is_share=True),
        Quantity("reason", columns["reason"]),
    ]
    return Scene(base_map, places, columns["order"], quantities, is_route=True)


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
