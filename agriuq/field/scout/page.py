"""The page that `scout` writes, and its pictures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from agriuq.field.map_reader import MapReader
from agriuq.field.page import FieldPage, class_backdrop, show_backdrop
from agriuq.geo.source import ImageSource
from agriuq.geo.windows import Window
from agriuq.reporting.figures import aspect, new_figure
from agriuq.reporting.html import embed
from agriuq.reporting.painting import paint_classes
from agriuq.run.saved_run import Run

_PICTURE_SIDE = 384


def write_scout_page(
    page: FieldPage,
    stops: Sequence[tuple[str, object, str]],
    walk: tuple[MapReader, NDArray[np.float64]] | None = None,
) -> None:
    """Write the report: the chosen places or photos, and a map of the walk if there is one.

    Each stop is a title, a reason and a picture's data URI. `walk` holds the maps and the stops'
    `(x, y)` pixel coordinates `(stops, 2)`, in walking order.
    """
    page.write("scout", stops=stops, route=_route_map(*walk, page.run) if walk else None)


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


def _route_map(maps: MapReader, points: NDArray[np.float64], run: Run) -> str:
    """Return a data URI of the class map with the numbered stops, joined in walking order."""
    with new_figure(8, 7.6 * aspect(*maps.shape) + 0.6) as figure:
        axes = figure.subplots()
        show_backdrop(axes, maps, class_backdrop(maps, run), 0.4, "")
        axes.plot(*points.T, color="black", linewidth=1.2)
        disc = {"boxstyle": "circle,pad=0.25", "facecolor": "white"}
        for number, (x, y) in enumerate(points, 1):
            axes.text(x, y, str(number), ha="center", va="center", fontsize=8, bbox=disc)
        return embed(figure)
