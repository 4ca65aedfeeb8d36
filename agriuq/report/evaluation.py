"""The page that `evaluate` writes, and its figures."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from agriuq.classes import Class
from agriuq.evaluation.evaluate import Case, Evaluation, PhotoCase
from agriuq.figures import (
    ACCENT,
    MUTED,
    WARNING,
    aspect,
    drawing,
    show_classes,
    show_picture,
    show_uncertainty,
)
from agriuq.metrics.calibration import BINS
from agriuq.metrics.scores import Trust
from agriuq.report.page import embed, embed_photo, write_page
from agriuq.run import Run


def write_report(path: Path, run: Run, evaluation: Evaluation, metrics: dict[str, Any]) -> None:
    classes, scores = run.manifest.classes, evaluation.ensemble
    maps = run.manifest.config.task == "segmentation"
    subsets: dict[str, Trust | None] = {"All images": scores.everything}
    if maps:
        subsets = {"All pixels": scores.everything, "Predicted as foreground": scores.foreground}
    write_page(
        path,
        "evaluation.html",
        name=run.path.resolve().name,
        manifest=run.manifest,
        metrics=metrics,
        maps=maps,
        reliability=_reliability(subsets),
        worst=[(case, _case(case, classes)) for case in evaluation.worst],
    )


def _reliability(subsets: dict[str, Trust | None]) -> str:
    with drawing(4.2 * len(subsets), 4.6) as figure:
        grid = figure.subplots(2, len(subsets), sharex=True, squeeze=False, height_ratios=[3, 1])
        for (above, below), (title, trust) in zip(grid.T, subsets.items(), strict=True):
            bins = trust.calibration.bins if trust else []
            above.plot([0, 1], [0, 1], color=MUTED, linestyle=":", label="perfect")
            points = [b.confidence for b in bins], [b.accuracy for b in bins]
            above.plot(*points, "o-", color=ACCENT, label="measured", clip_on=False)
            note = f"ECE {trust.calibration.ece:.4f}" if trust else "none"
            above.set(title=f"{title}: {note}", ylabel="share that is right")
            above.set(xlim=(0, 1), ylim=(0, 1))
            above.legend(loc="upper left")
            shares = [b.share for b in bins]
            bars = below.bar([b.low + 0.5 / BINS for b in bins], shares, 0.9 / BINS, color=MUTED)
            below.bar_label(bars, [f"{s:.1%}" if s >= 0.001 else "<0.1%" for s in shares], size=7)
            below.set(xlabel="confidence", ylabel="share", ylim=(0, 1.25), yticks=[])
        return embed(figure)


def _case(case: Case, classes: Sequence[Class]) -> str:
    if isinstance(case, PhotoCase):
        return embed_photo(case.picture)
    maps = case.maps
    height, width = maps["labels"].shape
    faded = 150 + 0.4 * maps["image"][..., :3].mean(2, keepdims=True)
    errors = np.where(maps["wrong"][..., None], 255 * np.array(to_rgb(WARNING)), faded)
    with drawing(10, 6.1 * aspect(height, width) + 0.6) as figure:
        (image, labels, predicted), (wrong, total, epistemic) = figure.subplots(2, 3)
        show_picture(image, maps["image"], "Image")
        show_classes(labels, maps["labels"], classes, "Labels")
        show_classes(predicted, maps["classes"], classes, "Prediction")
        show_picture(wrong, errors.astype(np.uint8), "Errors")
        show_uncertainty(total, maps["total"], "Total uncertainty", math.log(len(classes)))
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic uncertainty")
        return embed(figure, "jpeg")
