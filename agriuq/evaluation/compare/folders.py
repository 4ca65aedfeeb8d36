"""From runs and evaluations to `comparison.csv` and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agriuq.errors import UserError
from agriuq.evaluation.compare.comparison import (
    ComparedRun,
    Comparison,
    compare,
    require_comparable,
)
from agriuq.evaluation.compare.cost import measure_cost
from agriuq.evaluation.compare.intruder_dimensions import mean_intruders
from agriuq.evaluation.compare.page import write_report
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import ROBUSTNESS, RobustnessResults, cell_folder
from agriuq.evaluation.robustness.suite import CLEAN
from agriuq.evaluation.saved import METRICS, SavedEvaluation
from agriuq.files import write_csv
from agriuq.progress import say
from agriuq.run.saved_run import MANIFEST, Run

EVALUATIONS = "evaluations"


def compare_folders(folders: Sequence[Path], out: Path, options: EvaluationOptions) -> Comparison:
    """Each folder is a run, which is scored here, or what `evaluate` or `robustness` wrote."""
    reported = any((out / name).exists() for name in (METRICS, ROBUSTNESS))
    if reported and any(out.resolve() == folder.resolve() for folder in folders):
        raise UserError(f"{out} is being compared, and its report would be lost. Change --out.")
    named = dict(zip(_names(folders), folders, strict=True))
    studies = {n: RobustnessResults.read(f) for n, f in named.items() if (f / ROBUSTNESS).is_file()}
    opened = {name: _open(folder, studies.get(name)) for name, folder in named.items()}
    require_comparable({name: _kind(found) for name, found in opened.items()})
    entries = []
    for number, (name, found) in enumerate(opened.items(), start=1):
        say(f"[{number}/{len(opened)}] {name}")
        if isinstance(found, Run):
            found = options.score(found, out / EVALUATIONS / name, reuse=True)
        entries.append(replace(measure(name, found, options), robustness=studies.get(name)))
    return write_comparison(entries, out)


def measure(
    name: str,
    scored: SavedEvaluation,
    options: EvaluationOptions,
    varied: Mapping[str, str] | None = None,
) -> ComparedRun:
    """Costs are measured anew each time, so that all of a table's come from one machine."""
    entry, config = ComparedRun(name, scored, varied or {}), scored.provenance.config
    if (run := scored.provenance.find_run()) is None:
        return entry
    weights, deterministic = config.model.weights, config.predict.deterministic
    predictor = replace(options, precision=scored.provenance.precision).predictor(run, config)
    cost = measure_cost(predictor, run.load_backbone(weights))
    intruders = mean_intruders(run.load_members(weights, False, deterministic))
    return replace(entry, cost=cost, intruders=intruders)


def write_comparison(
    entries: Sequence[ComparedRun], out: Path, notes: Sequence[str] = ()
) -> Comparison:
    require_comparable({entry.name: _kind(entry.scored) for entry in entries})
    comparison = compare(entries, notes)
    write_csv(out / "comparison.csv", comparison.records())
    write_report(out / "report.html", comparison)
    return comparison


def _open(folder: Path, study: RobustnessResults | None) -> Run | SavedEvaluation:
    if not (folder / MANIFEST).is_file():
        if (folder / METRICS).is_file():
            return SavedEvaluation.read(folder)
        if study:
            return SavedEvaluation.read(cell_folder(folder / study.cells, CLEAN, 0))
    return Run.open(folder)


def _kind(found: Run | SavedEvaluation) -> tuple[str, list[str]]:
    if isinstance(found, Run):
        return found.manifest.config.task, found.class_names
    return found.provenance.config.task, found.provenance.classes


def _names(folders: Sequence[Path]) -> list[str]:
    """The folders' own names or, where those are not enough, their parents' too, or a number."""
    paths = [folder.resolve() for folder in folders]
    choices = (
        [path.name for path in paths],
        [f"{path.parent.name}_{path.name}" for path in paths],
        [f"{number}_{path.name}" for number, path in enumerate(paths, start=1)],
    )
    return next(names for names in choices if len({n.casefold() for n in names}) == len(paths))
