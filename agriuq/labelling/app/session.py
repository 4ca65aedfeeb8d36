"""What one `agriuq label` holds while it runs, and the threads that keep its models up to date."""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import shapely.geometry
from rasterio import Affine

from agriuq.config.parsing import RawConfig, validate
from agriuq.config.projects import CACHE, CONFIG
from agriuq.datasets.weak.blocks import find_images
from agriuq.errors import BusyError, UserError, explaining_os_errors, first_line, printable
from agriuq.geo.images import open_raster
from agriuq.labelling.app.count_tool import CountTool
from agriuq.labelling.app.photo_tiles import PhotoTiles
from agriuq.labelling.app.project_jobs import ProjectJobs, SharedJobs
from agriuq.labelling.app.project_maps import ProjectMaps, SharedModels
from agriuq.labelling.app.project_state import project_state
from agriuq.labelling.app.restarts import MadeEdits
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.jobs.board import JobBoard
from agriuq.labelling.jobs.records import JobName
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import complete_settings
from agriuq.labelling.run_classes import require_known_classes
from agriuq.labelling.season_project import SeasonProject
from agriuq.progress import say
from agriuq.run.saved_run import Run

_SECONDS_BETWEEN_LOOKS = 2
"""How often the files are checked for another program's changes."""
_OUTLINE_TOLERANCE = 0.2


