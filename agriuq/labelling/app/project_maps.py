"""The maps that a project can show: its live model's, a given run's, and the finished ones.

torch is imported only by `load_models`, so that the photo shows before the models are ready.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from agriuq.classes import Class
from agriuq.config.projects import MAPS
from agriuq.config.schema import IGNORE
from agriuq.datasets.base import Labels
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.windows import CheckWindow
from agriuq.errors import BusyError, UserError
from agriuq.field.map_reader import open_maps
from agriuq.geo.windows import Window
from agriuq.labelling.app.photo_tiles import MapTile, Rgba
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.live_counter import LiveCounter
from agriuq.labelling.project import Project
from agriuq.labelling.run_classes import RunClasses, read_summaries
from agriuq.mapping.inputs import POINTS, source_name
from agriuq.reporting.painting import NOVELTY_RANGE, paint_classes, paint_uncertainty
from agriuq.run.saved_run import Run
from agriuq.uncertainty import Floats, Prediction

if TYPE_CHECKING:
    from agriuq.inference.predictor import Predictor
    from agriuq.labelling.live_model import LiveModel

MapSource = Literal["live", "run", "finished"]
"""Whose map is shown: the live model's, that of `--run`, or the files that finishing wrote."""
Overlay = Literal["classes", "total", "novelty"]
"""What is shown: the classes, or the band of that name."""
_KEPT_PREDICTIONS = 100
_NOVEL_COLOUR = 213, 30, 170


@dataclass(frozen=True)
class _MappedImage:
    """The files that finishing has written for one image."""

    stem: str
    classes: RunClasses
    has_cover: bool


class SharedModels:
    """The models that all flights of a season share, or those of a project that stands alone."""

    def __init__(self, run: Run | None) -> None:
        self.run = run
        self.predictor: Predictor | None = None
        self.device = threading.Lock()
        """Held by the thread that uses the device, since MPS crashes when two do at once."""
        self.counting = threading.Lock()
        """Held by the thread that fits a live counter."""
        self._loading = threading.Lock()
        self._device_name = "auto"
        self._live: dict[Project, LiveModel] = {}
        self._counters: dict[Project, LiveCounter] = {}

    def load_run(self, device: str) -> "Predictor | None":
        """Return the run's predictor, if there is a run."""
        from agriuq.inference.loading import LoadOptions

        with self._loading:
            if self.run and not self.predictor:
                self.predictor = LoadOptions(device).load(self.run.path)
        return self.predictor

    def load(self, project: Project, device: str) -> "LiveModel":
        """Return a flight's live model. The first call loads the backbone."""
        from agriuq.hardware import choose_hardware
        from agriuq.labelling.live_model import LiveModel

        with self._loading:
            if project not in self._live:
                other, self._device_name = next(iter(self._live.values()), None), device
                with self.device:
                    live = LiveModel(project, choose_hardware(device), self.device, other)
                self._live = self._live | {project: live}
            return self._live[project]

    def follow(self, project: Project) -> bool:
        """Learn from a flight that is not shown, and tell whether it had anything new."""
        with project.lock:
            project.refresh()
        live = self.load(project, self._device_name)
        if not live.is_behind:
            return False
        live.update()
        live.release()
        return True

    def doubts(self) -> dict[Project, float]:
        """Return how little the live model understands each flight that it has read."""
        return next((live.doubts for live in self._live.values()), {})

    def counter(self, project: Project) -> LiveCounter:
        """Return a flight's live counter, which may not have been fitted yet."""
        return self._counters.setdefault(project, LiveCounter(project))


