"""Training and scoring the study's cells, each of which is one setting with one seed."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from stand_ins import pretrain_segformer

from agriuq.config.parsing import assign, read_config
from agriuq.evaluation.compare.comparison import SCORES
from agriuq.evaluation.compare.sweep import SweepExtras, sweep
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.ood.study import study_ood
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import RobustnessResults
from agriuq.evaluation.robustness.study import study_robustness
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.metrics.tallies import tally_scores
from agriuq.run.saved_run import Run
from claims.cells import SEEN_SHIFTS, SETTINGS, STAND_IN, Setting
from claims.table import TABLE, Figure, Key, extend_table, read_table

GROUPS = 12
"""The number of groups of images that the jackknife leaves out in turn."""
_FOREIGN = Path("data/wheat")
"""The out-of-distribution images."""
_OOD_IMAGES = 24
_SHIFTED_PHOTOS = 24


def run(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(help="Run only the cells that match, such as peanut/sve/0."),
    ] = None,
    out: Path = Path("out/study"),
    table: Path = TABLE,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    """Train and score every cell (a setting with a seed) that the table lacks.

    Repeat the command to continue. An interruption loses at most 20 seconds of training.
    """
    for setting in SETTINGS:
        for seed in range(setting.seeds):
            cell = f"{setting.name}/{seed}"
            wanted = any(fnmatch(cell, pattern) for pattern in patterns or ["*"])
            if wanted and (setting.name, seed, "nll") not in read_table(table):
                extend_table(table, _measure(setting, seed, out, assignments or []))


def _measure(setting: Setting, seed: int, out: Path, extra: Sequence[str]) -> dict[Key, Figure]:
    """Train one cell, with the `extra` config overrides, and return its rows of the table."""
    folder = out / setting.name / str(seed)
    assignments = [*_fill_in_stand_in(setting.assignments, out), *extra]
    config = Path(f"configs/{setting.dataset}.yaml")
    settings = assign(read_config(config), assignments)
    options = EvaluationOptions("test")
    comparison, _ = sweep(
        settings, config, [SweepCell({"seed": str(seed)})], folder, options, SweepExtras()
    )
    evaluation = comparison.rows[0].entry.scored
    trained = Run.open(evaluation.provenance.run)

    figures = _clean_figures(evaluation)
    images = None if trained.task == "segmentation" else _SHIFTED_PHOTOS
    suite = ShiftSuite.from_options([], images, seed=0, quick=True)
    figures |= _shifted_figures(study_robustness(trained, suite, folder / "shifts", options))
    figures["core_minutes"] = Figure(_core_minutes(trained))
    if setting.ood and seed == 0:
        figures |= _ood_figures(trained, folder / "ood", options)
    rows = {(setting.name, seed, score): figure for score, figure in figures.items()}

    if setting.deterministic_too:
        deterministic = EvaluationOptions("test", [("predict.deterministic", True)])
        evaluation = deterministic.score(trained, folder / "steady")
        for score, figure in _clean_figures(evaluation).items():
            rows[f"{setting.name}_steady", seed, score] = figure
    return rows


def _fill_in_stand_in(assignments: Sequence[str], out: Path) -> list[str]:
    """Replace the `STAND_IN` placeholder, if any, with a checkpoint that is trained on demand."""
    filled = list(assignments)
    if STAND_IN in filled:
        weights = json.dumps(str(pretrain_segformer(out / "stand_in")))
        filled[filled.index(STAND_IN)] = STAND_IN.format(stand_in=weights)
    return filled


def _core_minutes(trained: Run) -> float:
    """Return the training time in minutes, multiplied by the number of threads on a CPU."""
    threads = re.search(r"(\d+) threads", trained.manifest.hardware)
    minutes = trained.manifest.training_seconds / 60
    return minutes * int(threads[1]) if threads else minutes


def _ood_figures(trained: Run, out: Path, options: EvaluationOptions) -> dict[str, Figure]:
    """Return the image and pixel AUROCs of the method's own out-of-distribution score."""
    results = study_ood(trained, _FOREIGN, out, options, _OOD_IMAGES, 0)
    score = "ddu" if trained.manifest.density else "epistemic"
    return {
        f"{level}_auroc": Figure(results[level][score]["auroc"])
        for level in ("image", "pixel")
        if results.get(level)
    }


def _clean_figures(evaluation: SavedEvaluation) -> dict[str, Figure]:
    """Return the scores on unshifted images, each with its jackknife over groups of images."""
    tallies = evaluation.tallies
    groups = [tallies[first::GROUPS].sum(0) for first in range(min(GROUPS, len(tallies)))]
    # The first row leaves nothing out, and each later row leaves out one group.
    left_out = np.stack([0 * groups[0], *groups])
    scores = tally_scores(tallies.sum(0) - left_out)
    names = SCORES[evaluation.provenance.config.task]
    return {name: Figure(scores[name][0], scores[name][1:].tolist()) for name in names}


def _shifted_figures(study: RobustnessResults) -> dict[str, Figure]:
    """Return mean scores over all shifts, over those seen in training, and over the others."""
    names = set(study.shifts)
    kinds = {"shifted": names, "seen": names & SEEN_SHIFTS, "unseen": names - SEEN_SHIFTS}
    figures = {}
    for kind, shifts in kinds.items():
        severity_rows = [study.shifts[shift] for shift in sorted(shifts)]
        for score in (study.quality, "ece"):
            means = np.array([np.mean([row[score] for row in rows]) for rows in severity_rows])
            jackknife = (means.sum() - means) / (len(means) - 1)
            figures[f"{kind}_{score}"] = Figure(means.mean(), jackknife.tolist())
    return figures
