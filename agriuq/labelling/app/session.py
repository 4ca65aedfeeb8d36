"""What one `agriuq label` holds while it runs: the project, its models and their threads.

torch is imported in the background, so that the photo shows before the model is ready.
"""

import json
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from scipy import ndimage

from agriuq.calibration.outlook import windows_outlook
from agriuq.config.parsing import RawConfig, validate
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.weak.blocks import FieldImage, find_images
from agriuq.datasets.weak.strokes import Stroke
from agriuq.datasets.weak.windows import skipped_notes
from agriuq.errors import UserError, explaining_os_errors, first_line
from agriuq.geo.images import open_raster
from agriuq.geo.windows import Window
from agriuq.labelling.app.overlays import (
    FinishedMaps,
    Overlay,
    Predict,
    as_labels,
    paint_overlay,
    predicted_values,
)
from agriuq.labelling.app.photo_tiles import MapTile, PhotoTiles, Rgba
from agriuq.labelling.finishing import CACHE, MAPS, Finishing, FinishPlan
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import CONFIG, complete_settings
from agriuq.labelling.stroke_files import as_line
from agriuq.progress import say
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Prediction

if TYPE_CHECKING:
    from agriuq.inference.predictor import Predictor
    from agriuq.labelling.live_model import LiveModel

MapSource = Literal["live", "run", "finished"]
"""Whose map is shown: the live model's, that of `--run`, or the files that finishing wrote."""
BrushTool = Literal["brush", "eraser", "plant"]
_PLANT_REACH = 256
"""How many pixels a clicked plant may extend from the click."""
_SECONDS_BETWEEN_LOOKS = 2
"""How often the files are checked for another program's changes."""


