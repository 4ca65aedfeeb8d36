"""The live counter: dots on a field's plants that follow a project's clicks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from threading import Lock

import numpy as np
import scipy
import shapely

from agriuq.config.schema import IGNORE
from agriuq.datasets.instances import Points
from agriuq.datasets.weak.clicks import CountedArea, Dot, counted_ground, positions
from agriuq.geo.grid import window_box
from agriuq.geo.vegetation import PLANT, SOIL
from agriuq.geo.windows import Window
from agriuq.labelling.live_centres import (
    PEAK_MARGIN,
    CentreClassifier,
    KnownPlants,
    TileLesson,
    find_peaks,
)
from agriuq.labelling.live_features import (
    CELLS_PER_SPACING,
    CellFeatures,
    CellReader,
    CellTile,
    cells_of,
    grown,
    tiles_of,
)
from agriuq.labelling.project import Project
from agriuq.uncertainty import Floats

_KEPT_FEATURES, _KEPT_MAPS = 96, 256
_GROUND_TILES, _MOST_CLICKED_TILES = 10, 32
_MOST_LENT_TILES = 8
"""How many clicked tiles of other flights are learnt from. A flight's own soon outweigh them."""
_MOST_CELLS = 300_000
"""The largest view for which dots are found within a few seconds."""
_SMALLEST_CELL, _LARGEST_CELL, _CELL_STEP = 0.5, 96, 4 / 3
"""The limits of a cell's side in pixels, and the factor between the sides that a field may get."""
_HALF_TRUSTED_PLANTS = 20
"""The number of plants in counted areas whose spacing weighs as much as the plants' size does."""
_ENOUGH_CLICKS, _CLICK_SLACK = 5, 2
"""That many clicks limit the spacing to this many times their own. Corrections crowd together."""
_WIDEST_SPACING = 2.5
"""How many times its size a plant's spacing is taken to be at most, lest it shrink to a speck."""
_REACH = 0.4
_COMPARED_SQUARES = 5


@dataclass(frozen=True)
class _ClassClicks:
    """All that one class's model depends on."""

    plants: tuple[Dot, ...]
    marks: tuple[Dot, ...]
    """The removed dots of this class, and the plants of the others."""
    counted: tuple[CountedArea, ...]
    hidden: tuple[tuple[str, Window], ...]
    is_drafted: bool
    lent: tuple[tuple[TileLesson, CentreClassifier], ...] = ()
    """The lessons of a season's other flights, each with that flight's untaught classifier."""
    lent_sizes: tuple[float, float] | None = None
    """The spacing and the side of a cell that another flight knows better, in this one's pixels."""

    @property
    def everything(self) -> list[Dot | CountedArea]:
        """The marks, the counted areas and the plants."""
        return [*self.marks, *self.counted, *self.plants]

    def around(self, tile: CellTile) -> KnownPlants:
        """Return what reaches a tile."""
        cells = grown(tile.cells, PEAK_MARGIN)
        left, top, right, bottom = np.multiply(window_box(cells).bounds, tile.cell)
        plants, marks = (
            tuple(
                (dot.x, dot.y)
                for dot in dots
                if dot.image == tile.image and left <= dot.x < right and top <= dot.y < bottom
            )
            for dots in (self.plants, self.marks)
        )
        box = shapely.box(left, top, right, bottom)
        counted = (area.outline for area in self.counted if area.image == tile.image)
        hidden = (window_box(window) for image, window in self.hidden if image == tile.image)
        return KnownPlants(
            plants,
            marks,
            counted=tuple(filter(box.intersects, counted)),
            hidden=tuple(filter(box.intersects, hidden)),
        )


@dataclass(frozen=True, eq=False)
class _ClassModel:
    """The model of one class, with the lessons that the next fit can use again."""

    clicks: _ClassClicks
    spacing: float
    cell: float
    classifier: CentreClassifier
    lessons: dict[CellTile, TileLesson]
    """Those of the clicked tiles, with the one that changed last at the front."""
    ground: Sequence[TileLesson]
    untaught: CentreClassifier


