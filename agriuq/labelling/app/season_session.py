"""What `agriuq label` holds for a season: a `Session` for each flight that has been shown."""

import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rasterio import Affine

from agriuq.config.parsing import RawConfig, validate
from agriuq.config.projects import CACHE, CONFIG
from agriuq.datasets.weak.blocks import FieldImage, find_images
from agriuq.errors import BusyError, UserError
from agriuq.labelling.app.photo_tiles import PhotoTiles
from agriuq.labelling.app.project_jobs import SharedJobs
from agriuq.labelling.app.project_maps import SharedModels
from agriuq.labelling.app.session import Session
from agriuq.labelling.jobs.board import JobBoard
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import complete_settings
from agriuq.labelling.season_project import SeasonProject
from agriuq.progress import reporting_to
from agriuq.run.saved_run import Run

_CACHED_FLIGHTS = 2
"""How many of the flights that were last shown keep their features and predictions."""
_PAUSE_SECONDS = 0.05
"""The pause between two flights' opening, in which the one that the page asks for has its turn."""


class SeasonSession:
    """The sessions of a season's flights. A thread opens and aligns those not shown yet."""

    def __init__(self, folder: Path, settings: RawConfig, run: Run | None, device: str) -> None:
        self.settings = complete_settings(settings, run.manifest.classes if run else None)
        self.run, self.device = run, device
        self.project, self.models = SeasonProject(folder, self.settings), SharedModels(run)
        self.jobs = SharedJobs(JobBoard(folder))
        self.is_served = False
        self.sessions: dict[str, FlightSession] = {}
        """By the flights' names, with the one that the page has last asked for at the end."""
        self.all_opened, self._closed = threading.Event(), threading.Event()
        self._choosing = threading.Lock()
        season = self.project
        joined = [name for name in season.flights if name in season.joined]
        self._first = joined[-1] if joined else season.reference
        self._new = season.flights.keys() - season.joined.keys() if joined else set()
        self._opened = self.shown(None).opened
        self._thread = threading.Thread(target=self._open_all, daemon=True)
        self._thread.start()

    def shown(self, flight: str | None) -> "FlightSession":
        """Return the session of the flight with that name, or of the one to begin with."""
        name = flight or self._first
        if name not in self.project.flights:
            raise BusyError(f"The flight {name} is no longer in {self.project.source}.")
        with self._choosing:
            sessions = dict(self.sessions)
            session = sessions.pop(name, None) or FlightSession(self, name)
            is_switch = next(reversed(self.sessions), None) != name
            self.sessions = sessions | {name: session}
        if is_switch:
            for earlier in list(self.sessions.values())[:-_CACHED_FLIGHTS]:
                earlier.release()
            session.wake()
        session.is_served = self.is_served
        return session

    def close(self) -> None:
        """Stop the background work, and any job."""
        self._closed.set()
        for session in self.sessions.values():
            session.close()
        self._thread.join()

    def flights(self) -> dict[str, Any]:
        """Return what the page shows of the season: its flights, and the one to label next."""
        season = self.project
        projects = season.projects
        doubts = self.models.doubts()
        known = {name: doubts[p] for name, p in projects.items() if p in doubts}
        is_ranked = self.all_opened.is_set() and len(known) == len(projects) > 1
        return {
            "first": self._first,
            "flights": [
                {"name": name, "title": season.title(name), "isNew": name in self._new}
                | _progress(projects.get(name))
                for name in season.flights
            ],
            "leastUnderstood": max(known, key=known.__getitem__) if is_ranked else None,
            "notes": [*season.notes, *season.failures.values()],
        }

    def _open_all(self) -> None:
        season = self.project
        self._opened.wait()
        with reporting_to(lambda _: None):
            try:
                for name in sorted(season.flights, key=lambda name: name not in season.joined):
                    if self._closed.wait(_PAUSE_SECONDS):
                        return
                    self._align_shown()
                    with suppress(UserError):  # The season keeps the message for the page.
                        season.open(name)
            finally:
                self.all_opened.set()
            # The last alignment is that of `plots`, which has all flights to go through.
            with suppress(UserError):
                season.align(list(season.projects))

    def _align_shown(self) -> None:
        name = next(reversed(self.sessions))
        if name in self.project.projects and name not in self.project.alignments:
            with suppress(UserError):
                self.project.align([name])


