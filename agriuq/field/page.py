"""The pages of `plots`, `spray` and `scout`, and their figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from agriuq.field.map_reader import MapReader
from agriuq.reporting.figures import paint_classes
from agriuq.reporting.html import write_page
from agriuq.run.saved_run import Run


@dataclass(frozen=True)
class FieldPage:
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


def class_backdrop(maps: MapReader, run: Run) -> NDArray[np.uint8]:
    return paint_classes(maps.overview(1000), run.manifest.classes)


def show_backdrop(
    axes: Axes, maps: MapReader, backdrop: NDArray[np.uint8], strength: float, title: str
) -> None:
    height, width = maps.shape
    axes.imshow(backdrop, extent=(0, width, height, 0), alpha=strength)
    axes.set(title=title, xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
