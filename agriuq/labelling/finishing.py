"""Finishing a project: the commands that train, calibrate and map it, run one after another."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from agriuq.config.parsing import assignment, read_config
from agriuq.config.projects import CONFIG
from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.files import publishing_path
from agriuq.labelling.project import Project
from agriuq.labelling.project_runs import LATEST, NEXT, free_folders
from agriuq.run.saved_run import Run
from agriuq.shell import command_line

MAPS, CACHE = "maps", ".cache"
_PROGRESS_LINE = re.compile(r"(\D+?) +(\d+)%  (.*)")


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


Step = FolderStep | Sequence[str]
"""What finishing does to a folder, or the arguments of a command."""


@dataclass(frozen=True)
class FinishPlan:
    """The steps that finish a project as it is now, and leave its latest run in `run`."""

    run: Path
    steps: Sequence[Step]

    @classmethod
    def of(cls, project: Project, given_run: Path | None) -> "FinishPlan":
        """Return the plan. A project without strokes keeps the run that it was opened with.

        A run of other labels stays in `run` until its successor is calibrated, and is then kept
        under a number.
        """
        folder, data = project.folder, project.config.data
        copy_of = None if project.strokes else given_run
        latest, free = folder / LATEST, free_folders(folder)
        is_usable = partial(_is_usable, project=project, copy_of=copy_of)
        in_place = is_usable(latest) if latest.exists() else not (folder / NEXT).exists()
        run, steps = latest if in_place else folder / NEXT, list[Step]()
        is_begun = run.exists() and (in_place or is_usable(run))
        if run.exists() and not is_begun:
            steps.append(FolderStep(run, next(free)))
        if not copy_of:
            steps.append(["train", str(folder / CONFIG), "--out", str(run), "--resume"])
        elif not is_begun:
            steps.append(FolderStep(copy_of, run, is_copy=True))
        nodata = [] if data.nodata is None else [f"--nodata={data.nodata:g}"]
        if any(window.checked for window in project.windows):
            keys = {"root": data.root, "images": data.images, "windows": data.windows}
            other_flight = [
                f"--set={assignment(f'data.{key}', value)}" for key, value in keys.items()
            ]
            steps.append(["calibrate", str(run), *([*other_flight, *nodata] if copy_of else [])])
        if not in_place:
            steps += [FolderStep(latest, next(free))] if latest.exists() else []
            steps.append(FolderStep(run, latest))
        maps = "--out", str(folder / MAPS), "--compact"
        return cls(latest, [*steps, ["predict", str(latest), str(data.images), *maps, *nodata]])

    @property
    def lines(self) -> list[str]:
        """The steps as a user would type them."""
        return [
            step.line if isinstance(step, FolderStep) else command_line("agriuq", *step)
            for step in self.steps
        ]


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
    """What the commands have printed, without their progress."""
    is_running: bool = True
    failed: bool = False
    _process: subprocess.Popen[str] | None = None

    def run(self, afterwards: Callable[[], None]) -> None:
        """Run the commands until one fails, and then call `afterwards`."""
        try:
            with explaining_os_errors():
                self._take_steps()
                afterwards()
        except UserError as error:
            self.log.append(printable(str(error)))
            self.failed = True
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

    def _run_command(self, command: Sequence[str]) -> None:
        self.status, self.share = f"Starting {command[0]}", None
        with subprocess.Popen(
            [sys.executable, "-X", "utf8", "-m", "agriuq", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as self._process:
            if self.failed:  # It was stopped between two commands.
                self._process.terminate()
            for line in self._process.stdout or ():
                self._read(line.rstrip())
        if self._process.returncode:
            self.failed = True

    def _read(self, line: str) -> None:
        if progress := _PROGRESS_LINE.fullmatch(line):
            self.status, self.share = f"{progress[1]}: {progress[3]}", int(progress[2]) / 100
        elif line:
            self.log.append(line)


def _is_usable(run: Path, project: Project, copy_of: Path | None) -> bool:
    """Tell whether a folder holds a copy of that run or, without one, a run of these labels."""
    if copy_of:
        with suppress(UserError):
            return Run.open(run).files == Run.open(copy_of).files
        return False

    from agriuq.training.resuming import is_same_training  # It imports torch.

    return is_same_training(read_config(project.folder / CONFIG), run)
