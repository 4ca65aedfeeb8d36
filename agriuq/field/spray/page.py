"""The page that `spray` writes, and its figures."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.field.map_reader import MapReader
from agriuq.field.page import FieldPage, class_backdrop, show_backdrop
from agriuq.field.spray.prescription import DECISIONS, Prescription
from agriuq.reporting.figures import add_legend, aspect, new_figure
from agriuq.reporting.html import embed
from agriuq.reporting.painting import ACCENT, WARNING, paint_classes
from agriuq.run.saved_run import Run

_NOVEL = Class("novel", (0, 114, 178))


def write_spray_page(
    page: FieldPage, maps: MapReader, plan: Prescription, savings: Mapping[float, float]
) -> None:
    """Write the report: the prescription map, and the area saved against the miss rate."""
    page.write(
        "spray", map=_spray_map(maps, page.run, plan), curve=_saving_curve(savings, plan.miss_rate)
    )


def _spray_map(maps: MapReader, run: Run, plan: Prescription) -> str:
    """Return a data URI of the class map beside the cells to spray.

    Out-of-distribution cells that do not reach the spray threshold get a colour of their own.
    """
    sums = plan.cell_sums
    cells = sums.rule.cells
    kinds = plan.decisions()
    legend = list(DECISIONS)
    backdrop = class_backdrop(maps, run)
    novel = cells.with_slivers(sums.novel & ~sums.targeted(plan.miss_rate))
    if novel.any():
        kinds[novel & (kinds != IGNORE)] = len(legend)
        label = (
            "spray (out-of-distribution)" if plan.sprays_novel else "leave (out-of-distribution)"
        )
        legend.append(Class(label, _NOVEL.colour))
    bottom, right = np.multiply(cells.shape, cells.size).tolist()
    with new_figure(10.5, 5 * aspect(*maps.shape) + 0.9) as figure:
        for axes, title in zip(figure.subplots(1, 2), ("Classes", "Prescription"), strict=True):
            show_backdrop(axes, maps, backdrop, 1, title)
        axes.imshow(paint_classes(kinds, legend), extent=(0, right, bottom, 0))
        add_legend(figure, run.manifest.classes, "outside lower left", 4)
        add_legend(figure, legend, "outside lower right", 4)
        return embed(figure)


def _saving_curve(savings: Mapping[float, float], miss_rate: float) -> str:
    """Return a data URI of the area saved at each miss rate, with the chosen one marked."""
    with new_figure(6.5, 3.4) as figure:
        axes = figure.subplots()
        axes.plot(list(savings), list(savings.values()), color=ACCENT)
        axes.plot(
            miss_rate, savings[miss_rate], "o", color=WARNING, label="this map", clip_on=False
        )
        axes.set(xlabel="share that may be missed", ylabel="area saved", ylim=(0, 1), xlim=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="lower right")
        return embed(figure)
