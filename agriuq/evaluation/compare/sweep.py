"""Training a grid of configs, scoring each run clean, shifted and for OOD, and comparing them."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from agriuq.calibration.calibrators.table import choose_calibrators
from agriuq.config.parsing import RawConfig, assign, flatten, is_within, validate
from agriuq.config.schema import Config
from agriuq.datasets.base import SPLITS
from agriuq.errors import UserError, first_line, suggest
from agriuq.evaluation.compare.compared_run import ComparedRun, ShiftStudy
from agriuq.evaluation.compare.comparison import Comparison, compare
from agriuq.evaluation.compare.cost import measure_run_once
from agriuq.evaluation.compare.folders import (
    EVALUATIONS,
    require_comparable,
    unique_names,
    write_comparison,
)
from agriuq.evaluation.compare.results import calibrated_setting
from agriuq.evaluation.compare.summary import SHIFTED
from agriuq.evaluation.compare.sweep_grid import SweepCell
from agriuq.evaluation.ood.foreign import check_foreign
from agriuq.evaluation.ood.study import study_ood
from agriuq.evaluation.options import EvaluationOptions
from agriuq.evaluation.robustness.study import study_robustness
from agriuq.evaluation.robustness.suite import CLEAN, ShiftSuite
from agriuq.hardware import choose_hardware
from agriuq.locks import locked_report
from agriuq.methods.defaults import resolve
from agriuq.progress import say
from agriuq.run.saved_run import Run
from agriuq.shifts.table import SHIFTS
from agriuq.training.train import train

RUNS, ROBUSTNESS_STUDIES, OOD_STUDIES = "runs", "robustness", "ood"


@dataclass(frozen=True)
class SweepExtras:
    """What a sweep scores beyond the clean images, and what its report says beside the scores."""

    shifts: ShiftSuite | None = None
    """The distribution shifts under which every run is scored."""
    foreign: Sequence[Path] = ()
    """The folders of out-of-distribution (OOD) images that every run has to detect."""
    images: int | None = None
    """The largest number of images in each OOD set, or None for all."""
    remarks: Sequence[str] = ()
    """Sentences for the top of the page and of `tables.tex`."""
    caveat: str | None = None
    """A sentence that goes before those, and that every table and figure carries."""
    published: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """A paper's figures as text, by setting and metric, to be shown beside the measured ones."""
    title: str | None = None
    """The title of the page and of `tables.tex`."""


@dataclass(frozen=True)
class _Job:
    """A cell with its full config."""

    cell: SweepCell
    config: Config
    user_keys: frozenset[str]
    """The dotted keys that the user has set, which the training plan leaves alone."""

    @property
    def setting(self) -> str:
        """The name that the job shares with its other seeds: the method's, if nothing else."""
        return self.cell.setting_name or self.config.method.name

    @property
    def training(self) -> tuple[str, frozenset[str]]:
        """A value that is equal for jobs that differ only in `predict.*`, and so train alike."""
        keys = frozenset(key for key in self.user_keys if not is_within(key, ["predict"]))
        return self.config.model_dump_json(exclude={"predict"}), keys


def sweep(
    settings: RawConfig,
    source: object,
    cells: Sequence[SweepCell],
    out: Path,
    options: EvaluationOptions,
    extras: SweepExtras,
) -> tuple[Comparison, list[str]]:
    """Train and score the cells of a grid one after the other, and compare them.

    `settings` is the base config, and `source` names it in error messages. A cell that fails does
    not stop the others. The result is the comparison of the cells that worked, and a message for
    each that did not. If all fail, this raises a `UserError`, as it does before any training for a
    bad option or a bad folder of foreign images.
    """
    failures: list[str] = []
    jobs = []
    for cell in cells:  # Validate all before any training, so that a typo shows at once.
        with _isolated(cell, failures):
            jobs.append(_job(settings, source, cell))
    _check(jobs, options, extras)

    trainers = _trainers(jobs, out / RUNS)
    runs: dict[str, Run] = {}
    entries = []
    for number, (job, trainer) in enumerate(zip(jobs, trainers, strict=True), start=1):
        say(f"[{number}/{len(jobs)}] {job.cell.name}")
        with _isolated(job.cell, failures):
            folder = trainer.cell.folder
            if folder not in runs:
                runs[folder] = train(
                    trainer.config,
                    out / RUNS / folder,
                    resume=True,
                    device=options.device,
                    user_keys=trainer.user_keys,
                )
            overrides = [*options.overrides, *_own_predict_keys(job, trainer).items()]
            own_options = replace(options, overrides=overrides)
            entries.append(_score(job, runs[folder], out, own_options, extras))
    if not entries:
        raise UserError(
            f"All {len(cells)} runs failed, for the reasons above. Nothing is compared."
        )

    require_comparable({entry.name: entry.scored for entry in entries})
    order = list(dict.fromkeys(job.setting for job in jobs))
    first = min(entries, key=lambda entry: order.index(entry.setting))
    entries.sort(
        key=lambda entry: entry is not first
    )  # The reference's first seed may have failed.
    comparison = replace(
        compare(entries, failures),
        folder=out,
        title=extras.title,
        remarks=[*filter(None, [extras.caveat]), *extras.remarks],
        caveat=extras.caveat,
        published=extras.published,
    )
    write_comparison(comparison)
    return comparison, failures


