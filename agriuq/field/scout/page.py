"""The page that `scout` writes, and its pictures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from agriuq.field.map_reader import MapReader
from agriuq.field.page import FieldPage, class_backdrop, show_backdrop
from agriuq.geo.source import ImageSource
from agriuq.geo.windows import Window
from agriuq.reporting.figures import aspect, new_figure, paint_classes
from agriuq.reporting.html import embed
from agriuq.run.saved_run import Run

_PICTURE = 384


def write_scout_page(
    page: FieldPage,
    stops: Sequence[tuple[str, object, str]],
    walk: tuple[MapReader, NDArray[np.float64]] | None = None,
) -> None:
    """Each stop has a title, a reason and an embedded picture. The walk is in columns and rows."""
    page.write("scout", stops=stops, route=_route_map(*walk, page.run) if walk else None)


def picture_of(source: ImageSource, maps: MapReader, place: Window, run: Run) -> NDArray[np.uint8]:
    """The place in a frame, with what is around it, beside the same in classes."""
    margin = max(place.shape) // 2
    top, left = max(place.top - margin, 0), max(place.left - margin, 0)
    bottom, right = (
        min(place.bottom + margin, source.height),
        min(place.right + margin, source.width),
    )
    view = Window(top, left, bottom, right)
    zoom = _PICTURE / max(view.shape)
    height, width = (max(round(zoom * length), 1) for length in view.shape)
    halves = []
    for pixels in (source.picture(view), paint_classes(maps.classes(view), run.manifest.classes)):
        half = Image.fromarray(pixels[..., :3]).resize((width, height))
        if place != view:
            rows, columns = place.within(view)
            frame = [zoom * at for at in (columns.start, rows.start, columns.stop, rows.stop)]
            ImageDraw.Draw(half).rectangle(frame, outline="white", width=2)
        halves.append(np.asarray(half))
    return np.hstack(halves)


def _route_map(maps: MapReader, points: NDArray[np.float64], run: Run) -> str:
    with new_figure(8, 7.6 * aspect(*maps.shape) + 0.6) as figure:
        axes = figure.subplots()
        show_backdrop(axes, maps, class_backdrop(maps, run), 0.4, "")
        axes.plot(*points.T, color="black", linewidth=1.2)
        disc = {"boxstyle": "circle,pad=0.25", "facecolor": "white"}
        for number, (x, y) in enumerate(points, 1):
            axes.text(x, y, str(number), ha="center", va="center", fontsize=8, bbox=disc)
        return embed(figure)
