"""Finishing a project: the commands that train, calibrate and map it, run one after another."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path

from agriuq.config.parsing import read_config, validate
from agriuq.config.projects import LATEST, MAPS, NEXT, numbered_runs
from agriuq.datasets.weak.clicks import counted_plants, uncounted_notes
from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.files import publishing_path
from agriuq.labelling.commands import Command, call_in_process
from agriuq.labelling.project import Project
from agriuq.mapping.inputs import find_inputs
from agriuq.progress import ProgressEvent
from agriuq.run.saved_run import MANIFEST, Run
from agriuq.shell import command_line

CACHE = ".cache"
_FLIGHT_KEYS = {"root", "images", "windows", "flights", "nodata"}
"""The keys of `data` that lead another flight's run to the project's check windows."""


@dataclass(frozen=True)
class FolderStep:
    """The move of a run's folder, or its copy."""

    source: Path
    target: Path
    is_copy: bool = False

    @property
    def line(self) -> str:
        """The step as a user would type it."""
        copy, move = (["xcopy", "/E", "/I"], "move") if os.name == "nt" else (["cp", "-R"], "mv")
        return command_line(*(copy if self.is_copy else [move]), self.source, self.target)

    def take(self) -> None:
        """Move the folder, or copy it whole or not at all."""
        if self.is_copy:
            with publishing_path(self.target) as staged:
                shutil.copytree(self.source, staged)
        else:
            self.source.rename(self.target)


Step = FolderStep | Command


@dataclass(frozen=True)
class FinishPlan:
    """The steps that finish a project as it is now, and leave its latest run in `run`."""

    run: Path
    steps: Sequence[Step]
    notes: Sequence[str] = ()
    """What the user should know of their labels before the steps are taken."""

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
        copy_of, notes = None if project.teaches else given_run, _notes(flights)
        has_draft = any(flight.config.data.draft for flight in flights)
        if not (project.teaches or copy_of) and (notes or not has_draft):
            advice = notes or ["Paint on each class, or click the plants in a square."]
            raise UserError(" ".join(["There is nothing to learn from yet.", *advice]))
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
            overrides = {f"data.{key}": value for key, value in flight.items()}
            steps.append(Command("calibrate", [run], {"overrides": overrides}))
        if not in_place:
            steps += [FolderStep(latest, next(free))] if latest.exists() else []
            steps.append(FolderStep(run, latest))
        maps = {"out": folder / MAPS, "compact": True, "nodata": data.nodata}
        inputs = _mosaics(Path(data.images or ""), flights) if data.flights else data.images
        return cls(latest, [*steps, Command("predict", [latest, inputs], maps)], notes)

    @property
    def lines(self) -> list[str]:
        """The steps as a user would type them."""
        return [step.line for step in self.steps]


@dataclass(eq=False)
class Finishing:
    """The execution of a `FinishPlan`. Each command is a process, and resumes if repeated."""

    plan: FinishPlan
    step: int = 0
    """The number of steps that have succeeded."""
    status: str = "Starting"
    share: float | None = None
    """How much of the current task is done, if that is known."""
    log: list[str] = field(default_factory=list)
    """The news and the warnings of the commands, and any error."""
    is_running: bool = True
    failed: bool = False
    _process: BaseProcess | None = None

    def run(self, afterwards: Callable[[], None]) -> None:
        """Run the commands until one fails, and then call `afterwards`."""
        try:
            with explaining_os_errors():
                self._take_steps()
                afterwards()
        except UserError as error:
            self._show(error)
        finally:
            self.is_running = False

    def stop(self) -> None:
        """End the command that is running, and begin no other."""
        self.failed = self.failed or self.is_running
        if self._process:
            self._process.terminate()

    def _take_steps(self) -> None:
        for step in self.plan.steps:
            if isinstance(step, FolderStep):
                step.take()
            else:
                self._run_command(step)
            if self.failed:
                return
            self.step += 1

    def _run_command(self, command: Command) -> None:
        self.status, self.share = f"Starting {command.name}", None
        context = multiprocessing.get_context("spawn")
        events, sender = context.Pipe(duplex=False)
        process = context.Process(target=call_in_process, args=(command, sender))
        with sender:
            process.start()
        self._process = process
        if self.failed:  # It was stopped between two commands.
            process.terminate()
        with events, suppress(EOFError):
            while True:
                self._show(events.recv())
        process.join()
        self.failed = self.failed or bool(process.exitcode)

    def _show(self, event: ProgressEvent | UserError) -> None:
        if isinstance(event, UserError):
            self.log.append(printable(str(event)))
            self.failed = True
        elif event.share is None:
            self.log.append(printable(event.text))
        else:
            self.status, self.share = f"{event.text}: {event.status}", event.share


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
            return "same" if Run.open(run).files == Run.open(copy_of).files else "other"
        return "other"

    from agriuq.training.resuming import compare_training  # It imports torch.

    return compare_training(read_config(project.config_file), run)
