"""The page that `scout` writes, and its pictures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from agriuq.field.map_reader import MapReader
from agriuq.field.page import FieldPage
from agriuq.field.viewer.backdrop import Backdrop
from agriuq.field.viewer.scene import Quantity, Scene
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


def walk_scene(backdrop: Backdrop, places: Shapes, columns: Columns) -> Scene:
    """Return the scene of the places in walking order, from the columns of the GeoJSON file."""
    quantities = [
        Quantity("stop", columns["order"]),
        Quantity("rank", columns["rank"]),
        Quantity("expected error", columns["expected_error"], is_share=True),
        Quantity("out-of-distribution", columns["novel_fraction"], is_share=True),
        Quantity("reason", columns["reason"]),
    ]
    return Scene(backdrop, places, columns["order"], quantities, is_route=True)


def write_scout_page(
    page: FieldPage, stops: Sequence[tuple[str, object, str]], walk: Scene | None = None
) -> None:
    """Write the report: the chosen places or photos, and a map of the walk if there is one.

    Each stop is a title, a reason and a picture's data URI.
    """
    page.write("scout", [walk] if walk else [], stops=stops)


def picture_of(source: ImageSource, maps: MapReader, place: Window, run: Run) -> NDArray[np.uint8]:
    """Return an RGB picture of a place and its surroundings, beside its predicted classes.

    A white frame marks the place, unless it fills the view.
    """
    margin = max(place.shape) // 2
    view = Window(
        max(place.top - margin, 0),
        max(place.left - margin, 0),
        min(place.bottom + margin, source.height),
        min(place.right + margin, source.width),
    )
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
