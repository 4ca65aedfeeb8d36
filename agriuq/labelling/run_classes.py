"""The classes of runs and of finished maps, as they relate to those that a project has now."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.config.projects import CACHE, LATEST, MAPS
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.files import publishing_path
from agriuq.labelling.class_record import keep_places
from agriuq.labelling.project import Project
from agriuq.mapping.inputs import SUMMARY
from agriuq.run.saved_run import MANIFEST, Run

_RENAMED_RUN = f"{CACHE}/renamed_run"


@dataclass(frozen=True)
class RunClasses:
    """The classes that a run was trained with, or that its maps show."""

    key: str
    """What tells it from another run with the same names."""
    names: tuple[str, ...]

    @classmethod
    def of_run(cls, run: Run) -> "RunClasses":
        """Return the classes of a run, which are those of any copy of it too."""
        weights = [file.sha256 for file in run.files]
        return cls(digest(weights=weights, names=run.class_names)[:16], tuple(run.class_names))

    @classmethod
    def of_maps(cls, summary: Mapping[str, Any], home: Path) -> "RunClasses":
        """Return the classes of the maps in a project's folder that have that summary."""
        names = list(summary["cover"])
        if not names:  # A run from points alone lists only the classes that it counts.
            with suppress(UserError):
                names = Run.open(home / LATEST).class_names
        return cls(digest(origin=summary.get("origin"), names=names)[:16], tuple(names))

    def present_names(self, project: Project) -> list[str | None]:
        """Return what each class is now called in a project, or None for one that it lacks."""
        record, now = project.class_record, project.names
        names: Sequence[str | None] = self.names
        if record:
            names = record.runs.get(self.key, names)
        elif keep_places(self.names, now):  # Without a record, a class is known by its place.
            names = now[: len(names)]
        return [name if name in now else None for name in names]

    def labels(self, project: Project) -> list[int] | None:
        """Return each class's index in a project, or None unless the project has them all."""
        now = project.names
        labels = [now.index(name) for name in self.present_names(project) if name in now]
        return labels if labels and len(labels) == len(self.names) else None


def read_summaries(home: Path) -> dict[str, Any]:
    """Return the summary of each finished map in a project's folder, by the stem of its files."""
    files = (home / MAPS).glob(f"*_{SUMMARY}")
    return {f.name.removesuffix(f"_{SUMMARY}"): json.loads(f.read_bytes()) for f in files}


def known_runs(project: Project, given: Run | None) -> list[RunClasses]:
    """List the classes of a project's finished maps, of its latest run and of a `given` one."""
    runs = [given] if given else []
    with suppress(UserError):
        runs.append(Run.open(project.home / LATEST))
    summaries = read_summaries(project.home).values()
    return [
        *map(RunClasses.of_run, runs),
        *(RunClasses.of_maps(s, project.home) for s in summaries),
    ]


def require_known_classes(project: Project, run: Run) -> None:
    """Raise `UserError` if a project would build on a run whose classes are not among its own."""
    labels = RunClasses.of_run(run).labels(project)
    was_opened = project.class_record and RunClasses.of_run(run).key in project.class_record.runs
    if not (project.teaches or was_opened) and labels != list(range(len(run.class_names))):
        raise UserError(
            f"{project.home} has the classes {', '.join(project.names)}, but {run.path} knows "
            f"{', '.join(run.class_names)}. Change --out, or drop --run."
        )


def run_misfit(project: Project, run: Run) -> str | None:
    """Say why a given run cannot map a project that teaches nothing, or return None if it can."""
    labels, names = RunClasses.of_run(run).labels(project), project.names
    if labels == list(range(len(names))):
        return None
    if labels and labels == list(range(len(labels))):
        return (
            f"Your run does not know {', '.join(names[len(labels) :])}. Remove that class, or "
            "paint on each class to teach a new model."
        )
    return (
        f"Your run knows other classes: {', '.join(run.class_names)}. Paint on each class to "
        "teach a new model."
    )


def run_to_copy(project: Project, run: Run) -> Path:
    """Return the folder of a given run or, if classes were renamed, of a copy with their names.

    It raises `UserError` with the sentence of `run_misfit` if the run cannot map the project.
    """
    if misfit := run_misfit(project, run):
        raise UserError(misfit)
    if run.class_names == project.names:
        return run.path
    folder, manifest = project.home / _RENAMED_RUN, _renamed(Run.open(run.path), project).manifest
    if not ((folder / MANIFEST).exists() and Run.open(folder).manifest == manifest):
        shutil.rmtree(folder, ignore_errors=True)
        with publishing_path(folder) as staged:
            shutil.copytree(run.path, staged)
            Run(staged, manifest).save()
    return folder


def _renamed(run: Run, project: Project) -> Run:
    """Return a run with the names of a project's classes. Nothing is written."""
    new = dict(zip(run.class_names, project.names, strict=True))
    config, data = run.manifest.config, run.manifest.config.data
    codes = data.classes and {new.get(name, name): code for name, code in data.classes.items()}
    point_class = data.point_class and new.get(data.point_class, data.point_class)
    data = data.model_copy(update={"classes": codes, "point_class": point_class})
    return run.updated(classes=project.classes, config=config.model_copy(update={"data": data}))
