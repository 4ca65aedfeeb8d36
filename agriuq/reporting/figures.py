"""The one look of every figure, and the ways in which maps are drawn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from numpy.typing import NDArray

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.files import publishing_path

ACCENT, MUTED, WARNING = "#1b7a5a", "#77808a", "#d55e00"
# Okabe and Ito's, which colour-blind readers tell apart.
LINE_COLOURS = (ACCENT, WARNING, "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
UNCERTAINTY_COLOURS = "magma"
_NODATA = 225


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """A figure of that many inches. Save it inside the block, where the style holds."""
    style = {
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "legend.frameon": False,
        "figure.dpi": 130,
        # Class and file names are users' text: a dollar sign is no formula.
        "text.parse_math": False,
    }
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        yield Figure((width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1))


def aspect(height: int, width: int) -> float:
    """Height over width, kept to what a page can hold."""
    return min(max(height / width, 0.3), 1.4)


def save_png(figure: Figure, path: Path) -> None:
    with publishing_path(path) as draft:
        figure.savefig(draft, format="png")


def show_picture(axes: Axes, pixels: NDArray[np.uint8], title: str) -> None:
    axes.imshow(pixels)
    axes.set_title(title)
    axes.set_axis_off()


def show_classes(
    axes: Axes, labels: NDArray[np.uint8], classes: Sequence[Class], title: str
) -> None:
    show_picture(axes, paint_classes(labels, classes), title)


def add_legend(figure: Any, classes: Sequence[Class], place: str, columns: int) -> None:
    patches = [Patch(facecolor=entry.hex, edgecolor=MUTED) for entry in classes]
    figure.legend(patches, [entry.name for entry in classes], loc=place, ncols=columns)


def paint_classes(labels: NDArray[np.uint8], classes: Sequence[Class]) -> NDArray[np.uint8]:
    table = np.full((IGNORE + 1, 3), _NODATA, np.uint8)
    table[: len(classes)] = [entry.colour for entry in classes]
    return table[labels]


def paint_uncertainty(share: NDArray[np.floating]) -> NDArray[np.uint8]:
    """From 0–1."""
    return np.asarray(_ramp(UNCERTAINTY_COLOURS)(share, bytes=True))[..., :3]


def show_uncertainty(
    axes: Axes, nats: NDArray[np.float32], title: str, top: float | None = None
) -> None:
    """Without a `top`, the map sets its own scale: epistemic is too faint on the total's."""
    if top is None:
        known = nats[~np.isnan(nats)]
        top = max(float(np.percentile(known, 99.5)) if known.size else 0, 0.01)
    _show_scale(axes, nats, _ramp(UNCERTAINTY_COLOURS), 0, top, f"{title} (nats)")


def show_novelty(axes: Axes, novelty: NDArray[np.float32]) -> None:
    """Blue where it is familiar, white at the threshold and red beyond."""
    _show_scale(axes, novelty, _ramp("RdBu_r"), 0.75, 1.25, "Novelty: above 1 is unlike training")


def show_score(axes: Axes, values: NDArray[np.float32], title: str) -> None:
    """Of a score that has no natural ends."""
    low, top = np.nanpercentile(values, [0.5, 99.5])
    _show_scale(axes, values, _ramp(UNCERTAINTY_COLOURS), low, top, title)


def show_marks(axes: Axes, image: NDArray[np.uint8], marks: NDArray[np.bool_], title: str) -> None:
    faded = 150 + 0.4 * image[..., :3].mean(2, keepdims=True)
    marked = np.where(marks[..., None], 255 * np.array(to_rgb(WARNING)), faded)
    show_picture(axes, marked.astype(np.uint8), title)


def _ramp(name: str) -> Colormap:
    return matplotlib.colormaps[name].with_extremes(bad=str(_NODATA / 255))


def _show_scale(
    axes: Axes, values: NDArray[np.float32], colours: Colormap, low: float, top: float, title: str
) -> None:
    shown = axes.imshow(values, cmap=colours, vmin=low, vmax=top)
    axes.figure.colorbar(shown, axes.inset_axes((1.02, 0.05, 0.03, 0.9)))
    axes.set_title(title)
    axes.set_axis_off()
