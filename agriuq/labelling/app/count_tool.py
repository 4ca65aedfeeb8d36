"""The Count tool: the dots that the page shows, and what its clicks and confirmations change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
import scipy
import shapely
from pydantic import BaseModel, Field

from agriuq.datasets.instances import Points
from agriuq.datasets.weak.blocks import FieldImage
from agriuq.datasets.weak.clicks import Dot, counted_plants
from agriuq.errors import UserError
from agriuq.geo.grid import window_box
from agriuq.geo.windows import Window
from agriuq.labelling.app.count_scores import score_count_windows
from agriuq.labelling.app.project_maps import MapSource, ProjectMaps
from agriuq.labelling.app.project_plants import ProjectPlants, points_within
from agriuq.labelling.app.tools import Coordinate
from agriuq.labelling.dots import SAME_PLACE
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.project_clicks import ADVISABLE_PLANTS, FIRST_COUNT_WINDOWS, ProjectClicks

_MORE_WINDOWS = 10
_SAMPLED_BLOCKS = 12
"""The random blocks on which a run's plants are counted, to choose the size of count windows."""

_Edge = Annotated[int, Field(ge=0, le=10_000_000)]
_Label = Annotated[int, Field(ge=1)]


class Proposer(BaseModel):
    """The model whose dots the page shows, and the class that the user has chosen."""

    source: MapSource = "live"
    label: _Label = 1


class PageBox(BaseModel):
    """A rectangle in one of the project's images, as the page sends it."""

    image: int
    top: _Edge
    left: _Edge
    bottom: _Edge
    right: _Edge


class DotsInView(PageBox, Proposer):
    """The page's request for the dots in a rectangle."""


class PagePlace(BaseModel):
    """A point in one of the project's images, as the page sends it."""

    image: int
    x: Coordinate
    y: Coordinate


class DotClick(PagePlace):
    """A plant to add, or the dot to remove."""

    label: _Label
    window: int | None = None
    """The number of the open count window, whose dots then change instead of those that teach."""


class ShownDot(BaseModel):
    """A dot on the page. One that is not `saved` is a model's proposal."""

    x: Coordinate
    y: Coordinate
    label: _Label
    saved: bool
    drafted: bool = False
    """Whether a model has put it into a count window that is not confirmed yet."""


class Confirmation(PageBox):
    """A square or a count window in which every plant has its dot, with the dots that were seen."""

    window: int | None = None
    dots: list[ShownDot] = Field(max_length=10_000)


