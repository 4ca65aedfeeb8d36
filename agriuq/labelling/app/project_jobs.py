"""The jobs, the steps and the layout as the page of one flight sees them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from agriuq.config.projects import LATEST, MAPS
from agriuq.digests import digest
from agriuq.errors import UserError, explaining_os_errors
from agriuq.files import file_state
from agriuq.geo.grid import GeoGrid
from agriuq.geo.images import open_raster
from agriuq.labelling.commands import JobPlan
from agriuq.labelling.jobs.board import JobBoard
from agriuq.labelling.jobs.finished import FinishedMaps
from agriuq.labelling.jobs.labels import LabelFacts
from agriuq.labelling.jobs.plans import (
    choices,
    given_run_refusal,
    plan_job,
    read_options,
    require_ready,
)
from agriuq.labelling.jobs.plot_figures import table_file
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.jobs.site import JobSite
from agriuq.labelling.jobs.steps import list_steps
from agriuq.labelling.project import Project
from agriuq.labelling.project_layout import ProjectLayout, column_digest, places_digest
from agriuq.labelling.season_project import SeasonProject
from agriuq.progress import reporting_to
from agriuq.run.saved_run import MANIFEST, Run

_SECONDS_TO_WAIT = 0.3
_UNREAD = {
    "steps": [],
    "jobs": dict.fromkeys(get_args(JobName)),
    "choices": {"count": [], "spray": [], "defaults": {"plots": {}, "spray": {}, "scout": {}}},
    "layout": {"version": "", "plots": 0, "fieldbook": None},
}
"""The state of a project whose labels could not be read yet."""


@dataclass
class SharedJobs:
    """What the flights of a season share: the board, and what was last read of the files.

    Each reading comes after the value that tells whether it still holds.
    """

    board: JobBoard
    layout: ProjectLayout | None = None
    layout_digest: tuple[object, str] = None, ""
    labels: dict[Project, tuple[int, LabelFacts]] = field(default_factory=dict)
    finished: tuple[object, FinishedMaps] | None = None
    map_plan: tuple[object, JobPlan] | None = None
    run_refusal: tuple[object, str | None] = None, None


class ProjectJobs:
    """The jobs of one flight's project. It reads a file again only when that has changed."""

    def __init__(
        self, project: Project, season: SeasonProject | None, run: Run | None, shared: SharedJobs
    ) -> None:
        self.project, self.season, self.run = project, season, run
        self.board, self._shared = shared.board, shared
        self.uncorrected: str | None = None
        """Why the checked windows would be refused, as the model that scores them has found."""
        first = project.field.images[0]
        with open_raster(first.path) as raster:
            self._ground_resolution = raster.ground_resolution if first.is_mosaic else None
            self._grid = None
            if self._ground_resolution:
                dataset = raster.dataset
                self._grid = GeoGrid(dataset.crs, dataset.transform, *dataset.shape)
        if first.is_mosaic and not shared.layout:
            reference = season.flights[season.reference] if season else first
            shared.layout = ProjectLayout(project.home, reference.path)
        self._state: dict[str, Any] | None = None

    @property
    def layout(self) -> ProjectLayout:
        """The trial's layout, or a `UserError` if the project is of photos."""
        if not self._shared.layout:
            raise UserError("Plots are laid out on an orthomosaic, and not on photos.")
        return self._shared.layout

    def site(self) -> JobSite:
        """Return the project as it is now. The caller holds its lock."""
        shared = self._shared
        for flight in self.project.flights:
            if flight not in shared.labels or shared.labels[flight][0] != flight.revision:
                shared.labels[flight] = flight.revision, LabelFacts.of(flight)
        site = JobSite(
            project=self.project,
            season=self.season,
            given_run=self.run,
            grid=self._grid,
            ground_resolution=self._ground_resolution,
            labels={flight: shared.labels[flight][1] for flight in self.project.flights},
            layout=shared.layout,
            layout_digest=self._layout_digest(),
            finished=self._finished(),
            uncorrected=self.uncorrected,
        )
        tried, refusal = shared.run_refusal
        is_refused = refusal and tried == site.made_from("map")
        return replace(site, run_refusal=refusal) if is_refused else site

    def state(self) -> dict[str, Any]:
        """Return the steps, the jobs, the forms' choices and the layout's state.

        While the project is held for long, or its files cannot be read, they stay as they were.
        """
        if not self.project.lock.acquire(timeout=_SECONDS_TO_WAIT if self._state else -1):
            return self._state or _UNREAD
        try:
            with suppress(UserError), explaining_os_errors():  # `follow` reports it.
                site = self.site()
                jobs = self.board.describe(site)
                self._state = {
                    "steps": list_steps(site, jobs),
                    "jobs": jobs,
                    "choices": choices(site),
                    "layout": self._layout_state(site),
                }
        finally:
            self.project.lock.release()
        return self._state or _UNREAD

    def plan(self, name: JobName, given: Mapping[str, Any]) -> tuple[JobPlan, dict[str, Any]]:
        """Return a job's plan and all its options, or raise `UserError`."""
        with self.project.lock, explaining_os_errors(), reporting_to(lambda _: None):
            self.board.require_idle()
            for flight in self.project.flights:
                flight.refresh()
            if name == "map":
                self._try_given_run(self.site())
            site, shared = self.site(), self._shared
            options = read_options(site, name, given)
            if name != "map":
                return plan_job(site, name, options), options.model_dump(mode="json")
            # Planning may read all training blocks, so the plan that the page has shown is kept.
            basis = (
                {flight: flight.revision for flight in site.labels},
                site.finished,
                site.uncorrected,
                site.run_refusal,
            )
            if not (shared.map_plan and shared.map_plan[0] == basis):
                shared.map_plan = basis, plan_job(site, name, options)
            return shared.map_plan[1], {}

    def start(
        self, name: JobName, given: Mapping[str, Any], afterwards: Callable[[], None]
    ) -> None:
        """Start a job, or raise `UserError`. `afterwards` is called however it ends."""

        def site_afterwards() -> JobSite:
            with self.project.lock:
                self._shared.finished = self._shared.map_plan = None
                afterwards()
                return self.site()

        with self.project.lock:
            plan, options = self.plan(name, given)
            self.board.start(self.site(), name, plan, options, site_afterwards)

    def follow(self) -> None:
        """Do the slow work behind `state`: judge files, the given run and the spray cells."""
        with reporting_to(lambda _: None):
            with self.project.lock:
                site = self.site()
                self.board.take_up_files(site)
                if not self.board.running:
                    self._try_given_run(site)
            with suppress(UserError):  # The list of steps says why.
                if not self.board.running:
                    require_ready(site, "spray", wait=True)

    def _try_given_run(self, site: JobSite) -> None:
        """Find out whether the checked windows can judge the given run, unless that is known."""
        basis = site.made_from("map")
        if self._shared.run_refusal[0] != basis:
            self._shared.run_refusal = basis, given_run_refusal(site)

    def _finished(self) -> FinishedMaps:
        """Return the run and the maps. While a job replaces them, they are not read again."""
        home, shared = self.project.home, self._shared
        images = sorted(i.path for flight in self.project.flights for i in flight.field.images)
        state = len(images), file_state(home / LATEST / MANIFEST), _changed_at(home / MAPS)
        if not shared.finished or (shared.finished[0] != state and not self.board.running):
            shared.finished = state, FinishedMaps(home, images)
        return shared.finished[1]

    def _layout_digest(self) -> str:
        shared = self._shared
        if shared.layout and shared.layout_digest[0] != shared.layout.version:
            version, plots = shared.layout.version, shared.layout.plots
            columns = {k: column_digest(own) for k, own in plots.columns.items()} if plots else None
            places = places_digest(plots.shapes) if plots else None
            shared.layout_digest = version, digest(places=places, columns=columns)
        return shared.layout_digest[1]

    def _layout_state(self, site: JobSite) -> dict[str, Any]:
        layout, season = site.layout, self.season
        placed = season.from_reference(self.project.folder.name) if season else None
        files = layout and layout.version, file_state(table_file(site)), site.stem("map")
        return {
            "version": digest(files=files, placed=placed and placed[:6])[:16],
            "plots": len(layout.plots.shapes) if layout and layout.plots else 0,
            "fieldbook": layout.describe_fieldbook() if layout else None,
        }


def _changed_at(folder: Path) -> int | None:
    """Return when a file last came into a folder or left it."""
    return folder.stat().st_mtime_ns if folder.exists() else None
