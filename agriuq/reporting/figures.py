"""The matplotlib style of every figure, and helpers that draw images, classes and uncertainty."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.files import publishing_path
from agriuq.reporting.painting import (
    ACCENT,
    NOVELTY_COLOURS,
    NOVELTY_RANGE,
    NOVELTY_TITLE,
    UNCERTAINTY_COLOURS,
    WARNING,
    colormap,
    faint_top,
    paint_classes,
    paint_marks,
)

# After the first, these are from the Okabe-Ito palette, which colour-blind readers tell apart.
LINE_COLOURS = (ACCENT, WARNING, "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` × `height` inches in the reports' style.

    Save it inside the `with` block, because the style applies only there.
    """
    style = {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "legend.frameon": False,
        "figure.dpi": 130,
        # TrueType, since publishers refuse the Type 3 fonts of matplotlib's default.
        "pdf.fonttype": 42,
        # Class and file names are users' text: a dollar sign is no formula.
        "text.parse_math": False,
    }
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        yield Figure((width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1))


def aspect(height: int, width: int) -> float:
    """Return height over width, clamped to a range that fits on a page."""
    return min(max(height / width, 0.3), 1.4)


def save_png(figure: Figure, path: Path) -> None:
    """Write a figure to a PNG file atomically."""
    with publishing_path(path) as draft:
        figure.savefig(draft, format="png")


def show_picture(axes: Axes, pixels: NDArray[np.uint8], title: str) -> None:
    """Draw an image `(height, width, channels)` with a title and no axes."""
    axes.imshow(pixels)
    axes.set_title(title)
    axes.set_axis_off()


def show_classes(
    axes: Axes, labels: NDArray[np.uint8], classes: Sequence[Class], title: str
) -> None:
    """Draw a class map `(height, width)` in the classes' colours."""
    show_picture(axes, paint_classes(labels, classes), title)


def show_uncertainty(
    axes: Axes, nats: NDArray[np.float32], title: str, top: float | None = None
) -> None:
    """Draw an uncertainty map `(height, width)` with a colour bar from 0 to `top` nats.

    Without `top`, the scale ends at the map's `faint_top`.
    """
    top = faint_top(nats) if top is None else top
    _show_with_colorbar(axes, nats, colormap(UNCERTAINTY_COLOURS), 0, top, f"{title} (nats)")


def show_novelty(axes: Axes, novelty: NDArray[np.float32]) -> None:
    """Draw a map `(height, width)` of the novelty score.

    It is blue where the input is in-distribution, white at the threshold of 1, and red where it is
    out-of-distribution.
    """
    _show_with_colorbar(axes, novelty, colormap(NOVELTY_COLOURS), *NOVELTY_RANGE, NOVELTY_TITLE)


def show_score(axes: Axes, values: NDArray[np.float32], title: str) -> None:
    """Draw a map `(height, width)` of an unbounded score, scaled to its central 99% of values."""
    low, top = np.nanpercentile(values, [0.5, 99.5])
    _show_with_colorbar(axes, values, colormap(UNCERTAINTY_COLOURS), low, top, title)


def show_marks(axes: Axes, image: NDArray[np.uint8], marks: NDArray[np.bool_], title: str) -> None:
    """Draw a faded grey copy of an image, with the mask `marks` `(height, width)` in orange."""
    show_picture(axes, paint_marks(image, marks), title)


def _show_with_colorbar(
    axes: Axes, values: NDArray[np.float32], colours: Colormap, low: float, top: float, title: str
) -> None:
    shown = axes.imshow(values, cmap=colours, vmin=low, vmax=top)
    axes.figure.colorbar(shown, axes.inset_axes((1.02, 0.05, 0.03, 0.9)))
    axes.set_title(title)
    axes.set_axis_off()
