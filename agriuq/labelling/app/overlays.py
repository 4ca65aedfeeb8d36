"""Colouring the maps that are laid over the photo: classes, uncertainty and novelty."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.labelling.app.photo_tiles import Rgba
from agriuq.reporting.painting import NOVELTY_RANGE, paint_classes, paint_uncertainty

Overlay = Literal["classes", "total", "novelty"]
"""What is shown: the classes, or the band of that name."""
_NOVEL_COLOUR = 213, 30, 170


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
