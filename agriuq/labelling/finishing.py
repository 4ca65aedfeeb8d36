"""Finishing a project: the commands that train, calibrate and map it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from agriuq.config.parsing import read_config, validate
from agriuq.config.projects import LATEST, MAPS, NEXT, numbered_runs
from agriuq.datasets.weak.clicks import counted_plants, uncounted_notes
from agriuq.errors import UserError
from agriuq.labelling.commands import Command, FolderStep, JobPlan, Step
from agriuq.labelling.project import Project
from agriuq.labelling.run_classes import RunClasses, run_misfit, run_to_copy
from agriuq.mapping.inputs import find_inputs
from agriuq.run.saved_run import MANIFEST, Run

_FLIGHT_KEYS = {"root", "images", "windows", "flights", "nodata"}
"""The keys of `data` that lead another flight's run to the project's check windows."""


class FinishPlan(JobPlan):
    """The steps that finish a project as it is now, and leave its latest run in `run`."""

    @classmethod
    def of(cls, project: Project, given_run: Path | None) -> "FinishPlan":
        """Return the plan. A project that teaches nothing keeps the run that it was opened with.

        A run of other labels stays in `run` until its successor is calibrated, and is then kept
        under a number. Where only a new flight has been taught, the successor continues that run.
        """
        folder, file, flights = project.home, project.config_file, project.flights
        data = (
            validate(read_config(file), file).data if project.field.lattice else project.config.data
        )
        require_teaching(project, given_run)
        copy_of, notes = None, _notes(flights)
        if given_run and not project.teaches:
            copy_of = run_to_copy(project, Run.open(given_run))
        latest, first_free = folder / LATEST, 1 + max(numbered_runs(folder), default=0)
        free = (folder / f"{LATEST}_{number}" for number in count(first_free))
        relation = _compare(latest, project, copy_of) if latest.exists() else None
        in_place = relation == "same" if relation else not (folder / NEXT).exists()
        run, steps = latest if in_place else folder / NEXT, list[Step]()
        is_begun = run.exists() and (in_place or _compare(run, project, copy_of) == "same")
        if run.exists() and not is_begun:
            steps.append(FolderStep(run, next(free)))
        is_finished = (latest / MANIFEST).exists()
        if copy_of:
            steps += [] if is_begun else [FolderStep(copy_of, run, is_copy=True)]
        elif not (data.flights and in_place and is_finished):
            parent = {"from_run": latest} if relation == "grown" and is_finished else {}
            steps.append(Command("train", [file], {"out": run, "resume": True, **parent}))
        if any(window.checked for flight in flights for window in flight.all_windows):
            flight = data.model_dump(include=_FLIGHT_KEYS if copy_of else set(), exclude_none=True)
            if copy_of and Run.open(copy_of).manifest.config.data.outline != data.outline:
                flight["outline"] = data.outline  # The run's own is that of another field.
            overrides = {f"data.{key}": value for key, value in flight.items()}
            steps.append(Command("calibrate", [run], {"overrides": overrides}))
        if not in_place:
            steps += [FolderStep(latest, next(free))] if latest.exists() else []
            steps.append(FolderStep(run, latest))
        maps = {"out": folder / MAPS, "compact": True, "student": "auto", "nodata": data.nodata}
        inputs = _mosaics(Path(data.images or ""), flights) if data.flights else data.images
        return cls([*steps, Command("predict", [latest, inputs], maps)], notes)


def require_teaching(project: Project, given_run: Path | None) -> None:
    """Raise `UserError` if a project has neither a run to keep, nor anything to train one on."""
    if project.teaches:
        return
    if given_run:
        if misfit := run_misfit(project, Run.open(given_run)):
            raise UserError(misfit)
        return
    notes = _notes(project.flights)
    if notes or not any(flight.config.data.draft for flight in project.flights):
        advice = notes or ["Paint on each class, or click the plants in a square."]
        raise UserError(" ".join(["There is nothing to learn from yet.", *advice]))


def has_learnt_all(project: Project) -> bool:
    """Tell whether the latest run was trained on the project as it is. That reads its blocks."""
    return _compare(project.home / LATEST, project, None) == "same"


def _mosaics(folder: Path, flights: Sequence[Project]) -> Path | list[Path]:
    """Return a season's folder or, if that holds other images too, its orthomosaics."""
    mosaics = sorted(flight.field.images[0].path for flight in flights)
    return folder if mosaics == sorted(find_inputs([folder])) else mosaics


def _notes(flights: Sequence[Project]) -> list[str]:
    """Return the notes on each flight's clicks, which in a season begin with its name."""
    return [
        f"{flight.folder.name}: {note}" if len(flights) > 1 else note
        for flight in flights
        for note in _click_notes(flight)
    ]


def _click_notes(project: Project) -> list[str]:
    """Return notes on clicks that teach nothing, and on counts that nothing will check."""
    dots, areas = project.dots, project.counted_areas
    notes = uncounted_notes(dots, areas)
    names = [{dot.name for dot in counted_plants(dots, [area])} for area in areas]
    counted = sorted(set[str]().union(*names))
    for name in counted if len(counted) > 1 else ():
        if lacking := sum(name not in own for own in names):
            notes.append(
                f"{lacking} of the {len(areas)} confirmed squares have no dot of {name}, and teach "
                "that none grows there. Add its dots if it does."
            )
    if areas and not any(window.checked for window in project.count_windows):
        notes.append("No count window is checked, so counts will have no interval.")
    return notes


def _compare(run: Path, project: Project, copy_of: Path | None) -> str:
    """Return `same` for a copy of that run or, without one, what `compare_training` says."""
    if copy_of:
        with suppress(UserError):
            own, given = (RunClasses.of_run(Run.open(path)) for path in (run, copy_of))
            return "same" if own == given else "other"
        return "other"

    from agriuq.training.resuming import compare_training  # It imports torch.

    return compare_training(read_config(project.config_file), run)
