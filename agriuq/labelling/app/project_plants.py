"""The plants that a project's models find: its live counter's, a given run's, and the finished."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from agriuq.datasets.instances import Points
from agriuq.geo.images import open_image
from agriuq.geo.vector_reading import list_layers, read_layer
from agriuq.geo.windows import Window
from agriuq.labelling.app.project_maps import MapSource, ProjectMaps
from agriuq.labelling.live_counter import LiveCounter
from agriuq.mapping.inputs import POINTS

_RUN_BLOCK_SIDE = 512
_KEPT_BLOCKS, _KEPT_FILES = 4000, 8
_MOST_PIXELS: dict[MapSource, int] = {"run": 4_000_000, "finished": 64_000_000}
"""The largest view that gets dots. A run predicts it on demand, and finished plants are read."""
_USUAL_SPACING = 40
_LENDERS = 3
"""How many other flights, the nearest in date that have clicks, the live counter learns from."""
_NO_POINTS: Points = np.zeros((0, 2))


class ProjectPlants:
    """A reader of the plants that each of a project's models finds in any part of an image."""

    def __init__(self, maps: ProjectMaps) -> None:
        self.maps, self.project = maps, maps.project
        self._counter, self._learning = maps.models.counter(self.project), maps.models.counting
        self._learnt: object = None
        self._run_plants = lru_cache(_KEPT_BLOCKS)(self._find_with_run)
        self._finished_plants = lru_cache(_KEPT_FILES)(_read_plants)

    @property
    def counter(self) -> LiveCounter:
        """The live counter. Its first fit takes seconds, so it waits until somebody counts."""
        if self._learnt is None:
            self._fit()
        return self._counter

    @property
    def is_learning(self) -> bool:
        """Whether the live counter is in use, and has yet to follow a change."""
        return self._learnt not in (None, (self._teaching(), self._counter.version))

    def learn(self) -> None:
        """Let the live counter follow the clicks, if it is in use."""
        if self.is_learning:
            self._fit()

    def release(self) -> None:
        """Free what is cached of the models' plants."""
        self._learnt = None
        self._counter.release()
        self._run_plants.cache_clear()
        self._finished_plants.cache_clear()

    @property
    def spacing(self) -> float:
        """The usual distance in pixels between plants of the first counted class, or a guess."""
        return next(filter(None, map(self._counter.spacing, self._counter.labels)), _USUAL_SPACING)

    @property
    def versions(self) -> dict[MapSource, int]:
        """The sources that find plants, each with a number that changes when its plants do."""
        maps = self.maps
        versions: dict[MapSource, int] = {"live": self._counter.version}
        if maps.predictor and maps.predictor.run.manifest.centres and maps.run_labels:
            versions["run"] = 0
        if maps.has_finished_plants and "finished" in maps.versions:
            versions["finished"] = maps.finished_version
        return versions

    @property
    def current(self) -> MapSource:
        """The model that finishing would build on."""
        return "run" if "run" in self.versions and not self.project.teaches else "live"

    def most_pixels(self, source: MapSource) -> int:
        """Return the area of the largest window whose plants may be asked for."""
        return self._counter.most_pixels if source == "live" else _MOST_PIXELS[source]

    def find(self, source: MapSource, label: int, image: str, window: Window) -> Points:
        """Return one class's plants in a window, in the image's pixels. A model may have none."""
        maps, parts = self.maps, [_NO_POINTS]
        if source == "live":
            parts.append(self.counter.dots(label, image, window))
        elif source == "run" and "run" in self.versions:
            whole = self.project.images[image].whole
            blocks = whole.split(_RUN_BLOCK_SIDE, _RUN_BLOCK_SIDE, touching=window)
            own = [index for index, now in enumerate(maps.run_labels or ()) if now == label]
            parts += [self._run_plants(image, b).get(n, _NO_POINTS) for b in blocks for n in own]
        elif source == "finished":
            file = maps.finished_file(image, POINTS)
            plants = self._finished_plants(file, maps.finished_version) if file else {}
            labels = maps.finished_labels(image)
            parts += [points for name, points in plants.items() if labels.get(name) == label]
        return points_within(np.vstack(parts), window)

    def _teaching(self) -> object:
        """Return a value that changes with all that the live counter learns from."""
        project = self.project
        clicks = [(each.dots, each.counted_areas) for each in project.flights if each.dots]
        return clicks, project.counted_areas, project.names, len(project.all_windows)

    def _fit(self) -> None:
        with self._learning:
            teaching = self._teaching()
            clicked = (other for other in self.project.other_flights if other.dots)
            others = [self.maps.models.counter(other) for other in islice(clicked, _LENDERS)]
            for other in others:
                other.update()
                other.release()
            self._counter.update(others)
            # Another flight's counter may fit this one again, without what that has lent it.
            self._learnt = teaching, self._counter.version

    def _find_with_run(self, image: str, block: Window) -> Mapping[int, Points]:
        """Return the plants of each counted class in a block, as `predict` would find them."""
        predictor, data = self.maps.predictor, self.project.config.data
        assert predictor
        path, spec = self.project.images[image].path, predictor.input_spec
        with open_image(path, input_spec=spec, nodata=data.nodata) as source, self.maps.device:
            finders = predictor.finders(predictor.scale_for(source))
            margin = max(finder.margin for finder in finders.values())
            # The finders' lattices begin at the image's corner.
            step = math.lcm(*(finder.step for finder in finders.values()))
            top, left = ((edge - margin) // step * step for edge in (block.top, block.left))
            around = Window(top, left, block.bottom + margin, block.right + margin)
            around = around.intersection(source.whole)
            centres = np.zeros((len(finders), *around.shape), np.float32)
            for chunk, predicted in predictor.block(source, around):
                if predicted:
                    centres[:, *chunk.within(around)] = predicted.prediction.centres
        found = {}
        for own, (label, finder) in zip(centres, finders.items(), strict=True):
            points = finder.find(own).plants(finder.threshold).points
            found[label] = points_within(np.add(points, (around.left, around.top)), block)
        return found


def points_within(points: Points, window: Window) -> Points:
    """Return the points that lie in a window. Any columns after x and y are kept."""
    corner, end = (window.left, window.top), (window.right, window.bottom)
    return points[((corner <= points[:, :2]) & (points[:, :2] < end)).all(1)]


def _read_plants(file: Path, version: int) -> Mapping[str, Points]:
    """Return the plants in a file of `predict`, by class name. `version` serves the cache."""
    columns = read_layer(list_layers(file)[0]).columns
    points, names = np.column_stack([columns["x"], columns["y"]]), columns["class"]
    return {name: points[names == name] for name in set(names)}
