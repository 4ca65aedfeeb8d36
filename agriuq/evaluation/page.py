"""The page that `evaluate` writes, with its figures, and the table that it prints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from matplotlib.ticker import PercentFormatter
from rich.console import Console

from agriuq.calibration.calibrators.table import CALIBRATORS
from agriuq.calibration.review import ReviewMetrics
from agriuq.classes import Class
from agriuq.evaluation.evaluate import Case, Evaluation, PhotoCase
from agriuq.metrics.calibration_error import BINS
from agriuq.metrics.ranking import COVERAGES
from agriuq.metrics.scores import ProbabilisticMetrics, Scores
from agriuq.reporting.figures import (
    aspect,
    new_figure,
    show_classes,
    show_marks,
    show_picture,
    show_uncertainty,
)
from agriuq.reporting.html import embed, embed_photo, write_page
from agriuq.reporting.painting import ACCENT, MUTED, WARNING

Subsets = dict[str, ProbabilisticMetrics | None]
"""The scores of each subset of the pixels or images, by the title of its panel."""
_CALIBRATION_COLUMNS = {
    "ece": "ECE",
    "ace": "ACE",
    "mce": "MCE",
    "mace": "MACE",
    "brier": "Brier",
    "nll": "NLL",
}


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Write the evaluation's HTML report."""
    run = evaluation.predictor.run
    is_segmentation = run.task == "segmentation"
    now = _subsets(evaluation.ensemble, is_segmentation)
    before = _subsets(evaluation.uncalibrated, is_segmentation)
    write_page(
        path,
        "evaluation/page.html",
        name=run.path.resolve().name,
        manifest=run.manifest,
        metrics=evaluation.metrics,
        maps=is_segmentation,
        scores_by_class=evaluation.ensemble.segmentation,
        calibrators=_calibrator_table(evaluation.metrics),
        reliability=_reliability(now, before),
        risks=_risk_coverage(now, before, evaluation.reviewed),
        worst=[(case, _case_picture(case, run.manifest.classes)) for case in evaluation.worst],
    )


def print_calibrators(metrics: Mapping[str, Any]) -> None:
    """Print the table of the calibrators in a `metrics.json`, if it compares any."""
    rows = _calibrator_table(metrics)
    if not rows:
        return
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for number, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if number else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    Console(highlight=False).print(table)


def _calibrator_table(metrics: Mapping[str, Any]) -> list[list[str]]:
    """Return a header, a row without calibration and one for each calibrator, or no row at all."""
    if "calibrators" not in metrics:
        return []
    quality = {"miou": "mIoU"} if "miou" in metrics else {"accuracy": "accuracy"}
    columns = quality | _CALIBRATION_COLUMNS
    scores = {"none": metrics["uncalibrated"] or metrics}
    scores |= {CALIBRATORS[name].title: row for name, row in metrics["calibrators"].items()}
    rows = [[title, *(f"{row[key]:.4f}" for key in columns)] for title, row in scores.items()]
    return [["calibrator", *columns.values()], *rows]


def _subsets(scores: Scores | None, is_segmentation: bool) -> Subsets:
    """Return the subsets that get a panel: everything and, in segmentation, the foreground."""
    if scores is None:
        return {}
    if is_segmentation:
        return {"All pixels": scores.everything, "Predicted as foreground": scores.foreground}
    return {"All images": scores.everything}


def _lines(
    now: ProbabilisticMetrics | None, before: ProbabilisticMetrics | None
) -> Iterator[tuple[ProbabilisticMetrics, dict[str, Any]]]:
    """Yield the scores and the line style of each curve, before and after calibration."""
    if before:
        yield before, {"color": WARNING, "linestyle": "--", "label": "before calibration"}
    if now:
        yield now, {"color": ACCENT, "label": "after" if before else "measured"}


def _reliability(subsets: Subsets, before: Subsets) -> str:
    """Return a data URI of each subset's reliability diagram and confidence histogram."""
    with new_figure(4.2 * len(subsets), 4.6) as figure:
        grid = figure.subplots(2, len(subsets), sharex=True, squeeze=False, height_ratios=[3, 1])
        for (above, below), (title, subset) in zip(grid.T, subsets.items(), strict=True):
            above.plot([0, 1], [0, 1], color=MUTED, linestyle=":", label="perfect")
            for line, style in _lines(subset, before.get(title)):
                points = [(b.confidence, b.accuracy) for b in line.calibration.bins]
                above.plot(*zip(*points, strict=True), marker="o", ms=4, clip_on=False, **style)
            note = f"ECE {subset.calibration.ece:.4f}" if subset else "none"
            above.set(title=f"{title}: {note}", ylabel="share that is right")
            above.set(xlim=(0, 1), ylim=(0, 1))
            above.legend(loc="upper left")
            bins = subset.calibration.bins if subset else []
            shares = [b.share for b in bins]
            bars = below.bar([b.low + 0.5 / BINS for b in bins], shares, 0.9 / BINS, color=MUTED)
            below.bar_label(bars, [f"{s:.1%}" if s >= 0.001 else "<0.1%" for s in shares], size=7)
            below.set(xlabel="confidence", ylabel="share", ylim=(0, 1.25), yticks=[])
        return embed(figure)


def _risk_coverage(subsets: Subsets, before: Subsets, reviewed: ReviewMetrics | None) -> str:
    """Return a data URI of each subset's risk-coverage curve, with the review threshold."""
    with new_figure(4.2 * len(subsets), 3.2) as figure:
        grid = figure.subplots(1, len(subsets), squeeze=False)[0]
        if reviewed and reviewed.accuracy_of_rest is not None:
            point = 1 - reviewed.review_fraction, 1 - reviewed.accuracy_of_rest
            grid[0].plot(*point, "ko", ms=5, zorder=3, clip_on=False, label="review threshold")
        for axes, (title, subset) in zip(grid, subsets.items(), strict=True):
            chance = 1 - subset.accuracy if subset else 0
            axes.axhline(chance, color=MUTED, linestyle=":", label="kept at random")
            for line, style in _lines(subset, before.get(title)):
                axes.plot(COVERAGES, line.risks, **style)
            axes.set(title=title, xlim=(0, 1), ylim=(0, max(axes.get_ylim()[1], 0.01)))
            axes.set(xlabel="coverage: the most certain share", ylabel="risk: wrong among those")
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.legend(loc="center left")
        return embed(figure)


def _case_picture(case: Case, classes: Sequence[Class]) -> str:
    """Return a data URI of a photo, or of an image's labels, prediction and uncertainty."""
    if isinstance(case, PhotoCase):
        return embed_photo(case.picture)
    maps = case.maps
    height, width = maps["labels"].shape
    with new_figure(10, 6.1 * aspect(height, width) + 0.6) as figure:
        (image, labels, predicted), (wrong, total, epistemic) = figure.subplots(2, 3)
        show_picture(image, maps["image"], "Image")
        show_classes(labels, maps["labels"], classes, "Labels")
        show_classes(predicted, maps["classes"], classes, "Prediction")
        show_marks(wrong, maps["image"], maps["wrong"], "Errors")
        show_uncertainty(total, maps["total"], "Total uncertainty", math.log(len(classes)))
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic uncertainty")
        return embed(figure, "jpeg")