class ProjectMaps:
    """A reader of any part of a project's maps. The models' are predicted on demand."""

    def __init__(
        self, project: Project, run: Run | None, models: SharedModels | None = None
    ) -> None:
        self.project, self.run, self.models = project, run, models or SharedModels(run)
        self.live: LiveModel | None = None
        self.predictor: Predictor | None = None
        self.device = self.models.device
        self._run_prediction = lru_cache(_KEPT_PREDICTIONS)(self._predict_with_run)
        self._run_classes = RunClasses.of_run(run) if run else None
        self._finished: dict[str, _MappedImage] = {}
        """By the names of their images."""
        self._finished_classes: frozenset[RunClasses] = frozenset()
        self._are_finished_known = lru_cache(1)(self._has_classes)
        self.finished_version = 0
        self.has_finished_plants = False
        """Whether the finished maps are of a run that has learnt plants' centres."""
        self.find_finished()

    @property
    def versions(self) -> dict[MapSource, int]:
        """The sources that have a map now, each with a number that changes when the map does.

        The map of a run that has a class which the project lacks is not among them.
        """
        versions: dict[MapSource, int] = {}
        if self.live and self.live.probe:
            versions["live"] = self.live.version
        if self.predictor and self.run_labels:
            versions["run"] = 0
        if self._are_finished_known(self.project.revision, self._finished_classes):
            versions["finished"] = self.finished_version
        return versions

    @property
    def with_cover(self) -> list[MapSource]:
        """The sources whose maps show cover, and not only markers on plants."""
        lacks_cover = {
            "run": self.run and not self.run.manifest.has_cover,
            "finished": not all(each.has_cover for each in self._finished.values()),
        }
        return [source for source in self.versions if not lacks_cover.get(source)]

    @property
    def run_labels(self) -> list[int] | None:
        """The project's index for each class of the given run, if it has them all."""
        return self._run_classes.labels(self.project) if self._run_classes else None

    def finished_labels(self, image: str) -> dict[str, int]:
        """Return the project's index for each name in an image's finished maps, if it has all."""
        finished = self._finished.get(image)
        labels = finished.classes.labels(self.project) if finished else None
        return dict(zip(finished.classes.names, labels, strict=True)) if finished and labels else {}

    @property
    def current(self) -> MapSource:
        """The model that finishing would build on, which drafts the windows and is scored."""
        has_cover = self.run and self.run.manifest.has_cover and self.run_labels
        return "run" if has_cover and not self.project.teaches else "live"

    def image(self, index: int) -> FieldImage:
        """Return one of the project's images, by its place in their list."""
        images = self.project.field.images
        if not 0 <= index < len(images):
            raise InvalidEditError(f"There is no image {index + 1}. Load the page again.")
        return images[index]

    def ready_source(self, wanted: MapSource) -> MapSource:
        """Return the source that a click was made on or, if that is gone, the current one.

        It raises `BusyError` while the model is starting, as when the page sends an earlier click.
        """
        is_gone = wanted not in self.versions and (wanted == "finished" or not self.run_labels)
        source = self.current if is_gone else wanted
        if source not in self.versions and not (self.live and self.live.version):
            raise BusyError("The model is still starting.")
        return source

    def load_models(self, device: str) -> None:
        """Load the run, if there is one, and the live model."""
        self.predictor = self.models.load_run(device)
        self.live = self.models.load(self.project, device)

    def release(self) -> None:
        """Free what is cached of the models' maps."""
        self._run_prediction.cache_clear()
        if self.live:
            self.live.release()

    def find_finished(self) -> None:
        """Take up the finished maps in the project."""
        names = {source_name(image.path): image.name for image in self.project.field.images}
        home = self.project.home
        self._finished = {
            names[summary["source"]]: _MappedImage(
                stem, RunClasses.of_maps(summary, home), bool(summary["cover"])
            )
            for stem, summary in read_summaries(home).items()
            if summary["source"] in names
        }
        self._finished_classes = frozenset(each.classes for each in self._finished.values())
        self.finished_version += 1
        self.has_finished_plants = any(self.finished_file(name, POINTS) for name in self._finished)

    def forget_finished(self) -> None:
        """Stop reading the finished maps, which are about to be replaced."""
        self._finished, self._finished_classes, self.has_finished_plants = {}, frozenset(), False

    def finished_file(self, image: str, ending: str) -> Path | None:
        """Return an image's finished file with that ending, if it has one."""
        finished = self._finished.get(image)
        file = self.project.home / MAPS / f"{finished.stem}_{ending}" if finished else None
        return file if file and file.exists() else None

    def _predict(
        self, source: MapSource, image: str, block: Window, novelty: bool = False
    ) -> Prediction | None:
        """Return a model's prediction of its own classes, or None if that model is not ready."""
        if source == "run":
            return self._run_prediction(image, block) if self.predictor else None
        return self.live.predict(image, block, novelty) if self.live else None

    def window_classes(self, source: MapSource, window: CheckWindow) -> Labels | None:
        """Return a map's classes in a check window, or None if it has none there."""
        if source == "finished":
            classes = self.classes(source, self.project.images[window.image], window.window)
        elif prediction := self._predict(source, window.image, window.window):
            own = np.where(prediction.valid, prediction.classes, IGNORE)
            classes = _translated(own, self.run_labels) if source == "run" else own.astype(np.uint8)
        else:
            return None
        return None if (classes == IGNORE).all() else classes

    def values(self, source: MapSource, image: FieldImage, tile: MapTile, kind: Overlay) -> Floats:
        """Return a tile's part of a map, which is NaN where there is no data or no such map.

        Only finished maps can be had at less than full size.
        """
        values = np.full(tile.shape, np.nan, np.float32)
        if source == "finished":
            if finished := self._finished.get(image.name):
                with open_maps(self.project.home / MAPS, finished.stem) as maps:
                    own = maps.classes(tile.window, tile.shape)
                    labels = _translated(own, finished.classes.labels(self.project))
                    band = labels if kind == "classes" else maps.band(kind, tile.window, tile.shape)
                np.copyto(values, band, where=labels != IGNORE)
            return values
        if tile.shape != tile.window.shape:
            raise UserError("Zoom in to see this map.")
        for block in image.grid(self.project.field.side, touching=tile.window):
            prediction = self._predict(source, image.name, block, novelty=kind == "novelty")
            if prediction and getattr(prediction, kind) is not None:
                shared = block.intersection(tile.window)
                known = np.where(prediction.valid, getattr(prediction, kind), np.nan)
                values[shared.within(tile.window)] = known[shared.within(block)]
        if (source, kind) == ("run", "classes"):
            labels = _translated(_as_labels(values), self.run_labels)
            return np.where(labels == IGNORE, np.nan, labels).astype(np.float32)
        return values

    def classes(self, source: MapSource, image: FieldImage, window: Window) -> Labels:
        """Return a window `(height, width)` of a class map."""
        return _as_labels(self.values(source, image, MapTile(window, window.shape), "classes"))

    def _has_classes(self, revision: int, runs: frozenset[RunClasses]) -> bool:
        """Tell whether the project has all classes of some runs. `revision` serves the cache."""
        return bool(runs) and all(each.labels(self.project) for each in runs)

    def _predict_with_run(self, image: str, window: Window) -> Prediction:
        assert self.predictor
        block = self.project.images[image].block(window, self.project.field.config)
        example = replace(block, input_spec=self.predictor.input_spec).load()
        with self.device:
            return self.predictor.whole(example.source)