class Session:
    """The state behind the page. Requests call it from several threads."""

    def __init__(self, folder: Path, settings: RawConfig, run: Run | None, device: str) -> None:
        self.folder, self.run = folder, run
        self.error: str | None = None
        """What has stopped the background thread's work, if anything has."""
        self.opened = threading.Event()
        """Set once the project is open, or has failed to open."""
        self.finishing: Finishing | None = None
        self._settings, self._device = settings, device
        self._opening: tuple[str, float | None] = "Opening", None
        self._project: Project | None = None
        self._photo: PhotoTiles | None = None
        self._ground_resolution: float | None = None
        self._live: LiveModel | None = None
        self._predictor: Predictor | None = None
        self._predict_run = lru_cache(maxsize=100)(self._predict_run_uncached)
        self._finished: FinishedMaps | None = None
        self._finished_version = 0
        self._learnt: object = None
        self._scored: object = None
        self._check: dict[str, Any] = {"scores": [], "needs": []}
        self._editing, self._predicting = threading.RLock(), threading.Lock()
        self._wake, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def project(self) -> Project:
        """The project, or a `UserError` while it is still being opened."""
        if self._project is None:
            raise UserError("The project is not open yet.")
        return self._project

    def close(self) -> None:
        """Stop the background work, and any command that finishing has begun."""
        self._closed = True
        self._wake.set()
        if self.finishing:
            self.finishing.stop()
        self._thread.join()

    def image(self, index: int) -> FieldImage:
        """Return one of the project's images, by its place in their list."""
        images = self.project.field.images
        if not 0 <= index < len(images):
            raise UserError(f"There is no image {index + 1}. Load the page again.")
        return images[index]

    def describe(self) -> dict[str, Any]:
        """Return what never changes while the page is open."""
        images = self.project.field.images
        return {
            "folder": str(self.folder.resolve()),
            "images": [{"name": image.name, "size": image.whole.shape} for image in images],
            "metresPerPixel": self._ground_resolution,
            "hasDraft": self.project.config.data.draft is not None,
        }

    def state(self) -> dict[str, Any]:
        """Return all that the page shows beside the map."""
        if self._project is None:
            status, share = self._opening
            return {"open": False, "status": status, "share": share, "error": self.error}
        project, live, finishing = self._project, self._live, self.finishing
        places = {image.name: place for place, image in enumerate(project.field.images)}
        versions = {"live": live.version} if live and live.probe else {}
        versions |= {"run": 1} if self._predictor else {}
        versions |= {"finished": self._finished_version} if self._finished else {}
        return {
            "open": True,
            "error": self.error,
            "status": self._model_status(),
            "revision": project.revision,
            "sources": versions,
            "hasRun": self.run is not None,
            "classes": [{"name": entry.name, "colour": entry.hex} for entry in project.classes],
            "strokes": len(project.strokes),
            "canUndo": project.can_undo,
            "windows": [
                {"number": w.number, "image": places[w.image], "checked": w.checked}
                | asdict(w.window)
                for w in project.windows
                if w.image in places
            ],
            **self._check,
            "finishing": finishing
            and {
                "commands": finishing.plan.lines,
                "step": finishing.step,
                "status": finishing.status,
                "share": finishing.share,
                "log": finishing.log[-200:],
                "failed": finishing.failed,
                "run": str(finishing.plan.run),
                "maps": str(self.folder / MAPS),
            },
        }

    def strokes(self, image: FieldImage) -> list[dict[str, Any]]:
        """Return the areas of an image's strokes as GeoJSON geometries, each with its class."""
        own = [stroke for stroke in self.project.strokes if stroke.image == image.name]
        labels = self.project.labels_of(own)
        return [
            {"class": labels[s.name], "area": shapely.geometry.mapping(s.area.simplify(0.2))}
            for s in own
        ]

    def photo(self, image: FieldImage, tile: MapTile) -> Rgba:
        """Return a tile's part of the photo."""
        assert self._photo
        return self._photo.read(image, tile)

    def overlay(self, source: MapSource, image: FieldImage, tile: MapTile, kind: Overlay) -> Rgba:
        """Return a tile's part of a map. Only finished maps can be had at less than full size."""
        if source == "finished" and self._finished:
            values = self._finished.values(image, tile, kind)
        elif tile.shape == tile.window.shape:
            values = self._values(source, image, tile.window, kind)
        else:
            raise UserError("Zoom in to see this map.")
        return paint_overlay(values, kind, self.project.classes)

    def apply(
        self,
        tool: BrushTool,
        image: FieldImage,
        points: Sequence[tuple[float, float]],
        width: float,
        label: int,
        window: int | None,
        source: MapSource,
    ) -> None:
        """Use a tool at some points of an image, on the strokes or in an open check window."""
        with self.editing() as project:
            if label >= len(project.classes):
                raise UserError("That class is gone. Choose another.")
            name = project.names[0 if tool == "eraser" else label]
            line = as_line(points).simplify(0.25)
            if not line.intersects(shapely.box(0, 0, *image.whole.shape[::-1])):
                raise UserError("That lies beside the photo.")
            stroke = Stroke(image.name, line, width, name)
            if tool == "plant":
                stroke = replace(stroke, shape=self._plant_at(source, image, points[0], window))
            if window is not None:
                project.paint_window(window, stroke)
            elif tool == "eraser":
                project.erase(stroke)
            else:
                project.paint(stroke)

    def window_labels(self, number: int) -> Labels:
        """Return a check window's labels."""
        with self._editing:
            return self.project.window_labels(number)

    def open_window(self, number: int) -> None:
        """Give a check window the model's draft, unless it has labels already."""
        with self.editing() as project:
            window = project.window(number)
            if not (window.drafted or window.checked):
                source = self._teacher()
                if not (self._predictor if source == "run" else self._live and self._live.probe):
                    raise UserError("There is no model to draft the window yet. Paint, or wait.")
                values = self._values(
                    source, project.images[window.image], window.window, "classes"
                )
                project.change_window(replace(window, drafted=True), as_labels(values), False)

    def confirm_window(self, number: int) -> None:
        """Record that a person has found a check window's labels complete."""
        with self.editing() as project:
            window = project.window(number)
            if not (window.drafted or window.checked):
                raise UserError(f"Check window {number} has no labels yet. Open it first.")
            project.change_window(replace(window, checked=True), project.window_labels(number))

    def suggest(self) -> dict[str, int]:
        """Return the image and the window where a stroke should help most."""
        block = self._live.suggest() if self._live else None
        if not (block and block.window):
            raise UserError("The model is still starting. Try again in a moment.")
        paths = [image.path for image in self.project.field.images]
        return {"image": paths.index(block.image)} | asdict(block.window)

    def plan_finish(self) -> FinishPlan:
        """Return the commands that would finish the project now."""
        with self.editing() as project:
            if not (project.strokes or project.config.data.draft or self.run):
                raise UserError("There is nothing to learn from yet. Paint on each class.")
            return FinishPlan.of(project, self.run.path if self.run else None)

    def finish(self) -> None:
        """Begin to train, calibrate and map in the background."""
        with self._editing:
            finishing = self.finishing = Finishing(self.plan_finish())
            self._finished = None

        def work() -> None:
            try:
                with explaining_os_errors():
                    finishing.run()
            except UserError as error:
                finishing.log.append(str(error))
                finishing.failed = True
            self._find_maps()

        threading.Thread(target=work, daemon=True).start()

    @contextmanager
    def editing(self) -> Iterator[Project]:
        """Yield the project to change, as it is on disk, and let the model follow afterwards."""
        with self._editing, explaining_os_errors():
            if self._is_finishing():
                raise UserError("The labels are in use until finishing ends. Wait, or stop it.")
            self.project.refresh()
            yield self.project
        self._wake.set()

    def _is_finishing(self) -> bool:
        return bool(self.finishing and not (self.finishing.is_done or self.finishing.failed))

    def _teacher(self) -> MapSource:
        """Return the model that finishing would build on, which also drafts and is scored."""
        return "run" if self.run and not self.project.strokes else "live"

    def _model_status(self) -> str:
        live = self._live
        if not live:
            return "Starting the model"
        if self._learnt != self._labels():
            return "Learning"
        if live.progress < 1:
            return f"Reading the field: {live.progress:.0%}"
        return "Up to date" if live.probe else "Waiting for strokes"

    def _labels(self) -> object:
        """Return a value that changes with all that the live model learns from."""
        project = self.project
        return project.strokes, len(project.classes), len(project.windows)

    def _model(self, source: MapSource) -> Predict:
        if source == "run" and self._predictor:
            return lambda image, window, _: self._predict_run(image, window)
        return self._live.predict if self._live else lambda *_: None

    def _values(self, source: MapSource, image: FieldImage, window: Window, kind: Overlay) -> Any:
        side = self.project.field.config.block or 0
        return predicted_values(self._model(source), image, side, window, kind)

    def _predict_run_uncached(self, image: str, window: Window) -> Prediction:
        assert self._predictor
        block = self.project.images[image].block(window, self.project.field.config)
        example = replace(block, input_spec=self._predictor.input_spec).load()
        with self._predicting:
            return self._predictor.whole(example.source)

    def _plant_at(
        self, source: MapSource, image: FieldImage, point: tuple[float, float], number: int | None
    ) -> shapely.Geometry:
        """Return the outline of the connected plant pixels at a point, as the page shows them."""
        column, row = int(point[0]), int(point[1])
        labels: Labels
        if number is not None:
            window, labels = self.project.window(number).window, self.project.window_labels(number)
        else:
            top, left = row - _PLANT_REACH, column - _PLANT_REACH
            around = Window(top, left, row + _PLANT_REACH, column + _PLANT_REACH)
            window = around.intersection(image.whole)
            if source == "finished" and self._finished:
                values = self._finished.values(image, MapTile(window, window.shape), "classes")
            else:
                values = self._values(source, image, window, "classes")
            labels = as_labels(values)
        plants, _ = ndimage.label((labels != 0) & (labels != IGNORE))
        is_inside = window.intersects(Window(row, column, row + 1, column + 1))
        clicked = plants[row - window.top, column - window.left] if is_inside else 0
        if not clicked:
            raise UserError("The map has no plant there. Paint it with the brush.")
        corner = rasterio.Affine.translation(window.left, window.top)
        ((outline, _),) = rasterio.features.shapes(plants, plants == clicked, transform=corner)
        return shapely.geometry.shape(outline)

    def _find_maps(self) -> None:
        """Take up the finished maps in the project, if they have its classes."""
        names = {str(image.path.resolve()): image.name for image in self.project.field.images}
        stems = {}
        for file in (self.folder / MAPS).glob("*_summary.json"):
            summary = json.loads(file.read_bytes())
            if summary["source"] in names and len(summary["cover"]) == len(self.project.classes):
                stems[names[summary["source"]]] = file.name.removesuffix("_summary.json")
        self._finished = FinishedMaps(self.folder / MAPS, stems) if stems else None
        self._finished_version += 1

    def _work(self) -> None:
        """Open the project and its models, and then follow its changes until it is closed."""
        is_open = self._attempt(self._open)
        self.opened.set()
        if not (is_open and self._attempt(self._load_models)):
            return
        while not self._closed:
            self._wake.clear()
            if not self._attempt(self._follow) or not (self._live and self._live.progress < 1):
                self._wake.wait(_SECONDS_BETWEEN_LOOKS)

    def _attempt(self, work: Callable[[], None]) -> bool:
        """Do some work, and tell whether it succeeded. The page shows why it did not."""
        try:
            with explaining_os_errors():
                work()
        except UserError as error:
            self.error = str(error)
        except Exception as error:
            if self.error is None:
                say(traceback.format_exc())
            self.error = f"agriuq failed ({first_line(error)}). Your labels are saved."
        else:
            self.error = None
        return self.error is None

    def _open(self) -> None:
        def report(share: float) -> None:
            if self._closed:
                raise UserError("It was stopped.")
            self._opening = "Preparing the orthomosaic for display, which is done once", share

        data = validate(self._settings, self.folder / CONFIG).data
        first = find_images(self.folder, data)[0]
        self._photo = PhotoTiles(first, data, self.folder / CACHE, report)
        with open_raster(first.path) as raster:
            self._ground_resolution = data.ground_resolution or raster.ground_resolution
        self._opening = "Finding soil and plants", None
        classes = self.run.manifest.classes if self.run else None
        project = Project(self.folder, complete_settings(self._settings, classes))
        if self.run and not project.strokes and project.names != self.run.class_names:
            raise UserError(
                f"{self.folder} has the classes {', '.join(project.names)}, but {self.run.path} "
                f"knows {', '.join(self.run.class_names)}. Change --out, or drop --run."
            )
        self._project = project
        self._find_maps()

    def _load_models(self) -> None:
        from agriuq.hardware import choose_hardware
        from agriuq.inference.loading import LoadOptions
        from agriuq.labelling.live_model import LiveModel

        if self.run:
            self._predictor = LoadOptions(self._device).load(self.run.path)
        self._live = LiveModel(self.project, choose_hardware(self._device))

    def _follow(self) -> None:
        """Take one step: fit to new labels, or else read more of the field, or else score."""
        project, live = self.project, self._live
        assert live
        with self._editing:
            project.refresh()
            labels = self._labels()
        if labels != self._learnt:
            live.update()
            self._learnt = labels
        elif live.progress < 1:
            live.update(lambda: not self._closed and self._labels() == labels)
        if self._labels() == labels and self._scored != (project.revision, live.version):
            self._scored = project.revision, live.version
            self._score()

    def _score(self) -> None:
        from agriuq.labelling.app.window_scores import score_windows

        project, predict = self.project, self._model(self._teacher())
        with self._editing:
            names, windows = project.names, project.windows
            checked = {w: project.window_labels(w.number) for w in windows if w.checked}
        pairs = [(predict(w.image, w.window, False), labels) for w, labels in checked.items()]
        scores = score_windows(
            (p, labels) for p, labels in pairs if p and len(p.probabilities) == len(names)
        )
        showing = {
            name: sum(bool(np.any(labels == label)) for labels in checked.values())
            for label, name in enumerate(names)
            if label
        }
        needs = [*windows_outlook(len(checked), showing), *skipped_notes(windows)]
        self._check = {"scores": [asdict(score) for score in scores], "needs": needs}