class CountTool:
    """The server's side of the Count tool.

    Whoever calls an edit holds the project's lock. Whoever asks a model must not hold it.
    """

    def __init__(self, maps: ProjectMaps) -> None:
        self.maps, self.project, self.plants = maps, maps.project, ProjectPlants(maps)
        self.clicks = ProjectClicks(maps.project)
        self._scored: object = None
        self._findings: dict[str, list[str]] = {"errors": [], "warnings": [], "needs": []}
        self._described: tuple[int, dict[str, Any]] = -1, {}

    def score(self) -> None:
        """Compare the models' counts with the count windows, if either have changed."""
        wanted = self.project.revision, self.plants.versions
        if wanted != self._scored:
            self._findings = score_count_windows(self.plants)
            self._scored = wanted

    def state(self) -> dict[str, Any]:
        """Return all that the page shows of counting, but for the dots."""
        revision, described = self._described
        if revision != self.project.revision:
            revision = self.project.revision
            described = self._describe_labels()
            self._described = revision, described
        status = "Learning" if self.plants.is_learning else "Up to date"
        versions = self.plants.versions
        return described | {
            "status": "Starting" if self.maps.run and not self.maps.predictor else status,
            "advisable": ADVISABLE_PLANTS,
            "sources": versions,
            "current": self.plants.current,
            "mostPixels": {source: self.plants.most_pixels(source) for source in versions},
            "spacing": self.plants.spacing,
            "findings": self._findings,
            "hasPlaces": any(window.is_count for window in self.project.all_windows),
        }

    def counted_labels(self, *chosen: int) -> list[int]:
        """Return the classes that have saved plants, together with any `chosen` ones."""
        plants = [dot for flight in self.project.flights for dot in flight.dots if dot.is_plant]
        labels = {*self.project.labels_of(plants).values(), *chosen}
        return sorted(labels & set(range(1, len(self.project.classes))))

    def dots(self, view: DotsInView) -> list[ShownDot]:
        """Return the saved plants in a rectangle, and those that a model proposes besides."""
        self._require_classes([view.label])
        image, window = self._window(view)
        if window.area > self.plants.most_pixels(view.source):
            raise UserError("Zoom in to see the dots.")
        proposed, reach = self._proposed(view, image.name, window), self.plants.counter.reach
        with self.project.lock:
            shown = self._on_page(self.clicks.shown_dots(image.name, window, proposed, reach))
            frames = [w.window for w in self.project.all_windows if w.image == image.name]
        # Nothing is learnt in check windows, but without dots they would look like bare ground.
        return shown + [
            ShownDot(x=x, y=y, label=label, saved=False)
            for label, points in proposed.items()
            for frame in frames
            for x, y in points_within(points, frame)
        ]

    def window_dots(self, number: int) -> list[ShownDot]:
        """Return the plants in a count window."""
        with self.project.lock:
            is_draft = not self.project.count_window(number).checked
            return self._on_page(self.project.window_dots(number), is_draft)

    def square_at(self, place: PagePlace) -> dict[str, int]:
        """Return the confirmed square at a place, or else a new one around it."""
        name = self.maps.image(place.image).name
        with self.project.lock:
            for area in self.project.counted_areas:
                if area.image == name and shapely.intersects_xy(area.outline, place.x, place.y):
                    return {"image": place.image} | asdict(area.window)
            return {"image": place.image} | asdict(self.clicks.area_around(name, place.x, place.y))

    def suggest(self, chosen: Proposer) -> dict[str, int]:
        """Return the square where counting should teach most."""
        self._require_classes([chosen.label])
        counter, side = self.plants.counter, self.project.field.side
        found = counter.suggest(chosen.label, side) or counter.suggest(chosen.label, side // 3)
        if not found:
            raise UserError("No square is left to offer. Click on a plant to begin one there.")
        image, centre = list(self.project.images).index(found[0]), window_box(found[1]).centroid
        return self.square_at(PagePlace(image=image, x=centre.x, y=centre.y))

    def add(self, click: DotClick) -> None:
        """Save a plant."""
        name = self.maps.image(click.image).name
        self.clicks.add_plant(name, click.x, click.y, click.label, window=click.window)

    def remove(self, click: DotClick) -> None:
        """Remove a dot, which is the user's or the model's."""
        name = self.maps.image(click.image).name
        self.clicks.remove_plant(name, click.x, click.y, click.label, window=click.window)

    def confirm(self, seen: Confirmation) -> None:
        """Confirm a square or a count window, unless it has other saved dots than were seen."""
        self._require_classes(dot.label for dot in seen.dots)
        image, window = self._window(seen)
        if seen.window is None:
            saved = self._on_page(self.clicks.shown_dots(image.name, window, {}, reach=0))
        else:
            saved = self.window_dots(seen.window)
        if not _are_same(saved, [dot for dot in seen.dots if dot.saved]):
            raise InvalidEditError("The dots have changed meanwhile. Look again, and confirm them.")
        if seen.window is not None:
            self.clicks.confirm_count_window(seen.window)
            return
        proposed = {
            label: np.array([(d.x, d.y) for d in seen.dots if d.label == label and not d.saved])
            for label in {dot.label for dot in seen.dots if not dot.saved}
        }
        if any(len(points_within(points, window)) < len(points) for points in proposed.values()):
            raise InvalidEditError(
                "Some of those dots lie outside the square. Load the page again."
            )
        self.clicks.confirm_area(image.name, window, proposed)

    def unconfirm(self, box: PageBox) -> None:
        """Take back the confirmation of a square."""
        image, window = self._window(box)
        for area in self.project.counted_areas:
            if (area.image, area.window) == (image.name, window):
                self.clicks.unconfirm_area(area)
                return
        raise InvalidEditError("That square is not confirmed.")

    def draft(self, number: int, chosen: Proposer) -> Mapping[int, Points] | None:
        """Return a model's plants in a count window, or None if that has its dots already."""
        self._require_classes([chosen.label])
        window = self.project.count_window(number)
        if window.has_labels:
            return None
        return self._proposed(chosen, window.image, window.window)

    def density(self, chosen: Proposer) -> float | None:
        """Return a model's plants per square pixel, if nothing else can size the count windows."""
        project = self.project
        if any(window.is_count for window in project.all_windows) or self.clicks.plant_density:
            return None
        places = [*map(project.field.place_of, project.field.sampled[:_SAMPLED_BLOCKS])]
        found = (points for place in places for points in self._proposed(chosen, *place).values())
        return sum(map(len, found)) / sum(window.area for _, window in places) or None

    def add_windows(self, density: float | None) -> None:
        """Place more count windows."""
        count = _MORE_WINDOWS if self.project.count_windows else FIRST_COUNT_WINDOWS
        self.clicks.add_count_windows(count, density)

    def _proposed(self, chosen: Proposer, image: str, window: Window) -> dict[int, Points]:
        labels = self.counted_labels(chosen.label)
        return {label: self.plants.find(chosen.source, label, image, window) for label in labels}

    def _on_page(self, dots: Sequence[Dot], is_draft: bool = False) -> list[ShownDot]:
        labels = self.project.labels_of(dots)
        return [
            ShownDot(
                x=dot.x,
                y=dot.y,
                label=labels[dot.name],
                saved=dot.source != "proposed",
                drafted=is_draft and dot.source == "model-labelled",
            )
            for dot in dots
            if dot.is_plant and 0 < labels[dot.name] < len(self.project.classes)
        ]

    def _window(self, box: PageBox) -> tuple[FieldImage, Window]:
        image, window = self.maps.image(box.image), Window(box.top, box.left, box.bottom, box.right)
        if min(window.shape) <= 0 or window.intersection(image.whole) != window:
            raise InvalidEditError("That lies beside the photo.")
        return image, window

    def _require_classes(self, labels: Iterable[int]) -> None:
        if any(label >= len(self.project.classes) for label in labels):
            raise InvalidEditError("That class is gone. Choose another.")

    def _describe_labels(self) -> dict[str, Any]:
        project = self.project
        places = {name: place for place, name in enumerate(project.images)}
        dots, areas = project.dots, [a for a in project.counted_areas if a.image in places]
        return {
            "clicks": sum(dot.source != "model-labelled" for dot in dots),
            "confirmed": len(counted_plants(dots, areas)),
            "areas": [
                {"image": places[area.image], "rings": _rings(area.outline)} | asdict(area.window)
                for area in areas
            ],
            "windows": [
                {"number": w.number, "image": places[w.image], "checked": w.checked}
                | asdict(w.window)
                for w in project.count_windows
                if w.image in places
            ],
        }


def _rings(outline: shapely.Geometry) -> list[list[list[float]]]:
    rings = shapely.get_rings(shapely.get_parts(outline))
    return [shapely.get_coordinates(ring).round(1).tolist() for ring in rings]


def _are_same(saved: Sequence[ShownDot], seen: Sequence[ShownDot]) -> bool:
    """Tell whether the same dots are in both, but for the rounding of their coordinates."""
    if len(saved) != len(seen) or not saved:
        return len(saved) == len(seen)
    one, other = (np.array([(d.x, d.y, d.label) for d in dots]) for dots in (saved, seen))
    pairs = (one, other), (other, one)
    return all(scipy.spatial.KDTree(a).query(b)[0].max() <= SAME_PLACE for a, b in pairs)
