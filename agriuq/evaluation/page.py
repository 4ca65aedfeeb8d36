"""The page that `evaluate` writes, with its figures, and the lines that it prints."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from rich.console import Console

from agriuq.calibration.calibrators.table import CALIBRATORS
from agriuq.calibration.review import ReviewMetrics
from agriuq.classes import Class
from agriuq.datasets.instances import Points
from agriuq.evaluation.evaluate import Case, Evaluation, MapCase, PhotoCase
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
from agriuq.reporting.html import embed, embed_photo, format_number, write_page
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
    metrics, classes = evaluation.metrics, run.manifest.classes
    ensemble, counts = evaluation.ensemble, evaluation.counts
    draw = _plants_picture if evaluation.counts_lead else _case_picture
    write_page(
        path,
        "evaluation/page.html",
        name=run.path.resolve().name,
        manifest=run.manifest,
        metrics=metrics,
        labels=metrics.get("markers") or metrics,
        maps=is_segmentation,
        counts=counts,
        counts_lead=evaluation.counts_lead,
        count_plot=_found_against_labelled(counts) if counts else None,
        radii={name: _radius(row) for name, row in counts["by_class"].items()} if counts else {},
        scores_by_class=ensemble.segmentation if ensemble else None,
        calibrators=_calibrator_table(metrics),
        reliability=_reliability(now, before) if ensemble else None,
        risks=None if evaluation.counts_lead else _risk_coverage(now, before, evaluation.reviewed),
        worst=[(case, draw(case, classes)) for case in evaluation.worst],
    )


def summary_lines(metrics: Mapping[str, Any]) -> list[str]:
    """Return the main scores in a `metrics.json` as lines of text."""
    subject = f"{metrics['split']}, {metrics['images']} images"
    counts = _count_lines(metrics["count"]) if "count" in metrics else []
    if "miou" not in metrics:
        return [
            f"{subject}: accuracy {metrics['accuracy']:.1%}, macro-F1 {metrics['macro_f1']:.3f}, "
            f"ECE {metrics['ece']:.4f}."
        ]
    if metrics["miou"] is None:
        return [f"{subject}:", *counts]
    foreground = format_number(metrics["foreground"]["ece"], ".4f")
    return [
        f"{subject}: mIoU {metrics['miou']:.3f}, ECE {metrics['ece']:.4f}, "
        f"foreground ECE {foreground}.",
        *counts,
    ]


def _count_lines(counts: Mapping[str, Any]) -> list[str]:
    """Return lines on each counted class's errors, single plants and intervals."""
    lines = []
    for name, row in counts["by_class"].items():
        precision, recall, f1 = (format_number(row[key]) for key in ("precision", "recall", "f1"))
        lines += [
            f"Count of {name}: mean absolute error {row['mae']:.2f}, RMSE {row['rmse']:.2f}, bias "
            f"{row['bias']:+.2f}, on {row['labelled'] / row['images']:.1f} plants an image.",
            f"  Precision {precision}, recall {recall} and F1 {f1}, within {_radius(row)}.",
        ]
        if row["interval_fraction"]:
            lines.append(
                f"  {row['interval_fraction']:.0%} of the images have a {counts['level']:.0%} "
                f"interval. {row['interval_coverage']:.0%} of those hold, and they are "
                f"{row['interval_width']:.1f} plants wide on average."
            )
        elif counts["level"]:
            lines.append("  No image's count has an interval. agriuq predict says why.")
    return lines


def _radius(scores: Mapping[str, Any]) -> str:
    """Return the radius within which one class's plants were matched, in words."""
    metres = scores["match_radius_m"]
    return f"{scores['match_radius_px']:.3g} pixels" + (f" ({metres:.3g} m)" if metres else "")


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
    title = "marker mIoU" if metrics.get("markers") else "mIoU"
    metrics = metrics.get("markers") or metrics
    if "calibrators" not in metrics:
        return []
    quality = {"miou": title} if "miou" in metrics else {"accuracy": "accuracy"}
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
        for plants in case.plants:
            _show_dots(labels, plants.labelled / maps.step, classes[plants.label])
            _show_dots(predicted, plants.found / maps.step, classes[plants.label])
        show_marks(wrong, maps["image"], maps["wrong"], "Errors")
        show_uncertainty(total, maps["total"], "Total uncertainty", math.log(len(classes)))
        show_uncertainty(epistemic, maps["epistemic"], "Epistemic uncertainty")
        return embed(figure, "jpeg")


def _plants_picture(case: Case, classes: Sequence[Class]) -> str:
    """Return a data URI of an image with a ring on each labelled plant, and a dot on each found."""
    assert isinstance(case, MapCase)
    maps = case.maps
    height, width = maps["labels"].shape
    with new_figure(10, min(10 * height / width, 7) + 0.2) as figure:
        axes = figure.subplots()
        show_picture(axes, maps["image"], "")
        for plants in case.plants:
            x, y = (plants.labelled / maps.step - 0.5).T
            axes.plot(x, y, "o", ms=10, mfc="none", mec="white", scalex=False, scaley=False)
            _show_dots(axes, plants.found / maps.step, classes[plants.label], size=5)
        return embed(figure, "jpeg")


def _show_dots(axes: Axes, points: Points, entry: Class, size: float = 3) -> None:
    """Draw a dot in a class's colour on each point, whose x and y are in the picture's pixels."""
    x, y = (points - 0.5).T
    axes.plot(x, y, "o", ms=size, mfc=entry.hex, mec="white", mew=0.7, scalex=False, scaley=False)


def _found_against_labelled(counts: Mapping[str, Any]) -> str:
    """Return a data URI of each image's found count, with its interval, over its labelled one."""
    names = list(counts["by_class"])
    with new_figure(4.2 * len(names), 4) as figure:
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            rows = [row for row in counts["per_image"] if row["class"] == name]
            for row in (row for row in rows if row["low"] is not None):
                colour = MUTED if row["low"] <= row["labelled"] <= row["high"] else WARNING
                axes.vlines(row["labelled"], row["low"], row["high"], colour, linewidth=1)
            labelled, found = ([row[key] for row in rows] for key in ("labelled", "found"))
            axes.plot(labelled, found, "o", color=ACCENT, ms=4, alpha=0.7)
            ends = *axes.get_xlim(), *axes.get_ylim()
            limits = min(ends) - 1, max(ends) + 1
            axes.plot(limits, limits, color=MUTED, linestyle=":")
            axes.set(title=name, xlabel="labelled plants", ylabel="found plants", aspect=1)
            axes.set(xlim=limits, ylim=limits)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True))
        return embed(figure)
