"""What the report pages of `plots`, `spray` and `scout` share: the header and the backdrop."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from agriuq.field.map_reader import MapReader
from agriuq.reporting.html import write_page
from agriuq.reporting.painting import paint_classes
from agriuq.run.saved_run import Run


@dataclass(frozen=True)
class FieldPage:
    """A report page's path, and the header that `plots`, `spray` and `scout` all show."""

    path: Path
    source: str
    """The name of the input file or folder."""
    run: Run
    notes: Sequence[str]
    findings: Sequence[str]

    def write(self, kind: str, **values: Any) -> None:
        """Render the template of `kind` (`plots`, `spray` or `scout`) with the extra `values`."""
        write_page(
            self.path,
            f"field/{kind}/page.html",
            stem=self.path.stem,
            run=self.run.path.resolve().name,
            manifest=self.run.manifest,
            name=self.source,
            texts=self.notes,
            findings=self.findings,
            **values,
        )


def class_backdrop(maps: MapReader, run: Run) -> NDArray[np.uint8]:
    """Return a small RGB image `(height, width, 3)` of the class map, to draw on."""
    return paint_classes(maps.overview(1000), run.manifest.classes)


def show_backdrop(
    axes: Axes, maps: MapReader, backdrop: NDArray[np.uint8], strength: float, title: str
) -> None:
    """Draw a backdrop at the opacity `strength`, with the axes in the maps' pixel coordinates."""
    height, width = maps.shape
    axes.imshow(backdrop, extent=(0, width, height, 0), alpha=strength)
    axes.set(title=title, xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
