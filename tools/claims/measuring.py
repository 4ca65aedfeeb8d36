"""Training and scoring one cell after another."""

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
from agriuq.evaluation.compare.sweep import sweep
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
_FOREIGN, _OOD_IMAGES = Path("data/wheat"), 24
_SHIFTED_PHOTOS = 24


def run(
    patterns: Annotated[list[str] | None, typer.Argument(help="Such as peanut/sve/0.")] = None,
    out: Path = Path("out/study"),
    table: Path = TABLE,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    """Train and score every cell that the table lacks. A kill loses at most 20 seconds."""
    for setting in SETTINGS:
        for seed in range(setting.seeds):
            cell = f"{setting.name}/{seed}"
            wanted = any(fnmatch(cell, pattern) for pattern in patterns or ["*"])
            if wanted and (setting.name, seed, "nll") not in read_table(table):
                extend_table(table, _measure(setting, seed, out, assignments or []))


def _measure(setting: Setting, seed: int, out: Path, more: Sequence[str]) -> dict[Key, Figure]:
    assignments = list(setting.assignments)
    if STAND_IN in assignments:
        weights = json.dumps(str(pretrain_segformer(out / "stand_in")))
        assignments[assignments.index(STAND_IN)] = STAND_IN.format(stand_in=weights)
    config, folder = Path(f"configs/{setting.dataset}.yaml"), out / setting.name / str(seed)
    settings, options = (
        assign(read_config(config), [*assignments, *more]),
        EvaluationOptions("test"),
    )
    comparison, _ = sweep(settings, config, [SweepCell({"seed": str(seed)})], folder, options)
    scored = comparison.rows[0].entry.scored
    trained = Run.open(scored.provenance.run)
    images = None if trained.task == "segmentation" else _SHIFTED_PHOTOS
    suite = ShiftSuite.from_options([], images, 0, quick=True)
    figures = _clean(scored) | _shifted(
        study_robustness(trained, suite, folder / "shifts", options)
    )
    threads = re.search(r"(\d+) threads", trained.manifest.hardware)
    minutes = trained.manifest.training_seconds / 60
    figures["core_minutes"] = Figure(minutes * int(threads[1]) if threads else minutes)
    if setting.ood and not seed:
        found = study_ood(trained, _FOREIGN, folder / "ood", options, _OOD_IMAGES, 0)
        own = "ddu" if trained.manifest.density else "epistemic"
        for level in filter(found.get, ("image", "pixel")):
            figures[f"{level}_auroc"] = Figure(found[level][own]["auroc"])
    rows = {(setting.name, seed, score): figure for score, figure in figures.items()}
    if setting.deterministic_too:
        steady = EvaluationOptions("test", [("predict.deterministic", True)]).score(
            trained, folder / "steady"
        )
        rows |= {(f"{setting.name}_steady", seed, s): f for s, f in _clean(steady).items()}
    return rows


def _clean(scored: SavedEvaluation) -> dict[str, Figure]:
    tallies = scored.tallies
    groups = [tallies[first::GROUPS].sum(0) for first in range(min(GROUPS, len(tallies)))]
    scores = tally_scores(tallies.sum(0) - np.stack([0 * groups[0], *groups]))
    names = SCORES[scored.provenance.config.task]
    return {name: Figure(scores[name][0], scores[name][1:].tolist()) for name in names}


def _shifted(study: RobustnessResults) -> dict[str, Figure]:
    """Means over the shifts: all, those that training has seen, and the others."""
    figures, names = {}, set(study.shifts)
    kinds = {"shifted": names, "seen": names & SEEN_SHIFTS, "unseen": names - SEEN_SHIFTS}
    for kind, chosen in kinds.items():
        for score in (study.quality, "ece"):
            means = np.array([np.mean([r[score] for r in study.shifts[s]]) for s in sorted(chosen)])
            without = (means.sum() - means) / (len(means) - 1)
            figures[f"{kind}_{score}"] = Figure(means.mean(), without.tolist())
    return figures
