"""Finishing a project: the commands that train, calibrate and map it, run one after another."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from agriuq.errors import UserError, explaining_os_errors, printable
from agriuq.files import publishing_path, write_json
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import CONFIG

MAPS, CACHE = "maps", ".cache"
_PROGRESS_LINE = re.compile(r"(\D+?) +(\d+)%  (.*)")


@dataclass(frozen=True)
class FinishPlan:
    """The commands that finish a project as it is now."""

    run: Path
    commands: Sequence[Sequence[str]]
    copy_of: Path | None
    """The user's run, if that is calibrated in a copy and no new one is trained."""

    @classmethod
    def of(cls, project: Project, given_run: Path | None) -> "FinishPlan":
        """Return the plan. A project without strokes keeps the run that it was opened with."""
        folder, data = project.folder, project.config.data
        copy_of = None if project.strokes else given_run
        run = _run_folder(project, copy_of)
        commands, other_flight = [], []
        if copy_of:
            keys = {"root": data.root, "images": data.images, "windows": data.windows}
            other_flight = [f"--set=data.{key}={json.dumps(value)}" for key, value in keys.items()]
        else:
            commands.append(["train", str(folder / CONFIG), "--out", str(run), "--resume"])
        nodata = [] if data.nodata is None else [f"--nodata={data.nodata:g}"]
        if any(window.checked for window in project.windows):
            commands.append(["calibrate", str(run), *other_flight, *(nodata if copy_of else [])])
        maps = str(folder / MAPS)
        commands.append(
            ["predict", str(run), str(data.images), "--out", maps, "--compact", *nodata]
        )
        return cls(run, commands, copy_of)

    @property
    def lines(self) -> list[str]:
        """The commands as a user would type them."""
        return [printable(shlex.join(["agriuq", *command])) for command in self.commands]


@dataclass(eq=False)
class Finishing:
    """The execution of a `FinishPlan`. Each command is a process, and resumes if repeated."""

    plan: FinishPlan
    step: int = 0
    """The number of commands that have succeeded."""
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
                self._run_commands()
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

    def _run_commands(self) -> None:
        if self.plan.copy_of and not self.plan.run.exists():
            with publishing_path(self.plan.run) as staged:
                shutil.copytree(self.plan.copy_of, staged)
        for command in self.plan.commands:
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
            if self.failed:
                return
            self.step += 1

    def _read(self, line: str) -> None:
        if progress := _PROGRESS_LINE.fullmatch(line):
            self.status, self.share = f"{progress[1]}: {progress[3]}", int(progress[2]) / 100
        elif line:
            self.log.append(line)


def _run_folder(project: Project, copy_of: Path | None) -> Path:
    """Return the folder for the run of these very labels, so that no other run is overwritten."""
    strokes = [file.read_bytes() for file in project.files(*project.config.data.label_places)]
    source = copy_of.resolve() if copy_of else (project.config, strokes)
    digest = hashlib.sha256(repr(source).encode()).hexdigest()
    record = project.folder / CACHE / "runs.json"
    names = json.loads(record.read_bytes()) if record.exists() else {}
    if digest not in names:
        numbered = ("run" if number == 1 else f"run_{number}" for number in count(1))
        free = next(name for name in numbered if not (project.folder / name).exists())
        names = {key: name for key, name in names.items() if name != free} | {digest: free}
        write_json(record, names)
    return Path(project.folder, names[digest])
