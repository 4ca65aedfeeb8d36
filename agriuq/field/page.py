"""The pages of `plots`, `spray` and `scout`, and their figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from shapely.plotting import patch_from_polygon

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import Maps
from agriuq.field.spray.prescription import DECISIONS, Prescription
from agriuq.geo.grid import Shapes
from agriuq.geo.source import Source
from agriuq.geo.vector_writing import Columns, as_rows
from agriuq.geo.windows import Window
from agriuq.reporting.figures import ACCENT, WARNING, add_legend, aspect, drawing, paint_classes
from agriuq.reporting.html import embed, write_page
from agriuq.run.saved_run import Run

_MOST_ROWS, _MOST_MAPS, _MOST_OWN_COLUMNS = 2000, 8, 4
_PICTURE = 384
_NOVEL = Class("novel", (0, 114, 178))


@dataclass(frozen=True)
class Page:
    """What each of the three has at its top."""

    path: Path
    source: str
    run: Run
    notes: Sequence[str]
    findings: Sequence[str]

    def write(self, kind: str, **values: Any) -> None:
        run = {"run": self.run.path.resolve().name, "manifest": self.run.manifest}
        texts = {"name": self.source, "texts": self.notes, "findings": self.findings}
        write_page(
            self.path, f"field/{kind}/page.html", stem=self.path.stem, **run, **texts, **values
        )


def write_plots_page(page: Page, maps: Maps, outlines: Shapes, own: Columns, ours: Columns) -> None:
    plants, behind = page.run.manifest.classes[1:], _backdrop(maps, page.run)
    figures = {c.name: _cover_maps(maps, behind, outlines, ours, c) for c in plants[:_MOST_MAPS]}
    shown = {name: column[:_MOST_ROWS] for name, column in {**own, **ours}.items()}
    table = {"own": list(own)[:_MOST_OWN_COLUMNS], "rows": as_rows(shown), "count": len(outlines)}
    page.write("plots", plants=plants, figures=figures, **table)


def write_spray_page(
    page: Page, maps: Maps, plan: Prescription, savings: Mapping[float, float]
) -> None:
    page.write(
        "spray", map=_spray_map(maps, page.run, plan), curve=_saving_curve(savings, plan.miss)
    )


def write_scout_page(
    page: Page,
    stops: Sequence[tuple[str, object, str]],
    walk: tuple[Maps, NDArray[np.float64]] | None = None,
) -> None:
    """Each stop has a title, a reason and an embedded picture. The walk is in columns and rows."""
    page.write("scout", stops=stops, route=_route_map(*walk, page.run) if walk else None)


def picture_of(source: Source, maps: Maps, place: Window, run: Run) -> NDArray[np.uint8]:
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


def _backdrop(maps: Maps, run: Run) -> NDArray[np.uint8]:
    return paint_classes(maps.overview(1000), run.manifest.classes)


def _show(axes: Axes, maps: Maps, backdrop: NDArray[np.uint8], strength: float, title: str) -> None:
    height, width = maps.shape
    axes.imshow(backdrop, extent=(0, width, height, 0), alpha=strength)
    axes.set(title=title, xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()


def _cover_maps(
    maps: Maps, backdrop: NDArray[np.uint8], outlines: Shapes, ours: Columns, plant: Class
) -> str:
    cover, low, high = (ours[f"{plant.name}_cover{end}"] for end in ("", "_low", "_high"))
    drawn = ~shapely.is_empty(outlines)
    patches = [patch_from_polygon(outline) for outline in outlines[drawn]]
    flagged = np.asarray(ours["flags"][drawn] != "")
    edges = np.where(flagged, WARNING, "white").tolist()
    lines = min(1.2, 20 / (len(patches) + 1) ** 0.5) * (1 + 1.5 * flagged)
    panels = {"Cover": (cover, "viridis"), "Width of the interval": (high - low, "magma")}
    with drawing(10.5, 4.4 * aspect(*maps.shape) + 0.6) as figure:
        for axes, (title, (values, name)) in zip(
            figure.subplots(1, 2), panels.items(), strict=True
        ):
            _show(axes, maps, backdrop, 0.25, title)
            colours = matplotlib.colormaps[name].with_extremes(bad="0.8")
            shown = PatchCollection(patches, cmap=colours, edgecolors=edges, linewidths=lines)
            shown.set_array(values[drawn])
            shown.set_clim(0, max(values.filled(0).max(), 1e-3))
            axes.add_collection(shown)
            bar = axes.inset_axes((1.02, 0.05, 0.03, 0.9))
            figure.colorbar(shown, bar, format=lambda share, _: f"{100 * share:.3g}%")
        return embed(figure)


def _spray_map(maps: Maps, run: Run, plan: Prescription) -> str:
    found, kinds, legend = plan.findings, plan.decisions(), [*DECISIONS]
    cells, behind = found.rule.cells, _backdrop(maps, run)
    if (novel := cells.with_slivers(found.novel & ~found.targeted(plan.miss))).any():
        kinds[novel & (kinds != IGNORE)] = len(legend)
        fate = "spray, only for being novel" if plan.sprays_novel else "leave, though novel"
        legend.append(Class(fate, _NOVEL.colour))
    bottom, right = np.multiply(cells.shape, cells.size).tolist()
    with drawing(10.5, 5 * aspect(*maps.shape) + 0.9) as figure:
        for axes, title in zip(figure.subplots(1, 2), ("Classes", "Prescription"), strict=True):
            _show(axes, maps, behind, 1, title)
        axes.imshow(paint_classes(kinds, legend), extent=(0, right, bottom, 0))
        add_legend(figure, run.manifest.classes, "outside lower left", 4)
        add_legend(figure, legend, "outside lower right", 4)
        return embed(figure)


def _saving_curve(savings: Mapping[float, float], miss: float) -> str:
    with drawing(6.5, 3.4) as figure:
        axes = figure.subplots()
        axes.plot(list(savings), list(savings.values()), color=ACCENT)
        axes.plot(miss, savings[miss], "o", color=WARNING, label="this map", clip_on=False)
        axes.set(xlabel="share that may be missed", ylabel="area saved", ylim=(0, 1), xlim=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="lower right")
        return embed(figure)


def _route_map(maps: Maps, points: NDArray[np.float64], run: Run) -> str:
    with drawing(8, 7.6 * aspect(*maps.shape) + 0.6) as figure:
        axes = figure.subplots()
        _show(axes, maps, _backdrop(maps, run), 0.4, "")
        axes.plot(*points.T, color="black", linewidth=1.2)
        disc = {"boxstyle": "circle,pad=0.25", "facecolor": "white"}
        for number, (x, y) in enumerate(points, 1):
            axes.text(x, y, str(number), ha="center", va="center", fontsize=8, bbox=disc)
        return embed(figure)
