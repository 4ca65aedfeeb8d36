"""The page that `robustness` writes, and its figures."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from agriuq.classes import Class
from agriuq.evaluation.evaluate import SCORE_TITLES, Case, PhotoCase
from agriuq.evaluation.robustness.findings import MAX_RELATIVE_LOSS, RobustnessResults
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.files import publishing_path
from agriuq.reporting.figures import LINE_COLOURS, new_figure
from agriuq.reporting.html import embed, embed_file, write_page
from agriuq.reporting.painting import ACCENT, MUTED, WARNING, paint_classes, paint_uncertainty
from agriuq.run.saved_run import Run
from agriuq.shifts.table import SEVERITIES

EXAMPLE = "example.jpg"
_EXAMPLE_BOX = 240, 720
_LEVEL_TICKS = 5
_BLUE = LINE_COLOURS[2]


def save_example(folder: Path, case: Case, classes: Sequence[Class]) -> None:
    """Save a small JPEG of one case in `folder`, for the report.

    It shows the photo or, one above the other, the image, its classes and its total uncertainty.
    """
    if isinstance(case, PhotoCase):
        parts = [case.picture]
    else:
        maps = case.maps
        parts = [
            maps["image"][..., :3],
            paint_classes(maps["classes"], classes),
            paint_uncertainty(maps["total"] / math.log(len(classes))),
        ]
    picture = Image.fromarray(np.vstack(parts))
    picture.thumbnail(_EXAMPLE_BOX)
    with publishing_path(folder / EXAMPLE) as draft:
        picture.save(draft, "jpeg", quality=85)


def write_report(
    path: Path,
    run: Run,
    results: RobustnessResults,
    clean: SavedEvaluation,
    folders: Mapping[tuple[str, int], Path],
) -> None:
    """Write the robustness study's HTML report.

    `clean` is the evaluation without a shift, and `folders` has the folder of each shift and
    severity.
    """
    write_page(
        path,
        "evaluation/robustness/page.html",
        name=run.path.resolve().name,
        manifest=run.manifest,
        metrics=clean.metrics,
        example=clean.provenance.images[0],
        results=results,
        title=SCORE_TITLES[results.quality],
        severities=sorted({row["severity"] for row in results.rows[1:]}),
        pictures={cell: embed_file(folder / EXAMPLE) for cell, folder in folders.items()},
        curves={shift: _curves(results, shift) for shift in results.shifts},
    )


def _curves(results: RobustnessResults, shift: str) -> str:
    """Return a data URI of the scores and the uncertainty against one shift's severity.

    Every shift is drawn on the same scales, so that a harmless one looks harmless.
    """
    clean = results.rows[0]
    title = SCORE_TITLES[results.quality]
    accuracy = _BLUE if results.task == "segmentation" else ACCENT
    quality = {results.quality: ACCENT, "accuracy": accuracy, "confidence": WARNING}
    first = {f"{title}, and confidence": quality, "ECE": {"ece": ACCENT, "foreground_ece": _BLUE}}
    if results.counts_lead:
        first = {title: {"count_f1": ACCENT, "count_precision": _BLUE, "count_recall": WARNING}}
    panels = {
        **first,
        "count MAE (plants)": {"count_mae": ACCENT},
        "mean uncertainty (nats)": {"total": ACCENT, "epistemic": _BLUE},
        "out-of-distribution share": {"novel_fraction": ACCENT},
    }
    panels = {label: lines for label, lines in panels.items() if lines.keys() & clean.keys()}
    with new_figure(10.5, 2.7 if shift in results.levels else 2.3) as figure:
        grid = figure.subplots(1, len(panels))
        for axes, (label, lines) in zip(grid, panels.items(), strict=True):
            scores = [score for score in lines if score in clean]
            for score in scores:
                name = SCORE_TITLES.get(score, score)
                _plot(axes, results, shift, score, color=lines[score], label=name)
            top = max(row.get(score) or 0 for row in results.rows for score in scores)
            axes.set(ylabel=label, ylim=(0, 1.05 * max(top, 0.01)))
            if len(scores) > 1:
                axes.legend(fontsize=8)
        breaking_point = (1 - MAX_RELATIVE_LOSS) * results.score(clean)
        grid[0].axhline(breaking_point, color=MUTED, linestyle=":")
        return embed(figure)


def _plot(axes: Axes, study: RobustnessResults, shift: str, score: str, **style: Any) -> None:
    """Plot one score against one shift's severity, from the clean value on.

    The ticks name a shift's own levels, since their severities are only their order.
    """
    rows = [study.rows[0], *study.shifts[shift]]
    severities = [row["severity"] for row in rows]
    values = np.array([row.get(score) for row in rows], float)
    axes.plot(severities, values, marker="o", ms=3, **style)
    if shift not in study.levels:
        axes.set(xlabel="severity", xticks=sorted({*SEVERITIES, *severities}))
        return
    step = math.ceil(severities[-1] / _LEVEL_TICKS)
    ticks = severities[::step]
    labels = [row["level"] or "clean" for row in rows[::step]]
    axes.set_xticks(ticks, labels, fontsize=8, rotation=35, ha="right", parse_math=False)