def check_sweep(
    settings: RawConfig,
    source: object,
    cells: Sequence[SweepCell],
    options: EvaluationOptions,
    extras: SweepExtras,
) -> None:
    """Raise a `UserError` for a bad cell, option or folder of foreign images, and train nothing."""
    _check([_job(settings, source, cell) for cell in cells], options, extras)


def _score(
    job: _Job,
    run: Run,
    out: Path,
    options: EvaluationOptions,
    extras: SweepExtras,
) -> ComparedRun:
    """Score a job's run clean, under shift and for OOD, and reuse what is already scored."""
    cell = job.cell
    evaluation = out / EVALUATIONS / cell.folder
    scored = options.score(run, evaluation, reuse=True)
    cost, intruders = measure_run_once(scored.provenance, options, evaluation / "cost.json")
    shifted = None
    if extras.shifts:
        study = out / ROBUSTNESS_STUDIES / cell.folder
        with locked_report(study):
            study_robustness(run, extras.shifts, study, options)
        shifted = ShiftStudy.read(study)
    ood = {}
    for name, images in _named_foreign(extras.foreign).items():
        study = out / OOD_STUDIES / cell.folder / name
        with locked_report(study):
            ood[name] = study_ood(run, images, study, options, extras.images, 0)
    return ComparedRun(cell.name, scored, cell.values, job.setting, cost, intruders, shifted, ood)


def _trainers(jobs: Sequence[_Job], runs: Path) -> list[_Job]:
    """Return, for each job, the job whose run it scores.

    That is the job itself if its run is begun. Otherwise it is, among the jobs that train alike,
    the first whose run is begun, or else the first.
    """
    begun = [job for job in jobs if (runs / job.cell.folder).is_dir()]
    first = {job.training: job for job in reversed([*begun, *jobs])}
    folders = {job.cell.folder for job in begun}
    return [job if job.cell.folder in folders else first[job.training] for job in jobs]


def _own_predict_keys(job: _Job, trainer: _Job) -> dict[str, object]:
    """Return the values of `predict.*` in which a job differs from the one that trains for it."""
    own, trained = (each.config.predict.model_dump(mode="json") for each in (job, trainer))
    return {f"predict.{key}": value for key, value in own.items() if value != trained[key]}


def _named_foreign(folders: Sequence[Path]) -> dict[str, Path]:
    """Return each folder of foreign images once, under a name that no other condition has."""
    # A symbolic link keeps its own name, which `resolve` would replace.
    given = {Path(os.path.normpath(folder.absolute())): folder for folder in folders}
    names = unique_names(list(given), reserved=[CLEAN, SHIFTED, *SHIFTS])
    return dict(zip(names, given.values(), strict=True))


def _check(jobs: Sequence[_Job], options: EvaluationOptions, extras: SweepExtras) -> None:
    """Raise a `UserError` for what would otherwise fail only after a run is trained."""
    if options.split.lower() not in SPLITS:
        hint = suggest(options.split, SPLITS)
        raise UserError(f"--split: there is no split {options.split}. {hint}")
    choose_hardware(options.device)
    listed: Counter[tuple[str, int]] = Counter()
    for job in jobs:
        calibrators = choose_calibrators(options.calibrators, job.config.task)
        names = [job.setting, *(calibrated_setting(job.setting, name) for name in calibrators)]
        listed.update((name, job.config.seed) for name in names)
    for (setting, seed), count in listed.items():
        if count > 1:
            raise UserError(
                f"{count} runs with the seed {seed} would be listed as {setting}. "
                "Give each seed and each name once."
            )
    for data in {job.config.data.model_dump_json(): job.config.data for job in jobs}.values():
        for folder in extras.foreign:
            check_foreign(folder, data, extras.images)


def _job(settings: RawConfig, source: object, cell: SweepCell) -> _Job:
    """Return one cell with its full config.

    Unless it is set, `data.split_seed` becomes the base config's seed, so that cells with different
    seeds are scored on the same images.
    """
    varied = assign(settings, cell.assignments)
    if validate(varied, source).data.split_seed is None:
        varied = assign(varied, [f"data.split_seed={settings.get('seed', 0)}"])
    return _Job(cell, resolve(varied, source), frozenset({*flatten(varied), "data.split_seed"}))


@contextmanager
def _isolated(cell: SweepCell, failures: list[str]) -> Iterator[None]:
    """Record any error of one cell in `failures`, and let the sweep go on with the others."""
    try:
        yield
    except Exception as error:
        is_user_error = isinstance(error, UserError)
        reason = str(error) if is_user_error else f"{type(error).__name__}: {first_line(error)}."
        failures.append(f"{cell.name} failed: {reason}")
        say(failures[-1])
