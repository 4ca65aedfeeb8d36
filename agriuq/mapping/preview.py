"""Drawing `<stem>_preview.png`, which shows an image beside its maps."""

import math
from collections.abc import Sequence
from pathlib import Path

from agriuq.classes import Class
from agriuq.geo.thumbnails import Thumbnails
from agriuq.reporting.figures import (
    add_legend,
    aspect,
    new_figure,
    save_png,
    show_classes,
    show_marks,
    show_novelty,
    show_picture,
    show_uncertainty,
)


def draw_preview(
    path: Path, title: str, maps: Thumbnails, classes: Sequence[Class], cover: Sequence[float]
) -> None:
    """Save a PNG of the image, its classes and its uncertainty, with cover in the legend.

    The review and novelty maps get a third column where the run has them.
    """
    height, width = maps["classes"].shape
    columns = 3 if "novelty" in maps or "review" in maps else 2
    with new_figure(2 + 4 * columns, 8.4 * aspect(height, width) + 1.4) as figure:
        grid = figure.subplots(2, columns)
        (image, labels), (total, epistemic) = grid[:, :2]
        for axes in grid[:, 2:].flat:
            axes.set_axis_off()
        if "review" in maps:
            show_marks(grid[0, 2], maps["image"], maps["review"], "To check")
        if "novelty" in maps:
            show_novelty(grid[1, 2], maps["novelty"])
        show_picture(image, maps["image"], title)
        show_classes(labels, maps["classes"], classes, "Classes")
        show_uncertainty(total, maps["total"], "Total uncertainty", math.log(len(classes)))
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic: where members disagree")
        shares = zip(classes, cover, strict=True)
        legend = [Class(f"{entry.name} {share:.1%}", entry.colour) for entry, share in shares]
        add_legend(figure, legend, "outside upper center", 6)
        save_png(figure, path)
