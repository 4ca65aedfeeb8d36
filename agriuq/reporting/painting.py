"""The project's colours, and painting maps in them as arrays of pixels."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, to_rgb
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE

Picture = NDArray[np.uint8]
"""An RGB image `(height, width, 3)`."""

ACCENT, MUTED, WARNING = "#1b7a5a", "#77808a", "#d55e00"
UNCERTAINTY_COLOURS, NOVELTY_COLOURS = "magma", "RdBu_r"
NOVELTY_RANGE, NOVELTY_TITLE = (0.75, 1.25), "Novelty: above 1 is unlike training"
NODATA_GREY = 225


def colormap(name: str) -> Colormap:
    """Return a matplotlib colour map that draws NaN in the grey of nodata."""
    return matplotlib.colormaps[name].with_extremes(bad=str(NODATA_GREY / 255))


def paint_classes(labels: NDArray[np.uint8], classes: Sequence[Class]) -> Picture:
    """Colour a class map `(height, width)`, with nodata in grey."""
    table = np.full((IGNORE + 1, 3), NODATA_GREY, np.uint8)
    table[: len(classes)] = [entry.colour for entry in classes]
    return table.take(labels, 0)


def paint_uncertainty(share: NDArray[np.floating], colours: str = UNCERTAINTY_COLOURS) -> Picture:
    """Colour a map `(height, width)` that is scaled to 0–1."""
    return np.asarray(colormap(colours)(share, bytes=True))[..., :3]


def paint_marks(image: NDArray[np.uint8], marks: NDArray[np.bool_]) -> Picture:
    """Return a faded grey copy of an image, with the mask `marks` `(height, width)` in orange."""
    faded = 150 + 0.4 * image[..., :3].mean(2, keepdims=True)
    marked = np.where(marks[..., None], 255 * np.array(to_rgb(WARNING)), faded)
    return np.asarray(marked, np.uint8)


def faint_top(nats: NDArray[np.float32]) -> float:
    """Return the end of a colour scale for epistemic uncertainty: the map's 99.5th percentile.

    On the scale of total uncertainty, it would be too faint to see.
    """
    valid = nats[~np.isnan(nats)]
    return max(float(np.percentile(valid, 99.5)) if valid.size else 0, 0.01)