class LiveCounter:
    """A model of each class's plants. One thread updates it, while others ask it for dots."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.version = 0
        """A number that is 0 before the first update, and grows whenever the dots may change."""
        self._models: dict[int, _ClassModel] = {}
        self._kept_features = lru_cache(_KEPT_FEATURES)(lambda tile: self._reader.features(tile))
        self._centre_map = lru_cache(_KEPT_MAPS)(self._predict)
        self._spacing_like = lru_cache(_KEPT_MAPS)(lambda *place: self._reader.spacing_like(*place))
        self._extracting, self._suggesting = Lock(), Lock()
        self._offered: set[tuple[str, Window]] = set()

    @property
    def labels(self) -> list[int]:
        """The classes that have a model: those with clicks, and the draft's plants."""
        return sorted(self._models)

    @property
    def reach(self) -> float:
        """The distance in pixels within which a click stands for one of the model's dots."""
        cells = [model.cell for model in self._models.values()]
        return _REACH * CELLS_PER_SPACING * min(cells, default=1)

    def spacing(self, label: int) -> float | None:
        """Return the usual distance in pixels from a plant to the nearest one."""
        model = self._models.get(label)
        return model.spacing if model else None

    @property
    def most_pixels(self) -> int:
        """The area of the largest window whose dots of all classes are found within seconds."""
        cells = [model.cell for model in self._models.values()]
        return int(_MOST_CELLS * min(cells, default=4) ** 2)

    def release(self) -> None:
        """Free the cached features and, if no other flight can learn from them, the models."""
        self._kept_features.cache_clear()
        self._centre_map.cache_clear()
        if not self.project.dots:
            self._models = {}

    def update(self, others: Sequence["LiveCounter"] = ()) -> None:
        """Fit the classes again whose clicks, counted areas or check windows have changed.

        They also learn what the counters of `others`, which are flights of the same season, have.
        """
        project = self.project
        with project.lock:
            dots, counted = project.dots, tuple(project.counted_areas)
            hidden = tuple((window.image, window.window) for window in project.all_windows)
            labels = project.labels_of(dots)
        drafted = {PLANT} if project.field.draft else set()
        models = {}
        clicked = {labels[dot.name] for dot in dots if dot.is_plant} - {SOIL, IGNORE}
        clicked |= {n for other in others for n, model in other._models.items() if model.lessons}
        for label in drafted | clicked:
            plants = tuple(dot for dot in dots if dot.is_plant and labels[dot.name] == label)
            marks = tuple(dot for dot in dots if dot.is_plant != (labels[dot.name] == label))
            clicks = _ClassClicks(plants, marks, counted, hidden, label in drafted)
            clicks = self._with_lent(clicks, label, others)
            last = self._models.get(label)
            model = last if last and last.clicks == clicks else self._fit(clicks, last)
            if model:
                models[label] = model
        if models != self._models or not self.version:
            self._models = models
            self.version += 1

    def dots(self, label: int, image: str, window: Window) -> Points:
        """Return the x and y of the model's plants in a window, whichever window is asked for.

        `Project.shown_dots` leaves out those for which the user has spoken.
        """
        model = self._models.get(label)
        if model is None:
            return np.zeros((0, 2))
        points, heights = self._peaks(model, image, window)
        return points[heights >= model.classifier.threshold]

    def suggest(self, label: int, side: int) -> tuple[str, Window] | None:
        """Return the square with most doubtful dots, of a few random ones that are still free.

        Its side is `side` if the image allows. No square is offered twice until all have been.
        """
        model = self._models.get(label)
        project = self.project
        taken = [(each.image, each.window) for each in project.all_windows]
        taken += [(each.image, each.window) for each in project.counted_areas]
        squares = [(i.name, i.square(*point, side)) for i, point in self._reader.random_places]
        free = [
            (image, square)
            for image, square in squares
            if not any(name == image and square.intersects(window) for name, window in taken)
        ]

        def doubt(square: tuple[str, Window]) -> float:
            if model is None:
                return 0
            ratios = self._peaks(model, *square)[1] / model.classifier.threshold
            return float(np.minimum(ratios, 1 / ratios).sum())

        with self._suggesting:
            if self._offered.issuperset(free):
                self._offered.clear()
            new = (square for square in free if square not in self._offered)
            best = max(islice(new, _COMPARED_SQUARES), key=doubt, default=None)
            if best:
                self._offered.add(best)
        return best

    @cached_property
    def _reader(self) -> CellReader:
        return CellReader(self.project.field)

    def _with_lent(
        self, clicks: _ClassClicks, label: int, others: Sequence["LiveCounter"]
    ) -> _ClassClicks:
        """Return a class's clicks with the lessons of other flights, the first ones first."""
        models = {o: o._models[label] for o in others if label in o._models}
        models = {other: model for other, model in models.items() if model.lessons}
        lent = [(x, model.untaught) for model in models.values() for x in model.lessons.values()]
        clicks = replace(clicks, lent=tuple(lent[:_MOST_LENT_TILES]))
        # Plants stand as far apart on every date, however much they have grown.
        for other, model in sorted(models.items(), key=lambda pair: not pair[1].clicks.counted):
            own, theirs = self.project.field.lattice, other.project.field.lattice
            if own and theirs and not (clicks.counted if model.clicks.counted else clicks.plants):
                scale = own.side / theirs.side
                return replace(clicks, lent_sizes=(scale * model.spacing, scale * model.cell))
        return clicks

    def _features(self, tile: CellTile) -> CellFeatures:
        with self._extracting:  # Two threads that want the same tile compute it once.
            return self._kept_features(tile)

    def _predict(self, classifier: CentreClassifier, tile: CellTile) -> Floats:
        return classifier.centre_map(self._features(tile))

    def _peaks(self, model: _ClassModel, name: str, window: Window) -> tuple[Points, Floats]:
        """Return the peaks of the centre map that lie in a window, with their heights."""
        image, cell = self.project.images[name], model.cell
        if not window.intersects(image.whole):
            return np.zeros((0, 2)), np.zeros(0, np.float32)
        cells = grown(cells_of(window, cell), PEAK_MARGIN)
        cells = cells.intersection(cells_of(image.whole, cell))
        centres = np.zeros(cells.shape, np.float32)
        for tile in tiles_of(image, cell, cells):
            shared, own = tile.cells.intersection(cells), self._centre_map(model.classifier, tile)
            centres[shared.within(cells)] = own[shared.within(tile.cells)]
        peaks, heights = find_peaks(centres, cells)
        points = (peaks * cell).clip(0.5, np.array(image.whole.shape[::-1]) - 0.5)
        is_inside = (points >= (window.left, window.top)) & (points < (window.right, window.bottom))
        return points[is_inside.all(1)], heights[is_inside.all(1)].astype(np.float32)

    def _fit(self, clicks: _ClassClicks, last: _ClassModel | None) -> _ClassModel | None:
        """Return a class's model, or None if check windows cover all the ground that was drawn."""
        spacing, cell = self._measure_spacing(clicks)
        if last and (last.cell, last.clicks.is_drafted) != (cell, clicks.is_drafted):
            last = None
        ground_tiles = dict.fromkeys(
            tiles_of(image, cell, _cell_at(point, cell))[0]
            for image, point in self._reader.random_places
        )
        known_ground = {lesson.tile: lesson.features for lesson in last.ground} if last else {}
        features = {
            tile: known_ground.get(tile) or self._features(tile)
            for tile in islice(ground_tiles, _GROUND_TILES)
        }
        if last and last.clicks.hidden == clicks.hidden:
            untaught = last.untaught
        else:
            unclicked = _ClassClicks((), (), (), clicks.hidden, clicks.is_drafted)
            ground = _ground_lessons(features, unclicked)
            if not any(lesson.drawn.any() for lesson in ground):
                return None
            untaught = CentreClassifier.of_ground(ground)
        ground = _ground_lessons(features, clicks)
        lessons = self._clicked_lessons(clicks, cell, last)
        clicked = [*lessons.values(), *(untaught.adopted(*lent) for lent in clicks.lent)]
        classifier = untaught.taught(clicked, ground) if clicked else untaught
        return _ClassModel(clicks, spacing, cell, classifier, lessons, ground, untaught)

    def _clicked_lessons(
        self, clicks: _ClassClicks, cell: float, last: _ClassModel | None
    ) -> dict[CellTile, TileLesson]:
        """Return the lessons of the tiles with clicks or, if those are many, of the latest."""

        def tiles_with(clicked: Iterable[Dot | CountedArea]) -> Iterator[CellTile]:
            for each in clicked:
                if isinstance(each, Dot):
                    cells = _cell_at((each.x, each.y), cell)
                else:
                    cells = cells_of(each.window, cell)
                yield from tiles_of(self.project.images[each.image], cell, cells)

        before, earlier = (set(last.clicks.everything), last.lessons) if last else (set(), {})
        tiles = dict.fromkeys(tiles_with(clicks.everything))
        latest = tiles_with(x for x in clicks.everything if x not in before)
        order = dict.fromkeys([*latest, *(tile for tile in earlier if tile in tiles), *tiles])
        lessons = {}
        for tile in islice(order, _MOST_CLICKED_TILES):
            known, lesson = clicks.around(tile), earlier.get(tile)
            if not (lesson and last and last.clicks.around(tile) == known):
                features = lesson.features if lesson else self._features(tile)
                lesson = TileLesson.of_clicks(tile, features, known)
            lessons[tile] = lesson
        return lessons

    def _measure_spacing(self, clicks: _ClassClicks) -> tuple[float, float]:
        """Return the plants' spacing and the side of a cell, both in pixels.

        The spacing follows from the plants' size until counted areas show it. Other clicks leave
        plants out between them, so they only limit it. The cell changes in large steps, since all
        features are then computed again.
        """
        if clicks.lent_sizes:
            return clicks.lent_sizes[0], _usable_cell(clicks.lent_sizes[1])
        if self.project.field.draft:
            by_size = self._reader.vegetation_spacing
        else:
            first = clicks.plants[:_ENOUGH_CLICKS]
            by_size = float(np.median([self._spacing_like(d.image, (d.x, d.y)) for d in first]))
        by_image = defaultdict(list)
        for dot in clicks.plants:
            by_image[dot.image].append(dot)
        counted: list[float] = []
        others: list[float] = []
        for image, dots in by_image.items():
            points = positions(dots)
            nearest = scipy.spatial.KDTree(points).query(points, k=2)[0][:, 1]
            areas = counted_ground(clicks.counted, image)
            is_counted = shapely.intersects_xy(areas, *points.T) & np.isfinite(nearest)
            counted.extend(nearest[is_counted])
            others.extend(nearest[np.isfinite(nearest)])
        spacing = by_size
        if len(others) >= _ENOUGH_CLICKS:
            spacing = min(by_size, _CLICK_SLACK * float(np.median(others)))
        if counted:
            trust = len(counted) / (len(counted) + _HALF_TRUSTED_PLANTS)
            spacing = float(np.median(counted)) ** trust * spacing ** (1 - trust)
        ratio = min(max(spacing, 1) / by_size, _WIDEST_SPACING)
        cell = by_size * _CELL_STEP ** round(math.log(ratio, _CELL_STEP)) / CELLS_PER_SPACING
        return spacing, _usable_cell(cell)


def _usable_cell(cell: float) -> float:
    return round(16 * min(max(cell, _SMALLEST_CELL), _LARGEST_CELL)) / 16


def _cell_at(point: Sequence[float], cell: float) -> Window:
    column, row = (int(value // cell) for value in point)
    return Window(row, column, row + 1, column + 1)


def _ground_lessons(
    features: dict[CellTile, CellFeatures], clicks: _ClassClicks
) -> list[TileLesson]:
    return [
        TileLesson.of_ground(tile, own, clicks.around(tile), clicks.is_drafted)
        for tile, own in features.items()
    ]