class Session:
    """The state behind the page. Requests call it from several threads."""

    _made: MadeEdits

    def __init__(
        self,
        folder: Path,
        settings: RawConfig,
        run: Run | None,
        device: str,
        models: SharedModels | None = None,
        jobs: SharedJobs | None = None,
    ) -> None:
        self.folder, self.run, self._models = folder, run, models
        self.opened = threading.Event()
        """Set once the project is open, or has failed to open."""
        self.is_served = False
        self._shared_jobs = jobs or SharedJobs(JobBoard(folder))
        self._photo: PhotoTiles | None = None
        self._maps: ProjectMaps | None = None
        self._counting: CountTool | None = None
        self._jobs: ProjectJobs | None = None
        self._learnt: object = None
        self._scored: object = None
        self._findings: dict[str, Any] = {"scores": [], "warnings": [], "needs": []}
        self._wake, self._wake_counter, self._closed = threading.Event(), threading.Event(), False
        self._wake_jobs = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=(settings, device), daemon=True),
            threading.Thread(target=self._count, daemon=True),
            threading.Thread(target=self._follow_jobs, daemon=True),
            threading.Thread(target=self._sharpen, daemon=True),
        ]
        self._errors: dict[threading.Thread, str | None] = dict.fromkeys(self._threads)
        for thread in self._threads:
            thread.start()

    @property
    def error(self) -> str | None:
        """What has stopped a background thread's work, if anything has."""
        return next(filter(None, self._errors.values()), None)

    @property
    def photo(self) -> PhotoTiles:
        """The reader of the photo's tiles, which is the first thing that is ready."""
        if self._photo is None:
            raise BusyError("The project is not open yet.")
        return self._photo

    @property
    def maps(self) -> ProjectMaps:
        """The project's maps, or a `UserError` while it is still being opened."""
        if self._maps is None:
            raise BusyError("The project is not open yet.")
        return self._maps

    @property
    def counting(self) -> CountTool:
        """The Count tool, or a `UserError` while the project is still being opened."""
        if self._counting is None:
            raise BusyError("The project is not open yet.")
        return self._counting

    @property
    def jobs(self) -> ProjectJobs:
        """The jobs and the layout, or a `UserError` while the project is still being opened."""
        if self._jobs is None or self._maps is None:
            raise BusyError("The project is not open yet.")
        return self._jobs

    @property
    def project(self) -> Project:
        """The project, or a `UserError` while it is still being opened."""
        return self.maps.project

    def shown(self, flight: str | None) -> "Session":
        """Return the session of the flight that the page shows, which here is the only one."""
        return self

    def flights(self) -> dict[str, Any] | None:
        """Return the flights to choose from, which only a season has."""
        return None

    def wake(self) -> None:
        """Let the models look for changes at once."""
        self._wake.set()
        self._wake_counter.set()

    def release(self) -> None:
        """Free what the models have cached for this project."""
        if self._maps:
            self.maps.release()
            self.counting.plants.release()

    def close(self) -> None:
        """Stop the background work, and any job."""
        self._closed, self.is_served = True, False
        self.wake()
        self._wake_jobs.set()
        self._shared_jobs.board.stop()
        for thread in self._threads:
            thread.join()

    @contextmanager
    def editing(self) -> Iterator[Project]:
        """Yield the project to change, as it is on disk, and let the model follow afterwards.

        Any refusal but an `InvalidEditError` becomes a `BusyError`, so the page keeps its edit.
        """
        try:
            with self.project.lock, explaining_os_errors():
                if self._shared_jobs.board.running == "map":
                    raise BusyError(
                        "The labels are in use until the maps are made. Wait, or stop that."
                    )
                self.project.refresh()
                yield self.project
        except InvalidEditError:
            raise
        except UserError as error:
            raise BusyError(str(error)) from error
        self.wake()

    def edit(self, make: Callable[[Project], None], key: str | None) -> None:
        """Make an edit, unless one with that `key` was made and only its answer was lost."""
        with self.project.lock:
            if key is None or key not in self._made:
                with self.editing() as project:
                    make(project)
                if key:
                    self._made.add(key)

    def describe(self) -> dict[str, Any]:
        """Return what never changes while the page is open."""
        data, images = self.project.config.data, self.project.field.images
        with open_raster(images[0].path) as raster:
            ground_resolution = data.ground_resolution or raster.ground_resolution
        return {
            "folder": printable(str(self.folder.resolve())),
            "images": [{"name": printable(i.name), "size": i.whole.shape} for i in images],
            "metresPerPixel": ground_resolution,
            "hasDraft": data.draft is not None,
            "isMosaic": images[0].is_mosaic,
            "hasRun": self.run is not None,
        }

    def state(self) -> dict[str, Any]:
        """Return all that the page shows beside the map."""
        if self._maps is None:
            status = "Finding soil and plants" if self._photo else "Opening"
            has_coarse = bool(self._photo and self._photo.coarse)
            return {"open": False, "status": status, "hasCoarse": has_coarse, "error": self.error}
        project = self.project
        self.jobs.uncorrected = self._findings.get("uncorrected")
        places = {name: place for place, name in enumerate(project.images)}
        return {
            "open": True,
            "error": self.error,
            "status": self._model_status(),
            "revision": project.revision,
            "sharpened": self.photo.sharpened,
            "sources": self.maps.versions,
            "current": self.maps.current,
            **project_state(project),
            "strokes": len(project.strokes),
            "windows": [
                {"number": w.number, "image": places[w.image], "checked": w.checked}
                | asdict(w.window)
                for w in project.windows
                if w.image in places
            ],
            **self._findings,
            "counts": self.counting.state(),
            **self.jobs.state(),
        }

    def strokes(self, index: int) -> list[dict[str, Any]]:
        """Return the areas of one image's strokes as GeoJSON geometries, each with its class."""
        name = self.maps.image(index).name
        with self.project.lock:
            own = [stroke for stroke in self.project.strokes if stroke.image == name]
            labels = self.project.labels_of(own)
        areas = (shapely.geometry.mapping(s.area.simplify(_OUTLINE_TOLERANCE)) for s in own)
        return [{"class": labels[s.name], "area": area} for s, area in zip(own, areas, strict=True)]

    def open_window(self, number: int) -> None:
        """Give a check window the model's draft, unless it has labels already."""
        if self.project.window(number).has_labels:
            return
        with self.editing() as project:
            window, maps = project.window(number), self.maps
            if maps.current not in maps.versions:
                raise BusyError("There is no model to draft the window yet. Paint, or wait.")
            if not window.has_labels:
                draft = maps.classes(maps.current, project.images[window.image], window.window)
                project.draft_window(number, draft)

    def suggest(self) -> dict[str, int]:
        """Return the image and the window where a stroke should help most."""
        block = self.maps.live.suggest() if self.maps.live else None
        if not (block and block.window):
            raise UserError("The model is still starting. Try again in a moment.")
        paths = [image.path for image in self.project.field.images]
        return {"image": paths.index(block.image)} | asdict(block.window)

    def from_layout(self) -> Affine:
        """Return the transform from the image that the plots lie on to the one that is shown."""
        return Affine.identity()

    def wait_for_flights(self) -> None:
        """Return once all flights are open. That needs the project's lock, so do not hold it."""

    def start_job(self, name: JobName, options: Mapping[str, Any]) -> None:
        """Begin a job in the background, or raise a `UserError` that says why it would fail."""
        self.wait_for_flights()
        with self.project.lock:
            self.jobs.start(name, options, self._find_finished)
            for session in self._sessions() if name == "map" else ():
                if session._maps:
                    session.maps.forget_finished()

    def _sessions(self) -> list["Session"]:
        """Return the sessions that share this one's run and maps."""
        return [self]

    def _find_finished(self) -> None:
        for session in self._sessions():
            if session._maps:
                session.maps.find_finished()
            session._wake_jobs.set()

    def _season(self) -> SeasonProject | None:
        return None

    def _model_status(self) -> str:
        live = self.maps.live
        if not live:
            return "Starting"
        if self._learnt != self._labels() or self.counting.plants.is_learning:
            return "Learning"
        if live.progress < 1:
            return f"Reading {live.progress:.0%}"
        return "Up to date" if live.probe else "No model yet"

    def _labels(self) -> object:
        """Return a value that changes with all that the live model learns from."""
        project = self.project
        return project.strokes, project.names, len(project.all_windows)

    def _work(self, settings: RawConfig, device: str) -> None:
        """Open the project and its models, and then follow its changes until it is closed."""
        is_open = self._attempt(lambda: self._open(settings))
        self.opened.set()
        if not (is_open and self._attempt(lambda: self.maps.load_models(device))):
            return
        while not self._closed:
            self._wake.clear()
            live = self.maps.live
            if not self._attempt(self._follow) or (live and live.progress == 1):
                self._wake.wait(_SECONDS_BETWEEN_LOOKS)

    def _count(self) -> None:
        """Let the dots follow the clicks, which need not wait for the cover model."""
        self.opened.wait()
        while self._maps and not self._closed:
            self._wake_counter.clear()
            self._attempt(self._follow_clicks)
            self._wake_counter.wait(_SECONDS_BETWEEN_LOOKS)

    def _follow_jobs(self) -> None:
        """Keep up with the files that commands make beside the page."""
        self.opened.wait()
        while self._maps and not self._closed:
            self._attempt(self.jobs.follow)
            self._wake_jobs.wait(_SECONDS_BETWEEN_LOOKS)
            self._wake_jobs.clear()

    def _sharpen(self) -> None:
        """Make the photo's overviews, once that no longer delays the page."""
        self.opened.wait()
        if self._maps:
            self._attempt(lambda: self.photo.sharpen(lambda: not self._closed))

    def _attempt(self, work: Callable[[], None]) -> bool:
        """Do some work, and tell whether it succeeded. The page and the terminal say why not."""
        earlier, message = [*self._errors.values()], None
        try:
            with explaining_os_errors():
                work()
        except UserError as error:
            message = details = printable(str(error))
        except Exception as error:
            message = printable(f"agriuq failed ({first_line(error)}). Your labels are saved.")
            details = traceback.format_exc()
        self._errors[threading.current_thread()] = message
        # A mistake that comes before the address ends the command, which then prints it.
        if message not in (None, *earlier) and self.is_served:
            say(details)
        return message is None

    def _open_project(self, settings: RawConfig) -> Project:
        data = validate(settings, self.folder / CONFIG).data
        self._photo = PhotoTiles(find_images(self.folder, data)[0], data, self.folder / CACHE)
        classes = self.run.manifest.classes if self.run else None
        return Project(self.folder, complete_settings(settings, classes))

    def _open(self, settings: RawConfig) -> None:
        project, run = self._open_project(settings), self.run
        if run:
            require_known_classes(project, run)
        maps = ProjectMaps(project, run, self._models)
        self._counting = CountTool(maps)
        self._made = MadeEdits(project.folder / CACHE / "edits.txt")
        with project.lock:
            self._jobs = ProjectJobs(project, self._season(), run, self._shared_jobs)
        self._maps = maps

    def _follow(self) -> None:
        """Fit to new labels, or else read more of the field. Then score, unless more have come."""
        from agriuq.labelling.app.window_scores import score_windows  # It imports torch.

        project, live, plants = self.project, self.maps.live, self.counting.plants
        assert live
        with project.lock:
            project.refresh()
            labels = self._labels()

        def is_latest() -> bool:
            return not self._closed and self._labels() == labels and not plants.is_learning

        plants.learn()  # The dots come first, and this waits for them.
        if labels != self._learnt:
            live.update()
            self._learnt = labels
        elif live.progress < 1 and is_latest():
            live.update(is_latest)
        wanted = project.revision, self.maps.versions
        if is_latest() and self._scored != wanted:
            self._findings = score_windows(self.maps)
            self._scored = wanted

    def _follow_clicks(self) -> None:
        """Fit the live counter to new clicks. Then score, unless more have come."""
        with self.project.lock:
            self.project.refresh()
        self.counting.plants.learn()
        if not (self._closed or self.counting.plants.is_learning):
            self.counting.score()
