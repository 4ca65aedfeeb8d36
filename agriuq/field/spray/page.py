"""The page that `spray` writes, and its figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray
from scipy import ndimage

from agriuq.classes import Class
from agriuq.config.schema import IGNORE
from agriuq.field.page import FieldPage
from agriuq.field.spray.findings import hectares
from agriuq.field.spray.prescription import DECISIONS, Prescription
from agriuq.field.viewer.scene import BaseMap, MapOverlay, Quantity, Scene
from agriuq.geo.vector_writing import as_column
from agriuq.reporting.figures import new_figure
from agriuq.reporting.html import embed
from agriuq.reporting.painting import ACCENT, WARNING
from agriuq.uncertainty import Floats

_NOVEL_COLOUR = 0, 114, 178
_MOST_PATCHES = 5000


def write_spray_page(
    page: FieldPage, base_map: BaseMap, plan: Prescription, results: Mapping[str, Any]
) -> None:
    """Write the report: the JSON summary's `results`, the prescription, and its patches."""
    scenes, curve = [_patches(base_map, plan)], _saving_curve(plan)
    page.write("spray", scenes, curve=curve, results=results, hectares=hectares)


def _prescription_overlay(plan: Prescription) -> MapOverlay:
    """Paint the cells to spray.

    Out-of-distribution cells that do not reach the spray threshold get a colour of their own.
    """
    cells = plan.rule.cells
    kinds = plan.decisions.copy()
    legend = list(DECISIONS)
    novel = cells.with_slivers(plan.novel & ~plan.targeted(plan.rule.miss_rate))
    if novel.any():
        kinds[novel & (kinds != IGNORE)] = len(legend)
        fate = "spray" if plan.rule.sprays_novel else "leave"
        legend.append(Class(f"{fate} (unfamiliar ground)", _NOVEL_COLOUR))
    bottom, right = np.multiply(cells.shape, cells.size).tolist()
    return MapOverlay.of("Prescription", kinds, legend, (bottom, right))


def _patches(base_map: BaseMap, plan: Prescription) -> Scene:
    """Return the scene of the largest patches of sprayed cells, numbered by their size."""
    patches, count = ndimage.label(plan.decisions == 1)

    def total(values: Floats) -> NDArray[np.float64]:
        return np.bincount(patches.ravel(), values.ravel(), count + 1).astype(float)

    pixels = total(plan.pixels)
    areas = np.bincount(patches.ravel()) * plan.rule.cell_area
    largest = 1 + np.argsort(-areas[1:], stable=True)[:_MOST_PATCHES]
    traced = plan.rule.cells.zones(patches, np.isin(patches, largest))
    outlines = {n: shape for batch in traced for shape, n in zip(*batch, strict=True)}

    def share(title: str, values: Floats) -> Quantity:
        return Quantity(title, as_column(total(values)[largest] / pixels[largest]), is_share=True)

    numbers = as_column(np.arange(1, len(largest) + 1))
    targets = zip(plan.rule.targets.values(), plan.expected, strict=True)
    return Scene(
        base_map=base_map,
        shapes=np.array([outlines[number] for number in largest], object),
        quantities=[
            Quantity("patch", numbers, is_attribute=True),
            Quantity("area, m²", as_column(areas[largest])),
            *(share(f"{name} cover", expected) for name, expected in targets),
            share("unfamiliar ground", plan.pixels * plan.novel),
        ],
        overlays=[_prescription_overlay(plan)],
        has_labels=False,
    )


def _saving_curve(plan: Prescription) -> str:
    """Return a data URI of the area saved at each miss rate, with the chosen one marked."""
    savings, miss_rate = plan.savings, plan.rule.miss_rate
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
