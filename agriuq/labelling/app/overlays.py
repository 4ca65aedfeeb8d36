"""The maps that are laid over the photo: a model's classes, its uncertainty and its novelty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.field.map_reader import open_maps
from agriuq.geo.windows import Window
from agriuq.labelling.app.photo_tiles import MapTile, Rgba
from agriuq.reporting.painting import NOVELTY_RANGE, paint_classes, paint_uncertainty
from agriuq.uncertainty import Prediction

Overlay = Literal["classes", "total", "novelty"]
"""What is shown: the classes, or the band of that name."""
Predict = Callable[[str, Window, bool], Prediction | None]
"""A model: it takes an image's name, one of its blocks, and whether novelty is wanted."""
_NOVEL_COLOUR = 213, 30, 170


def predicted_values(
    predict: Predict, image: FieldImage, side: int, window: Window, overlay: Overlay
) -> NDArray[np.float32]:
    """Return any window `(height, width)` of a model's map, from the blocks that it touches.

    It is NaN where there is no data, or no such map.
    """
    values = np.full(window.shape, np.nan, np.float32)
    for block in image.grid(side, touching=window):
        prediction = predict(image.name, block, overlay == "novelty")
        band = getattr(prediction, overlay, None)
        if prediction and band is not None:
            shared = block.intersection(window)
            known = np.where(prediction.valid, band, np.nan)
            values[shared.within(window)] = known[shared.within(block)]
    return values


@dataclass(frozen=True)
class FinishedMaps:
    """The maps that `predict` has written for a project's images."""

    folder: Path
    stems: dict[str, str]
    """The start of the names of each image's maps, by the image's name."""

    def values(self, image: FieldImage, tile: MapTile, overlay: Overlay) -> NDArray[np.float32]:
        """Return a tile's part of a map, which is NaN on nodata."""
        if image.name not in self.stems:
            return np.full(tile.shape, np.nan, np.float32)
        with open_maps(self.folder, self.stems[image.name]) as maps:
            classes = maps.classes(tile.window, tile.shape)
            band = classes if overlay == "classes" else maps.band(overlay, tile.window, tile.shape)
        return np.where(classes == IGNORE, np.nan, band).astype(np.float32)


def as_labels(values: NDArray[np.float32]) -> Labels:
    """Return the values of the overlay `classes` as class indices."""
    return np.nan_to_num(values, nan=IGNORE).astype(np.uint8)


def paint_overlay(values: NDArray[np.float32], overlay: Overlay, classes: Sequence[Class]) -> Rgba:
    """Colour a map, and leave it clear on the background and where there is nothing to doubt."""
    if overlay == "classes":
        return paint_labels(as_labels(values), classes)
    if overlay == "total":
        share = np.nan_to_num(values / math.log(len(classes))).clip(0, 1)
        colours, opacity = paint_uncertainty(0.5 + share / 2), (2 * share).clip(0, 1)
    else:
        colours = np.broadcast_to(np.array(_NOVEL_COLOUR, np.uint8), (*values.shape, 3))
        opacity = np.nan_to_num((values - 1) / (NOVELTY_RANGE[1] - 1)).clip(0, 1) ** 0.5
    return np.dstack([colours, (255 * opacity).astype(np.uint8)])


def paint_labels(labels: Labels, classes: Sequence[Class]) -> Rgba:
    """Colour a class map, and leave its background and its nodata clear."""
    shown = (labels != 0) & (labels < len(classes))
    return np.dstack([paint_classes(labels, classes), shown * np.uint8(255)])
