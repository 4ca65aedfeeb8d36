"""Scoring a run under every shift, one finished cell after another."""

import hashlib
from functools import partial
from pathlib import Path

from agriuq.errors import UserError
from agriuq.evaluation.evaluate import evaluate
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.results import metrics
from agriuq.evaluation.robustness.findings import ROBUSTNESS, RobustnessResults, as_row, cell_folder
from agriuq.evaluation.robustness.page import EXAMPLE, save_example, write_report
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.evaluation.saved import Provenance, SavedEvaluation
from agriuq.files import write_csv, write_json
from agriuq.progress import progress, say
from agriuq.run.saved_run import Run


def study_robustness(
    run: Run, suite: ShiftSuite, out: Path, options: EvaluationOptions
) -> RobustnessResults:
    """Cells lie in a folder named for what they depend on, so none is reused wrongly or lost."""
    config, selection = options.choose(run)
    selection = suite.choose(selection)
    provenance = Provenance.of(run, config, options.precision, selection)
    inputs = f"{provenance.model_dump_json()} {suite.seed} {suite.side}"
    cells = f"cells/{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    folders = {cell: cell_folder(out / cells, *cell) for cell in suite.cells}
    done = {cell: scored for cell, folder in folders.items() if (scored := _finished(folder))}
    if done:
        say(f"{len(done)} of {len(folders)} cells are already scored.")
    if waiting := [cell for cell in folders if cell not in done]:
        predictor, count = options.predictor(run, config), len(selection.samples)
        (out / cells).mkdir(parents=True, exist_ok=True)
        with progress("Shifting", count * len(folders), count * len(done)) as advance:
            for shift, severity in waiting:
                load = partial(suite.load, shift=shift, severity=severity)
                step = partial(advance, note=f"{shift} {severity}")
                evaluation = evaluate(predictor, selection, load, step)
                scores = metrics(predictor, evaluation)
                save_example(folders[shift, severity], evaluation.first, run.manifest.classes)
                done[shift, severity] = SavedEvaluation(provenance, scores, evaluation.tallies)
                done[shift, severity].write(folders[shift, severity])
    rows = [as_row(run.task, *cell, done[cell].metrics) for cell in folders]
    side = suite.side if config.task == "segmentation" else None
    found = RobustnessResults(task=run.task, cells=cells, seed=suite.seed, side=side, rows=rows)
    write_csv(out / "robustness.csv", rows)
    write_json(out / ROBUSTNESS, found.model_dump())
    write_report(out / "report.html", run, found, done[suite.cells[0]], folders)
    return found


def _finished(folder: Path) -> SavedEvaluation | None:
    try:
        return SavedEvaluation.read(folder) if (folder / EXAMPLE).is_file() else None
    except UserError:
        return None
