"""The body of `agriuq compare`: from runs and evaluations to their tables and their report."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agriuq.digests import digest
from agriuq.errors import UserError, abbreviate
from agriuq.evaluation.compare.compared_run import ComparedRun, ShiftStudy
from agriuq.evaluation.compare.comparison import Comparison, compare
from agriuq.evaluation.compare.cost import measure_run
from agriuq.evaluation.compare.page import write_report
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.findings import ROBUSTNESS
from agriuq.evaluation.saved import METRICS, SavedEvaluation
from agriuq.files import write_csv
from agriuq.progress import say
from agriuq.run.saved_run import MANIFEST, Run

EVALUATIONS = "evaluations"


def compare_folders(folders: Sequence[Path], out: Path, options: EvaluationOptions) -> Comparison:
    """Compare the runs in `folders`, and write the tables and the report to `out`.

    Each folder is either a run, which is scored here, or the output of `evaluate` or `robustness`.
    Costs are measured anew each time, so that all of those in a table come from one machine.
    """
    reported = any((out / name).exists() for name in (METRICS, ROBUSTNESS))
    if reported and any(out.resolve() == folder.resolve() for folder in folders):
        raise UserError(f"{out} is being compared, and its report would be lost. Change --out.")
    named = dict(zip(unique_names([folder.resolve() for folder in folders]), folders, strict=True))
    studies = {
        name: ShiftStudy.read(folder)
        for name, folder in named.items()
        if (folder / ROBUSTNESS).is_file()
    }
    opened = {name: _open(folder, studies.get(name)) for name, folder in named.items()}
    require_comparable(opened)
    entries = []
    for number, (name, source) in enumerate(opened.items(), start=1):
        say(f"[{number}/{len(opened)}] {name}")
        if isinstance(source, Run):
            source = options.score(source, out / EVALUATIONS / name, reuse=True)
        cost, intruders = measure_run(source.provenance, options)
        entries.append(
            ComparedRun(name, source, cost=cost, intruders=intruders, shifted=studies.get(name))
        )
    comparison = replace(compare(with_settings(entries)), folder=out)
    write_comparison(comparison)
    return comparison


def write_comparison(comparison: Comparison) -> None:
    """Write a comparison's CSV files, and then its LaTeX tables, its figures and its page."""
    out = comparison.folder
    write_csv(out / "comparison.csv", [comparison.record(row) for row in comparison.rows])
    write_csv(out / "results.csv", [vars(row) for row in comparison.summary.results])
    write_report(comparison)


def with_settings(entries: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Return the runs with a setting each, which those share that differ only in their seed.

    A setting has its runs' names without their seeds, if those agree, and else its first run's
    name. A run that repeats a setting's seed begins another setting.
    """
    groups: dict[tuple[str, int], list[ComparedRun]] = {}
    earlier: list[tuple[str, int]] = []
    for entry in entries:
        key = _digest_without_seed(entry.scored)
        groups.setdefault((key, earlier.count((key, entry.seed))), []).append(entry)
        earlier.append((key, entry.seed))
    taken = {entry.name for entry in entries}
    settings: dict[str, str] = {}
    for group in groups.values():
        name, *others = {_name_without_seed(entry) for entry in group}
        is_usable = len(group) > 1 and name and not others and name not in taken
        settings |= {entry.name: name if is_usable else group[0].name for entry in group}
        taken.add(settings[group[0].name])
    return [replace(entry, setting=settings[entry.name]) for entry in entries]


def _digest_without_seed(scored: SavedEvaluation) -> str:
    """Return a digest of how a run was trained and scored, but for its seed."""
    provenance = scored.provenance
    return digest(
        config=provenance.config.model_dump_json(exclude={"seed"}),
        precision=provenance.precision,
        is_calibrated=provenance.calibration is not None,
        split=scored.metrics["split"],
    )


def _name_without_seed(entry: ComparedRun) -> str:
    """Return a run's name without its seed, as in `lora_1` or `lora-seed1`."""
    mentions = list(re.finditer(rf"[-_,. ]*(seed[-_= ]?)?(?<!\d)0*{entry.seed}(?!\d)", entry.name))
    if not mentions:
        return entry.name
    # A number after the word `seed` is surer than a bare one.
    start, end = max(mentions, key=lambda mention: (bool(mention[1]), mention.start())).span()
    return (entry.name[:start] + entry.name[end:]).strip("-_,. ")


def _open(folder: Path, study: ShiftStudy | None) -> Run | SavedEvaluation:
    """Open a folder as a run, as an evaluation, or as a robustness study's clean evaluation."""
    if not (folder / MANIFEST).is_file():
        if (folder / METRICS).is_file():
            return SavedEvaluation.read(folder)
        if study:
            return study.unshifted
    return Run.open(folder)


def require_comparable(sources: Mapping[str, Run | SavedEvaluation]) -> None:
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


def unique_names(paths: Sequence[Path], reserved: Collection[str] = ()) -> list[str]:
    """Return a distinct name for each absolute path, which is none of the `reserved` ones.

    These are the paths' own names. If two are alike, all get their parent's name as a prefix or,
    failing that, a number.
    """
    choices = (
        [path.name for path in paths],
        [f"{path.parent.name}_{path.name}" for path in paths],
        [f"{number}_{path.name}" for number, path in enumerate(paths, start=1)],
    )
    return next(
        names
        for names in choices
        if len({name.casefold() for name in names} - set(reserved)) == len(paths)
    )
