"""Drawing `<stem>_preview.png`, which shows an image beside its maps.

It is drawn with Pillow, since a matplotlib figure takes longer than predicting a small photo.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.geo.photos import without_pixel_limit
from agriuq.geo.resampling import resize_nearest
from agriuq.geo.source import ImageSource, Pixels, visible
from agriuq.geo.thumbnails import Thumbnails
from agriuq.inference.predictor import Predictor
from agriuq.reporting.painting import (
    MUTED,
    NODATA_GREY,
    NOVELTY_COLOURS,
    NOVELTY_RANGE,
    NOVELTY_TITLE,
    UNCERTAINTY_COLOURS,
    Picture,
    faint_top,
    paint_classes,
    paint_marks,
    paint_uncertainty,
)
from agriuq.uncertainty import Prediction

if TYPE_CHECKING:
    from agriuq.mapping.points import MappedPlants

THUMBNAIL_SIDE = 800
_SIDES = 400, 640
"""The least and the greatest side of one map in the preview. Small photos get small previews."""
_LINE, _GAP, _BAR_HEIGHT = 24, 16, 10
_DOT_RADII = 2, 5
"""The radius below which a plant is drawn as one pixel, and the greatest radius of its dot."""


@dataclass(frozen=True, eq=False)
class _Subplot:
    """One map of the preview, with the colour map and the two ends of its colour bar, if any."""

    title: str
    picture: Picture
    bar: tuple[str, float, float] | None = None

    @classmethod
    def of_values(
        cls, title: str, values: Pixels, low: float, top: float, colours: str = UNCERTAINTY_COLOURS
    ) -> "_Subplot":
        """Return a map of values, with a colour bar from `low` to `top`."""
        picture = paint_uncertainty((values - low) / (top - low), colours)
        return cls(title, picture, (colours, low, top))


def preview_maps(prediction: Prediction) -> dict[str, Pixels]:
    """Return the maps of a prediction that the preview shows."""
    names = "classes", "total", "epistemic", "novelty", "review"
    maps = {name: getattr(prediction, name) for name in names}
    return {name: values for name, values in maps.items() if values is not None}


def blank_thumbnails(predictor: Predictor, source: ImageSource) -> Thumbnails:
    """Return a thumbnail of nothing but nodata for each of a run's `preview_maps`."""
    blanks: dict[str, np.generic] = {
        "classes": np.uint8(IGNORE),
        "total": np.float32("nan"),
        "epistemic": np.float32("nan"),
    }
    if "novelty" in predictor.backend.shapes:
        blanks["novelty"] = np.float32("nan")
    if predictor.calibration:
        blanks["review"] = np.False_
    return Thumbnails(source, THUMBNAIL_SIDE, blanks)


def draw_preview(
    path: Path,
    title: str,
    source: ImageSource,
    thumbnails: Thumbnails,
    classes: Sequence[Class],
    cover: Mapping[int, float],
    plants: Mapping[int, "MappedPlants"],
) -> None:
    """Save a PNG of the image, its classes, its plants and its uncertainty.

    The legend has the `cover` and the count of the `plants`, which are both by class index. Without
    cover, the plants are drawn on the image in place of the classes. The review and novelty maps
    get a third column where the run has them.
    """
    longest = max(source.height, source.width)
    side = int(np.clip(longest / 2, *_SIDES))
    height, width = (max(1, round(length * side / longest)) for length in source.whole.shape)
    maps = {name: resize_nearest(thumbnails[name], (height, width)) for name in thumbnails}
    image = visible(source.as_uint8(resize_nearest(source.sample()[0], (height, width)))).copy()
    image[maps["classes"] == IGNORE] = NODATA_GREY
    ground = paint_classes(maps["classes"], classes) if cover else image
    subject = ("Classes and plants" if plants else "Classes") if cover else "Plants"
    found = _Subplot(subject, _with_dots(ground, plants, classes, side / longest))
    rows = _subplots(_Subplot(title, image), found, maps, len(classes))

    column_width, row_height = max(width, _SIDES[0]) + _GAP, height + 2 * _LINE + _GAP
    page_width = _GAP + column_width * max(map(len, rows))
    legend = _lay_out(_legend(classes, cover, plants), page_width)
    top = legend[-1][2] + _LINE + _GAP // 2
    page = Image.new("RGB", (page_width, top + len(rows) * row_height), "white")
    pen = ImageDraw.Draw(page)
    for entry, x, y in legend:
        pen.rectangle((x, y + 2, x + 14, y + 16), entry.hex, MUTED)
        _write(pen, x + 20, y, entry.name)
    for row, subplots in enumerate(rows):
        for column, subplot in enumerate(subplots):
            _draw(page, subplot, _GAP + column * column_width, top + row * row_height, column_width)
    page.save(path, "PNG", compress_level=1)


