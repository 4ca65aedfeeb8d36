"""The body of `agriuq compare`: from runs and evaluations to `comparison.csv` and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agriuq.errors import UserError, abbreviate
from agriuq.evaluation.compare.comparison import ComparedRun, Comparison, compare
from agriuq.evaluation.compare.cost import measure_cost
from agriuq.evaluation.compare.intruder_dimensions import mean_intruders
from agriuq.evaluation.compare.page import write_report
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import ROBUSTNESS, RobustnessResults, cell_folder
from agriuq.evaluation.robustness.suite import CLEAN
from agriuq.evaluation.saved import METRICS, SavedEvaluation
from agriuq.files import write_csv
from agriuq.progress import say
from agriuq.run.networks import load_backbone, load_members
from agriuq.run.saved_run import MANIFEST, Run

EVALUATIONS = "evaluations"


def compare_folders(folders: Sequence[Path], out: Path, options: EvaluationOptions) -> Comparison:
    """Compare the runs in `folders`, and write `comparison.csv` and `report.html` to `out`.

    Each folder is either a run, which is scored here, or the output of `evaluate` or `robustness`.
    """
    reported = any((out / name).exists() for name in (METRICS, ROBUSTNESS))
    if reported and any(out.resolve() == folder.resolve() for folder in folders):
        raise UserError(f"{out} is being compared, and its report would be lost. Change --out.")
    named = dict(zip(_unique_names(folders), folders, strict=True))
    studies = {
        name: RobustnessResults.read(folder)
        for name, folder in named.items()
        if (folder / ROBUSTNESS).is_file()
    }
    opened = {name: _open(folder, studies.get(name)) for name, folder in named.items()}
    _require_comparable(opened)
    entries = []
    for number, (name, source) in enumerate(opened.items(), start=1):
        say(f"[{number}/{len(opened)}] {name}")
        if isinstance(source, Run):
            source = options.score(source, out / EVALUATIONS / name, reuse=True)
        entries.append(replace(measure(name, source, options), robustness=studies.get(name)))
    return write_comparison(entries, out)


def measure(
    name: str,
    scored: SavedEvaluation,
    options: EvaluationOptions,
    varied: Mapping[str, str] | None = None,
) -> ComparedRun:
    """Return a comparison entry, with its cost and intruder dimensions if the run still exists.

    Costs are measured anew each time, so that all of those in a table come from one machine.
    """
    entry = ComparedRun(name, scored, varied or {})
    config = scored.provenance.config
    run = scored.provenance.find_run()
    if run is None:
        return entry
    weights = config.model.weights
    deterministic = config.predict.deterministic
    # Only torch can count operations and tensors, and it has no int8.
    precision = scored.provenance.precision.replace("int8", "fp32")
    predictor = replace(options, precision=precision).predictor(run, config, "torch")
    cost = measure_cost(predictor, load_backbone(run, weights))
    intruders = mean_intruders(load_members(run, weights, False, deterministic))
    return replace(entry, cost=cost, intruders=intruders)


def write_comparison(
    entries: Sequence[ComparedRun], out: Path, notes: Sequence[str] = ()
) -> Comparison:
    """Compare the entries, write `comparison.csv` and `report.html`, and return the comparison."""
    _require_comparable({entry.name: entry.scored for entry in entries})
    comparison = compare(entries, notes)
    write_csv(out / "comparison.csv", [comparison.record(row) for row in comparison.rows])
    write_report(out / "report.html", comparison)
    return comparison


def _open(folder: Path, study: RobustnessResults | None) -> Run | SavedEvaluation:
    """Open a folder as a run, as an evaluation, or as a robustness study's clean evaluation."""
    if not (folder / MANIFEST).is_file():
        if (folder / METRICS).is_file():
            return SavedEvaluation.read(folder)
        if study:
            return SavedEvaluation.read(cell_folder(folder / study.cells, CLEAN, 0))
    return Run.open(folder)


def _require_comparable(sources: Mapping[str, Run | SavedEvaluation]) -> None:
    """Raise a `UserError` unless all the named runs have the same task and classes."""
    first, *others = sources
    task, classes = _task_and_classes(sources[first])
    for name in others:
        other_task, other_classes = _task_and_classes(sources[name])
        if (other_task, other_classes) != (task, classes):
            raise UserError(
                f"{first} is a {task} of {abbreviate(classes)}, but {name} is a {other_task} of "
                f"{abbreviate(other_classes)}. Compare runs of one task, with the same classes."
            )


def _task_and_classes(source: Run | SavedEvaluation) -> tuple[str, list[str]]:
    if isinstance(source, Run):
        return source.manifest.config.task, source.class_names
    return source.provenance.config.task, source.provenance.classes


def _unique_names(folders: Sequence[Path]) -> list[str]:
    """Return a distinct name for each folder.

    These are the folders' own names. If two are alike, all get their parent's name as a prefix or,
    failing that, a number.
    """
    paths = [folder.resolve() for folder in folders]
    choices = (
        [path.name for path in paths],
        [f"{path.parent.name}_{path.name}" for path in paths],
        [f"{number}_{path.name}" for number, path in enumerate(paths, start=1)],
    )
    return next(names for names in choices if len({n.casefold() for n in names}) == len(paths))
