"""What counting changes in a project: its dots, its counted areas and its count windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import shapely

from agriuq.datasets.instances import Points
from agriuq.datasets.weak.blocks import with_data
from agriuq.datasets.weak.clicks import (
    DECIMALS,
    CountedArea,
    Dot,
    clicks_name,
    counted_ground,
    counted_plants,
)
from agriuq.datasets.weak.windows import CheckWindow, dots_digest
from agriuq.geo.grid import window_box
from agriuq.geo.windows import Window
from agriuq.labelling.click_files import Click
from agriuq.labelling.count_windows import place_count_windows, side_for
from agriuq.labelling.dots import SAME_PLACE, as_dots, dots_at, free_square, unanswered
from agriuq.labelling.edits import InvalidEditError
from agriuq.labelling.history import Action
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import changing_points

ADVISABLE_PLANTS = 300
"""About how many confirmed plants a run needs, to count well."""
FIRST_COUNT_WINDOWS = 20
PLANTS_FOR_DENSITY = 10
"""The counted plants from which their density is known well enough to size squares by it."""
_PLANTS_IN_AREA = 40


@dataclass(frozen=True)
class ProjectClicks:
    """The edits of a project's dots, each saved at once. The caller holds the project's lock."""

    project: Project

    @property
    def plant_density(self) -> float | None:
        """The plants per square pixel in the counted areas, once those hold enough to tell."""
        project = self.project
        areas = project.counted_areas
        plants = len(counted_plants(project.dots, areas))
        ground = sum(counted_ground(areas, image).area for image in {a.image for a in areas})
        return plants / ground if plants >= PLANTS_FOR_DENSITY else None

    def shown_dots(
        self, image: str, window: Window, proposed: Mapping[int, Points], reach: float
    ) -> list[Dot]:
        """Return the plants that show in a window: the saved ones, and a model's other ones.

        `proposed` has the model's points by class index. None shows in a counted area or a check
        window, nor where a saved dot or mark within `reach` pixels stands for it.
        """
        project = self.project
        saved = [dot for dot in project.dots if dot.image == image]
        new = self._open_proposals(image, project.images[image].whole, proposed, saved, reach)
        return [dot for dot in (*saved, *new) if dot.is_plant and dot.is_in(image, window)]

    def area_around(self, image: str, x: float, y: float) -> Window:
        """Return the square to count in, cut back from check windows and counted areas."""
        project = self.project
        self._require_clickable(Dot(image, x, y, ""))
        density = self.plant_density
        side = side_for(_PLANTS_IN_AREA, density) if density else project.field.side
        taken = [w.window for w in project.all_windows if w.image == image]
        taken += [area.window for area in project.counted_areas if area.image == image]
        return free_square(project.images[image], x, y, side, taken)

    def add_plant(
        self, image: str, x: float, y: float, label: int, window: int | None = None
    ) -> None:
        """Add a plant's dot, in place of any dot or mark at that very place.

        With `window`, the dot is one of that count window, and teaches nothing.
        """
        self._click(self._dot(image, x, y, label), window)

    def remove_plant(
        self, image: str, x: float, y: float, label: int, window: int | None = None
    ) -> None:
        """Remove the dot that shows at a place. Outside count windows, a mark takes its place."""
        self._click(replace(self._dot(image, x, y, label), source="removed"), window)

    def confirm_area(self, image: str, window: Window, proposed: Mapping[int, Points]) -> None:
        """Save a counted area, with the model's dots that show in it, by their class index.

        The first count windows are placed as soon as the plants' density is known.
        """
        project = self.project
        whole = project.images[image].whole
        if min(window.shape) < 1 or not window.intersects(whole):
            raise InvalidEditError("That square lies beside the photo.")
        window = window.intersection(whole)
        for other in project.all_windows:
            if other.image == image and other.window.intersects(window):
                raise InvalidEditError(
                    f"That square reaches into {other.title}, which the model must "
                    "not learn from. Choose another."
                )
        area = CountedArea(image, window_box(window))
        if counted_ground(project.counted_areas, image).covers(area.outline):
            raise InvalidEditError("That square is confirmed already.")
        saved = [dot for dot in project.dots if dot.image == image and dot.is_plant]
        new = self._open_proposals(image, window, proposed, saved, SAME_PLACE)
        added: list[Click] = [area, *(replace(dot, source="model-labelled") for dot in new)]
        self._change_clicks(Action("the confirming of a square", (image, window)), added, [])
        if not project.count_windows and (density := self.plant_density):
            self._place_count_windows(FIRST_COUNT_WINDOWS, density)

    def unconfirm_area(self, area: CountedArea) -> None:
        """Take a counted area away, with the model's dots in it. The clicks stay."""
        project = self.project
        if area not in project.counted_areas:
            raise InvalidEditError("That square is not confirmed. Load the page again.")
        saved = project.counted_areas[project.counted_areas.index(area)]
        others = [other for other in project.counted_areas if other is not saved]
        kept = set(counted_plants(project.dots, others))
        inside = counted_plants(project.dots, [area])
        gone = [dot for dot in inside if dot.source == "model-labelled" and dot not in kept]
        action = Action("the reopening of a square", (area.image, area.window))
        self._change_clicks(action, [], [saved, *gone])

    def add_count_windows(self, count: int, density: float | None = None) -> None:
        """Place up to `count` more count windows, which get their drafts when they are opened.

        `density`, in plants per square pixel, sizes the first ones if no counted area does.
        """
        project = self.project
        density = self.plant_density or density
        if not (density or any(window.is_count for window in project.all_windows)):
            raise InvalidEditError(
                f"The size of count windows follows from the plants' density. First confirm "
                f"squares with at least {PLANTS_FOR_DENSITY} plants."
            )
        if not self._place_count_windows(len(project.count_windows) + count, density):
            raise InvalidEditError("The field has no room for more count windows.")

    def draft_count_window(self, number: int, proposed: Mapping[int, Points]) -> None:
        """Give a count window a model's points by class index, unless a user has put dots in it.

        Where there is no model, `proposed` is empty.
        """
        project = self.project
        project.history.forget_redos()
        window, dots = replace(project.count_window(number), drafted=True), []
        if proposed and not project.window_dots(number):
            dots = as_dots(window.image, window.window, proposed, project.names, "model-labelled")
            window = replace(window, draft_digest=dots_digest(dots))
        project.make(project.window_files.dotting({window: dots}))

    def confirm_count_window(self, number: int) -> None:
        """Record that a person has found a count window's dots complete."""
        project = self.project
        window = replace(self._opened_count_window(number), checked=True)
        action = Action.in_window(f"the confirming of {window.title}", window)
        project.history.do(action, project.window_files.dotting({window: []}))

    def _require_clickable(self, dot: Dot) -> None:
        project = self.project
        if not dot.is_in(dot.image, project.images[dot.image].whole):
            raise InvalidEditError("That lies beside the photo.")
        pixel = shapely.Point(int(dot.x) + 0.5, int(dot.y) + 0.5)
        project.refuse_windows(dot.image, pixel, is_counting=True)

    def _dot(self, image: str, x: float, y: float, label: int) -> Dot:
        names = self.project.names
        if not 0 < label < len(names):
            raise InvalidEditError("Choose a class of plants to count.")
        return Dot(image, round(float(x), DECIMALS), round(float(y), DECIMALS), names[label])

    def _open_proposals(
        self,
        image: str,
        window: Window,
        proposed: Mapping[int, Points],
        saved: Sequence[Dot],
        reach: float,
    ) -> list[Dot]:
        """Return a model's dots in a window, but for those where a person has had their say."""
        project = self.project
        dots = unanswered(as_dots(image, window, proposed, project.names, "proposed"), saved, reach)
        counted = set(counted_plants(dots, project.counted_areas))
        windows = [w.window for w in project.all_windows if w.image == image]
        return [d for d in dots if d not in counted and not any(d.is_in(image, w) for w in windows)]

    def _opened_count_window(self, number: int) -> CheckWindow:
        window = self.project.count_window(number)
        if not window.has_labels:
            raise InvalidEditError(f"Count window {number} has no dots yet. Open it first.")
        return window

    def _click(self, dot: Dot, number: int | None) -> None:
        """Save a dot or a mark in place of those that lie there, perhaps in a count window."""
        project = self.project
        title = f"the {'dot' if dot.is_plant else 'removal of a dot'} on {dot.name}"
        point = shapely.Point(dot.x, dot.y)
        if number is None:
            self._require_clickable(dot)
            self._change_clicks(
                Action.at(title, dot.image, point), [dot], dots_at(project.dots, dot)
            )
            return
        window = self._opened_count_window(number)
        if not dot.is_in(window.image, window.window):
            raise InvalidEditError(
                "That lies outside the open count window. Click within its frame."
            )
        added, replaced = [dot] if dot.is_plant else [], dots_at(project.window_dots(number), dot)
        if added or replaced:
            action = Action.at(f"{title} in {window.title}", dot.image, point, window)
            project.history.do(action, project.window_files.dotting({window: added}, replaced))

    def _change_clicks(
        self, action: Action, added: Sequence[Click], deleted: Sequence[Click]
    ) -> None:
        """Add and delete dots and areas. The config has `data.points` while there is an area."""
        project = self.project
        data, own = project.config.data, clicks_name(project.config.data)
        if data.points not in (None, own):
            raise InvalidEditError(
                f"{project.config_file} takes its points from {data.points}. Edit them there, "
                "or remove data.points."
            )
        clicked = {dot.image for dot in project.dots} | {a.image for a in project.counted_areas}
        project.record.add(project.images[name] for name in {c.image for c in added} - clicked)
        project.create_files(project.click_files.create)
        edit = project.click_files.changing(added, deleted)
        more, fewer = (sum(isinstance(c, CountedArea) for c in each) for each in (added, deleted))
        if more or fewer:
            has_areas = len(project.counted_areas) + more > fewer or project.is_counted_elsewhere()
            edit = [*edit, *changing_points(project.home, own if has_areas else None)]
        project.history.do(replace(action, is_click=True), edit)

    def _place_count_windows(self, total: int, density: float | None) -> bool:
        """Bring the count windows up to `total`, and tell whether there was room for any."""
        project = self.project
        new = self._adopted_count_windows(total) or self._random_count_windows(total, density)
        if new:
            project.record.add(project.images[window.image] for window in new)
            project.create_files(partial(project.window_files.create, counts=True))
            project.make(project.window_files.dotting(dict.fromkeys(new, ())))
        return bool(new)

    def _adopted_count_windows(self, total: int) -> list[CheckWindow]:
        """Return windows on the ground of other flights' count windows, which nothing teaches."""
        project, usable = self.project, []
        for window in (each for each in project.all_windows if each.is_count and not each.number):
            image, box = project.images[window.image], window.window
            is_within = box.intersection(image.whole) == box
            if is_within and any(with_data([image.block(box, project.config.data)])):
                usable.append(window)
        first = 1 + max((window.number for window in project.count_windows), default=0)
        wanted = usable[: total - len(project.count_windows)]
        return [replace(window, number=number) for number, window in enumerate(wanted, first)]

    def _random_count_windows(self, total: int, density: float | None) -> list[CheckWindow]:
        project = self.project
        field = project.field
        total += sum(window.is_count and not window.number for window in project.all_windows)
        taught = [*map(field.place_of, field.taught_blocks(project.strokes, project.dots, []))]
        taught += [(area.image, area.window) for area in project.counted_areas]
        taught += project.taught_elsewhere()
        drafted = [*map(field.place_of, field.sampled)] if field.config.draft else []
        return place_count_windows(
            field.images,
            field.blocks,
            field.config,
            project.all_windows,
            total,
            density,
            taught,
            drafted,
        )