class FlightSession(Session):
    """The state behind the page for one flight. Its models work only while it is shown."""

    def __init__(self, season: SeasonSession, name: str) -> None:
        self.season, self.name = season, name
        folder, settings = season.project.folder, season.settings
        super().__init__(folder, settings, season.run, season.device, season.models, season.jobs)

    def describe(self) -> dict[str, Any]:
        """Return what never changes for this flight, with its place on the season's lattice."""
        described = super().describe()
        return described | {"lattice": self.season.project.joined[self.name].lattice.transform[:6]}

    def state(self) -> dict[str, Any]:
        """Return all that the page shows beside the map, with the season's flights."""
        season, flights = self.season.project, self.season.flights()
        alignment = season.alignments.get(self.name)
        if alignment and alignment.doubt:
            flights["notes"].append(
                "This flight is unaligned: it could not be matched with the others. The plots lie "
                "where its own georeference puts them, and may miss its rows."
            )
        if self._maps and self.maps.current != "live":
            flights["leastUnderstood"] = None
        borrowed = (w for w in self.project.all_windows if not w.number) if self._maps else ()
        flights["heldOut"] = [{"image": 0} | asdict(window.window) for window in borrowed]
        placed = season.from_reference(self.name)
        return super().state() | {"season": flights, "plotsPlace": placed and placed[:6]}

    def from_layout(self) -> Affine:
        """Return the transform from the reference's pixels to this flight's."""
        transform = self.season.project.from_reference(self.name)
        if transform is None:
            raise BusyError("This flight is still being aligned. Try again in a moment.")
        return transform

    def wait_for_flights(self) -> None:
        """Return once all the season's flights are open."""
        self.season.all_opened.wait()

    @property
    def _is_shown(self) -> bool:
        return next(reversed(self.season.sessions), self.name) == self.name

    def _sessions(self) -> list[Session]:
        return list(self.season.sessions.values())

    def _season(self) -> SeasonProject:
        return self.season.project

    def _mosaic(self, name: str) -> FieldImage:
        season = self.season.project
        alone = season.data.model_copy(update={"images": str(season.flights[name].path)})
        return find_images(self.folder, alone)[0]

    def _open_project(self, settings: RawConfig) -> Project:
        data = validate(settings, self.folder / CONFIG).data
        self._photo = PhotoTiles(self._mosaic(self.name), data, self.folder / CACHE / self.name)
        return self.season.project.open(self.name)

    def _model_status(self) -> str:
        status, total = super()._model_status(), len(self.season.project.flights)
        read = len(self.season.models.doubts()) + len(self.season.project.failures)
        is_reading = read < total and status in ("Up to date", "No model yet")
        return f"Reading flight {read + 1} of {total}" if is_reading else status

    def _follow(self) -> None:
        """Follow this flight's labels, and when that is done, read one of the other flights."""
        if not self._is_shown:
            self._wake.wait(1)
            return
        super()._follow()
        live, project = self.maps.live, self.project
        if not live or self._learnt != self._labels():
            return
        for other in sorted(project.other_flights, key=lambda other: not other.strokes):
            # The random blocks of this flight matter less than the strokes of the others.
            if (other.strokes or live.progress == 1) and self.season.models.follow(other):
                self.wake()
                return

    def _follow_clicks(self) -> None:
        if self._is_shown:
            super()._follow_clicks()


def _progress(project: Project | None) -> dict[str, bool]:
    """Return whether a flight has labels that teach, and checked windows, once it is open."""
    if not project:
        return {}
    is_checked = any(window.checked for window in (*project.windows, *project.count_windows))
    return {"isTaught": bool(project.strokes or project.dots), "isChecked": is_checked}
