"""Where a project keeps its runs: `run` is the latest, and earlier ones are numbered."""

import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from agriuq.files import publishing_path
from agriuq.run.saved_run import MANIFEST

LATEST, NEXT = "run", "run_next"
"""The folder of the latest run, and that in which its successor is trained and calibrated."""
_FORMER_RECORD = ".cache/runs.json"


def free_folders(project: Path) -> Iterator[Path]:
    """Yield the folders for runs that are set aside, with numbers above all that are taken."""
    first = 1 + max(_numbered_runs(project), default=0)
    return (project / f"{LATEST}_{number}" for number in count(first))


def migrate_runs(project: Path) -> None:
    """Make `run` the latest in a project whose runs were `run`, `run_2`, `run_3` and so on.

    The first becomes `run_1`. The latest is copied, so that its own path stays valid too.
    """
    record, latest, first = (project / name for name in (_FORMER_RECORD, LATEST, f"{LATEST}_1"))
    if not record.exists():
        return
    finished = [
        run for _, run in sorted(_numbered_runs(project).items()) if (run / MANIFEST).exists()
    ]
    if finished and finished[-1] != first:
        if latest.exists() and not first.exists():
            latest.rename(first)
        if not latest.exists():
            with publishing_path(latest) as staged:
                shutil.copytree(finished[-1], staged)
    record.unlink()


def _numbered_runs(project: Path) -> dict[int, Path]:
    endings = {path.name.removeprefix(f"{LATEST}_"): path for path in project.glob(f"{LATEST}_*")}
    return {int(ending): path for ending, path in endings.items() if ending.isdecimal()}
