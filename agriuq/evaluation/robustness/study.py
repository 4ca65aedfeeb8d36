"""The body of `agriuq robustness`: scoring a run under every distribution shift, resumably."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.evaluation.evaluate import evaluate
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import ROBUSTNESS, RobustnessResults, as_row, cell_folder
from agriuq.evaluation.robustness.page import EXAMPLE, save_example, write_report
from agriuq.evaluation.robustness.suite import ShiftSuite
from agriuq.evaluation.saved import SavedEvaluation
from agriuq.files import write_csv, write_json
from agriuq.progress import progress, say
from agriuq.run.saved_run import Run


def study_robustness(
    run: Run, suite: ShiftSuite, out: Path, options: EvaluationOptions
) -> RobustnessResults:
    """Score a run at each shift and severity, and write the CSV, the JSON and the report.

    A cell is one shift at one severity. Each is saved when it is done, so a repeated command
    resumes. The cells' folder is named by a digest of all that they depend on, so none is reused
    wrongly or overwritten.
    """
    run, config, selection = options.choose(run)
    selection = suite.choose(selection)
    provenance = options.provenance(run, config, selection)
    levels = suite.changeable_levels or None
    inputs = digest(scores=provenance.digest, seed=suite.seed, side=suite.side, levels=levels)
    cells = f"cells/{inputs[:12]}"
    folders = {cell: cell_folder(out / cells, *cell) for cell in suite.cells}
    done = {}
    for cell, folder in folders.items():
        if (folder / EXAMPLE).is_file():
            with suppress(UserError):  # An incomplete cell is scored again.
                done[cell] = SavedEvaluation.read(folder)
    if done:
        say(f"{len(done)} of {len(folders)} cells are already scored.")
    waiting = [cell for cell in folders if cell not in done]
    if waiting:
        predictor = options.predictor(run, config)
        calibrators = options.fit_calibrators(predictor, config, selection)
        count = len(selection.samples)
        (out / cells).mkdir(parents=True, exist_ok=True)
        with progress("Shifting", count * len(folders), count * len(done)) as advance:
            for shift, severity in waiting:
                load = partial(suite.load, shift=shift, severity=severity)
                step = partial(advance, note=f"{shift} {severity}")
                evaluation = evaluate(predictor, selection, load, step, calibrators)
                save_example(folders[shift, severity], evaluation.first, run.manifest.classes)
                scored = SavedEvaluation(provenance, evaluation.metrics, evaluation.tallies)
                scored.write(folders[shift, severity])
                done[shift, severity] = scored
    rows = [as_row(run.task, *cell, suite.describe(*cell), done[cell].metrics) for cell in folders]
    side = suite.side if config.task == "segmentation" else None
    results = RobustnessResults(
        task=run.task,
        cells=cells,
        seed=suite.seed,
        side=side,
        rows=rows,
        titles={name: suite.shift(name).title for name in suite.shifts},
        levels={name: list(own) for name, own in suite.levels.items()},
    )
    write_csv(out / "robustness.csv", rows)
    write_json(out / ROBUSTNESS, results.model_dump())
    write_report(out / "report.html", run, results, done[suite.cells[0]], folders)
    return results
