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
from agriuq.shifts.table import SEVERITIES

EXAMPLE = "example.jpg"
_EXAMPLE_BOX = 240, 720
_COLUMNS = 5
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


def overlay(studies: Mapping[str, RobustnessResults], score: str) -> str:
    """Return a data URI of `score` against severity, with a panel a shift and a line a run."""
    titles = {shift: study.title(shift) for study in studies.values() for shift in study.shifts}
    shifts = list(titles)
    columns = min(len(shifts), _COLUMNS)
    rows = math.ceil(len(shifts) / columns)
    styles = cycle((c, dashes) for dashes in ("-", "--", ":") for c in LINE_COLOURS)
    height = 2.2 if any(study.levels for study in studies.values()) else 1.8
    with new_figure(max(2.1 * columns, 6), height * rows + 0.8 + 0.06 * len(studies)) as figure:
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flatten()
        lines = {}
        for (name, study), (colour, dashes) in zip(studies.items(), styles, strict=False):
            for shift in study.shifts:
                axes = grid[shifts.index(shift)]
                levels = _own_levels(list(studies.values()), shift)
                style = {"color": colour, "linestyle": dashes}
                lines[name] = _plot(axes, study, shift, score, levels, **style)
        for axes, shift in zip(grid, shifts, strict=False):
            axes.set_title(titles[shift], parse_math=False)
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
    levels = _own_levels([results], shift)
    with new_figure(10.5, 2.7 if levels else 2.3) as figure:
        grid = figure.subplots(1, len(panels))
        for axes, (label, lines) in zip(grid, panels.items(), strict=True):
            scores = [score for score in lines if score in clean]
            for score in scores:
                name = SCORE_TITLES.get(score, score)
                _plot(axes, results, shift, score, levels, color=lines[score], label=name)
            top = max(row[score] or 0 for row in results.rows for score in scores)
            axes.set(ylabel=label, ylim=(0, 1.05 * max(top, 0.01)))
            if len(scores) > 1:
                axes.legend(fontsize=8)
        breaking_point = (1 - MAX_RELATIVE_LOSS) * clean[results.quality]
        grid[0].axhline(breaking_point, color=MUTED, linestyle=":")
        return embed(figure)


def _own_levels(studies: Sequence[RobustnessResults], shift: str) -> list[str]:
    """Return all levels of a shift in words, or none if every study has its usual levels.

    A severity then stands for the same level in all studies, and can serve as the axis.
    """
    if not any(shift in study.levels for study in studies):
        return []
    rows = (row for study in studies for row in study.shifts.get(shift, ()))
    return list(dict.fromkeys(row["level"] for row in rows))


def _plot(
    axes: Axes,
    study: RobustnessResults,
    shift: str,
    score: str,
    levels: Sequence[str],
    **style: Any,
) -> Any:
    """Plot one score under one shift, from the clean value on, and return the line.

    The axis lists the `levels`, or the severities if there are none.
    """
    rows = {0: study.rows[0]}
    for row in study.shifts[shift]:
        rows[levels.index(row["level"]) + 1 if levels else row["severity"]] = row
    if levels:
        step = math.ceil(len(levels) / _LEVEL_TICKS)
        ticks = range(len(levels), step - 1, -step)
        labels = [levels[tick - 1] for tick in ticks]
        text = {"rotation": 35, "ha": "right", "rotation_mode": "anchor", "parse_math": False}
        axes.set_xticks([0, *ticks], ["clean", *labels], fontsize=8, **text)
    else:
        axes.set(xlabel="severity", xticks=sorted({*SEVERITIES, *rows}))
    places = sorted(rows)
    values = np.array([rows[place].get(score) for place in places], float)
    return axes.plot(places, values, marker="o", ms=3, **style)[0]
