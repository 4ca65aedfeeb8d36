"""A picture of an image beside its maps."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.patches import Patch

from agriuq.classes import Class
from agriuq.figures import (
    MUTED,
    aspect,
    drawing,
    save_png,
    show_classes,
    show_picture,
    show_uncertainty,
)
from agriuq.rasters.thumbnail import Thumbnails


def draw_preview(
    path: Path, title: str, maps: Thumbnails, classes: Sequence[Class], cover: Sequence[float]
) -> None:
    height, width = maps["classes"].shape
    with drawing(10, 8.8 * aspect(height, width) + 1.4) as figure:
        (image, labels), (total, epistemic) = figure.subplots(2, 2)
        show_picture(image, maps["image"], title)
        show_classes(labels, maps["classes"], classes, "Classes")
        show_uncertainty(total, maps["total"], "Total uncertainty", math.log(len(classes)))
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic: where members disagree")
        patches = [Patch(facecolor=entry.hex, edgecolor=MUTED) for entry in classes]
        names = [f"{entry.name} {share:.1%}" for entry, share in zip(classes, cover, strict=True)]
        figure.legend(patches, names, loc="outside upper center", ncols=6)
        save_png(figure, path)