def _translated(classes: Labels, labels: Sequence[int] | None) -> Labels:
    """Return a run's class map with the project's `labels`. Without any, it is all nodata."""
    table = np.full(IGNORE + 1, IGNORE, np.uint8)
    table[: len(labels or ())] = labels or ()
    return table[classes]


def _as_labels(values: Floats) -> Labels:
    """Return the values of the overlay `classes` as class indices."""
    return np.nan_to_num(values, nan=IGNORE).astype(np.uint8)


def paint_overlay(values: Floats, overlay: Overlay, classes: Sequence[Class]) -> Rgba:
    """Colour a map, and leave it clear on the background and where there is nothing to doubt."""
    if overlay == "classes":
        return paint_labels(_as_labels(values), classes)
    if overlay == "total":
        share = np.nan_to_num(values / math.log(len(classes))).clip(0, 1)
        colours, opacity = paint_uncertainty(0.5 + share / 2), (2 * share).clip(0, 1)
    else:
        colours = np.broadcast_to(np.array(_NOVEL_COLOUR, np.uint8), (*values.shape, 3))
        opacity = np.nan_to_num((values - 1) / (NOVELTY_RANGE[1] - 1)).clip(0, 1) ** 0.5
    return np.dstack([colours, (255 * opacity).astype(np.uint8)])


def paint_labels(labels: Labels, classes: Sequence[Class]) -> Rgba:
    """Colour a class map, and leave its background and its nodata clear."""
    shown = (labels != 0) & (labels < len(classes))
    return np.dstack([paint_classes(labels, classes), shown * np.uint8(255)])
