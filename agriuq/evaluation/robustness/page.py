"""The page that `robustness` writes, and the curves that `compare` overlays."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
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
from agriuq.shifts.table import SEVERITIES, SHIFTS

EXAMPLE = "example.jpg"
_EXAMPLE_BOX = 240, 720
_COLUMNS = 5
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
        shifts=SHIFTS,
        pictures={cell: embed_file(folder / EXAMPLE) for cell, folder in folders.items()},
        curves={shift: _curves(results, shift) for shift in results.shifts},
    )


def overlay(studies: Mapping[str, RobustnessResults], score: str) -> str:
    """Return a data URI of `score` against severity, with a panel a shift and a line a run."""
    shifts = [name for name in SHIFTS if any(name in study.shifts for study in studies.values())]
    columns = min(len(shifts), _COLUMNS)
    rows = math.ceil(len(shifts) / columns)
    styles = cycle((c, dashes) for dashes in ("-", "--", ":") for c in LINE_COLOURS)
    with new_figure(max(2.1 * columns, 6), 1.8 * rows + 0.8 + 0.06 * len(studies)) as figure:
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
        lines = {}
        for (name, study), (colour, dashes) in zip(studies.items(), styles, strict=False):
            for shift in study.shifts:
                axes = grid[shifts.index(shift)]
                lines[name] = _plot(axes, study, shift, score, color=colour, linestyle=dashes)
        for axes, shift in zip(grid, shifts, strict=False):
            axes.set_title(SHIFTS[shift].title)
        grid[0].set_ylim(bottom=0)
        for axes in grid[::columns]:
            axes.set_ylabel(SCORE_TITLES[score])
        for axes in grid[len(shifts) :]:
            axes.set_axis_off()
        figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=4)
        return embed(figure)


def _curves(results: RobustnessResults, shift: str) -> str:
    """Return a data URI of the scores and the uncertainty against one shift's severity.

    Every shift is drawn on the same scales, so that a harmless one looks harmless.
    """
    clean = results.rows[0]
    title = SCORE_TITLES[results.quality]
    panels = {
        f"{title}, and confidence": {
            results.quality: ACCENT,
            "accuracy": _BLUE if results.task == "segmentation" else ACCENT,
            "confidence": WARNING,
        },
        "ECE": {"ece": ACCENT, "foreground_ece": _BLUE},
        "mean uncertainty (nats)": {"total": ACCENT, "epistemic": _BLUE},
        "out-of-distribution share": {"novel_fraction": ACCENT},
    }
    panels = {label: lines for label, lines in panels.items() if lines.keys() & clean.keys()}
    with new_figure(10.5, 2.3) as figure:
        grid = figure.subplots(1, len(panels))
        for axes, (label, lines) in zip(grid, panels.items(), strict=True):
            scores = [score for score in lines if score in clean]
            for score in scores:
                name = SCORE_TITLES.get(score, score)
                _plot(axes, results, shift, score, color=lines[score], label=name)
            top = max(row[score] or 0 for row in results.rows for score in scores)
            axes.set(ylabel=label, ylim=(0, 1.05 * max(top, 0.01)))
            if len(scores) > 1:
                axes.legend(fontsize=8)
        breaking_point = (1 - MAX_RELATIVE_LOSS) * clean[results.quality]
        grid[0].axhline(breaking_point, color=MUTED, linestyle=":")
        return embed(figure)


def _plot(axes: Axes, study: RobustnessResults, shift: str, score: str, **style: Any) -> Any:
    """Plot one score against one shift's severity, from the clean value on, and return the line."""
    rows = [study.rows[0], *study.shifts[shift]]
    values = np.array([row.get(score) for row in rows], float)
    axes.set(xlabel="severity", xticks=[0, *SEVERITIES])
    return axes.plot([row["severity"] for row in rows], values, marker="o", ms=3, **style)[0]