def _legend(
    classes: Sequence[Class], cover: Mapping[int, float], plants: Mapping[int, "MappedPlants"]
) -> list[Class]:
    """Return the classes that have a cover or a count, with those figures after their names."""
    legend = []
    for label, entry in enumerate(classes):
        figures = [f"{cover[label]:.1%}"] if label in cover else []
        figures += [f"{plants[label].totals.count:,} counted"] if label in plants else []
        if figures:
            legend.append(Class(f"{entry.name} {', '.join(figures)}", entry.colour))
    return legend


def _with_dots(
    ground: Picture, plants: Mapping[int, "MappedPlants"], classes: Sequence[Class], scale: float
) -> Picture:
    """Return a picture, which has `scale` times the input's size, with a dot on each plant."""
    picture = Image.fromarray(ground)
    pen = ImageDraw.Draw(picture)
    for label, own in plants.items():
        places = (np.argwhere(own.dots) + 0.5) * np.divide(ground.shape[:2], own.dots.shape)
        radius = min(round(1.5 * own.sigma * scale), _DOT_RADII[1])
        for y, x in places.astype(int).tolist():
            if radius < _DOT_RADII[0]:
                pen.point((x, y), "white")
            else:
                box = x - radius, y - radius, x + radius, y + radius
                pen.ellipse(box, classes[label].hex, "white")
    return np.asarray(picture)


def _subplots(
    image: _Subplot, found: _Subplot, maps: Mapping[str, Pixels], classes: int
) -> list[list[_Subplot]]:
    """Return the preview's two rows of maps, which begin with the image and what was found."""
    first = [image, found]
    if "review" in maps:
        first.append(_Subplot("To check", paint_marks(image.picture, maps["review"])))
    epistemic = maps["epistemic"]
    second = [
        _Subplot.of_values("Total uncertainty (nats)", maps["total"], 0, math.log(classes)),
        _Subplot.of_values(
            "Epistemic: where members disagree (nats)", epistemic, 0, faint_top(epistemic)
        ),
    ]
    if "novelty" in maps:
        second.append(
            _Subplot.of_values(NOVELTY_TITLE, maps["novelty"], *NOVELTY_RANGE, NOVELTY_COLOURS)
        )
    return [first, second]


def _draw(page: Image.Image, subplot: _Subplot, x: int, y: int, room: int) -> None:
    """Draw a map under its title and over its colour bar, in a column that is `room` wide."""
    pen = ImageDraw.Draw(page)
    title = subplot.title
    while _font().getlength(title) > room - _GAP:
        title = f"{title[:-2]}…"
    _write(pen, x, y, title)
    page.paste(Image.fromarray(subplot.picture), (x, y + _LINE))
    if subplot.bar:
        colours, low, top = subplot.bar
        y += _LINE + len(subplot.picture) + 4
        ramp = np.linspace(0, 1, 200)[None].repeat(_BAR_HEIGHT, 0)
        page.paste(Image.fromarray(paint_uncertainty(ramp, colours)), (x + 40, y + 4))
        _write(pen, x, y, f"{low:.2f}")
        _write(pen, x + 46 + ramp.shape[1], y, f"{top:.2f}")


def _lay_out(legend: Sequence[Class], page_width: int) -> list[tuple[Class, int, int]]:
    """Return each entry of the legend with its x and y, in as many lines as it takes."""
    placed = []
    x, y = _GAP, _GAP // 2
    for entry in legend:
        width = round(_font().getlength(entry.name)) + 20 + _GAP
        if x > _GAP and x + width > page_width:
            x, y = _GAP, y + _LINE
        placed.append((entry, x, y))
        x += width
    return placed


def _write(pen: ImageDraw.ImageDraw, x: int, y: int, text: str) -> None:
    with without_pixel_limit():  # Pillow holds even the picture of a line of text to it.
        pen.text((x, y), " ".join(text.split()), "black", _font())


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Return the font of the reports' figures, which has far more letters than Pillow's own."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 15)
