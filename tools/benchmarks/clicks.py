"""From an orthomosaic without labels to stand counts, by clicks alone. It needs Chromium."""

import csv
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import rasterio
import scipy
import typer
from photo_mosaic import write_trial
from playwright.sync_api import Page, sync_playwright

from agriuq.datasets.instances import Points
from agriuq.datasets.splits import hashed_position, hashed_split
from agriuq.geo.grid import apply_affine, window_box
from agriuq.geo.images import list_images
from agriuq.geo.vector_writing import as_column, write_layer
from agriuq.geo.windows import Window
from agriuq.labelling.app.project_plants import points_within
from benchmarks.label_page import STATUS_HOLDS, launch_chromium, run_job, serving
from benchmarks.timing import print_table

_GROUND_RESOLUTION = 0.0033
_TOLERANCE = 15
"""How many pixels a dot may lie from a plant's true point, and pass for that plant's."""
_DOT_RADIUS = 11
"""A click within this many screen pixels of a dot may remove it."""
_PATIENCE_MS = 120_000
_LOOK_MS = 600
"""How long the user looks at new dots, before a click or Enter."""
_MOST_CLICKS_A_PLANT = 4
_DOTS_ARE_NEW = """(before) => ![before, ''].includes(document.getElementById('dots').dataset.shown)
    && !document.getElementById('status').textContent.includes('Learning')"""
_BOX_IS_NEW = """(before) => !document.getElementById('count-bar').hidden
    && document.getElementById('count-bar').dataset.box !== before"""
_BAR_IS_HIDDEN = "document.getElementById('count-bar').hidden"


def clicks(
    maize: Path,
    out: Annotated[Path, typer.Option()],
    photos: int = 20,
    plants: int = 330,
    windows: int = 15,
    steps: int | None = None,
) -> None:
    """Count a trial made of MAIZE's photos, none from its test split, in the page of `label`.

    A simulated user confirms squares with --plants plants and --windows count windows, and
    finishes. --steps shortens the training, to try the walk.
    """
    out = out.absolute()
    mosaic, project = out / "trial.tif", out / "project"
    project.mkdir(parents=True)
    plots, truth = _lay_trial(maize, photos, mosaic, project / "plots.gpkg")
    options = [f"--set=train.steps={steps}"] if steps else []
    with sync_playwright() as playwright, serving(mosaic, project, *options) as address:
        page = launch_chromium(playwright).new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(_PATIENCE_MS)
        page.goto(address)
        page.click("#start")
        page.keyboard.press("d")
        page.wait_for_function(STATUS_HOLDS, arg="Up to date", timeout=0)
        teaching, checking = _ClickingUser(page, truth), _ClickingUser(page, truth)
        while teaching.plants < plants:
            teaching.confirm_next(key="n")
        page.screenshot(path=out / "square.png")
        placed = len(page.request.get(address.replace("/?", "/state?")).json()["counts"]["windows"])
        for number in range(min(windows, placed)):
            checking.confirm_next(key=None if number else "w")
        page.screenshot(path=out / "window.png")
        page.keyboard.press("Escape")
        minutes = run_job(page, "map") / 60
        run_job(page, "plots")
        page.screenshot(path=out / "finished.png")
        print(page.text_content("#count-errors"))

    print_table(
        "| confirmed | plants in them | clicks | seconds to new dots, median | at most",
        [teaching.row("squares that teach"), checking.row("count windows")],
    )
    print(f"\nFinishing took {minutes:.1f} minutes.")
    with (project / "maps/trial_plots.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    true = [len(points_within(truth, plot)) for plot in plots]
    avoided = {
        "all": [],
        "without a square that teaches": teaching.boxes,
        "without a square or a count window": [*teaching.boxes, *checking.boxes],
    }
    lines = []
    for name, boxes in avoided.items():
        kept = [i for i, plot in enumerate(plots) if not any(map(plot.intersects, boxes))]
        lines.append(f"{name} | {_scores([rows[i] for i in kept], [true[i] for i in kept])}")
    header = "plots | number | mean absolute error | % with an interval | % that hold | mean width"
    print_table(header, lines)


def _lay_trial(
    maize: Path, count: int, mosaic: Path, outlines: Path
) -> tuple[list[Window], Points]:
    """Write some random photos as a mosaic with a plot each. Return the plots and true points."""
    usable = [
        path for path in list_images(maize / "images") if hashed_split(path.stem, 0) != "test"
    ]
    photos = sorted(sorted(usable, key=lambda path: hashed_position(path.stem, 0))[:count])
    plots = write_trial(mosaic, photos, _GROUND_RESOLUTION)
    with rasterio.open(mosaic) as dataset:
        shapes = apply_affine(dataset.transform, np.array([*map(window_box, plots)]))
        write_layer(outlines, shapes, dataset.crs, {"plot": as_column(1 + np.arange(len(plots)))})
    points = []
    for photo, plot in zip(photos, plots, strict=True):
        own = np.loadtxt(maize / "points" / f"{photo.stem}.csv", delimiter=",", skiprows=1, ndmin=2)
        points.append(np.add(own, (plot.left + 0.5, plot.top + 0.5)))
    return plots, np.vstack(points)


@dataclass(eq=False)
class _ClickingUser:
    """A user who knows the true points, and mends one dot at a time. They wait for the model."""

    page: Page
    truth: Points
    boxes: list[Window] = field(default_factory=list)
    """The squares or count windows that they have confirmed."""
    waits: list[float] = field(default_factory=list)
    """For each click, the seconds until the page showed the dots of the model that followed it."""

    @property
    def plants(self) -> int:
        """The number of plants that they have confirmed."""
        return sum(len(points_within(self.truth, box)) for box in self.boxes)

    def row(self, name: str) -> str:
        """Return their work as a row of a table."""
        waits = self.waits or [float("nan")]
        figures = len(self.boxes), self.plants, len(self.waits)
        seconds = f"{statistics.median(waits):.1f}", f"{max(waits):.1f}"
        return " | ".join([name, *map(str, figures), *seconds])

    def confirm_next(self, key: str | None) -> None:
        """Go to another square or window, give every plant in it its dot, and press Enter."""
        page = self.page
        before = page.get_attribute("#count-bar", "data-box")
        if key:
            page.keyboard.press(key)
            page.wait_for_function(_BOX_IS_NEW, arg=before)
        sides = page.get_attribute("#count-bar", "data-box") or ""
        box = Window(*map(int, sides.split()))
        true = points_within(self.truth, box)
        page.wait_for_function(_DOTS_ARE_NEW, arg="")
        for _ in range(_MOST_CLICKS_A_PLANT * (len(true) + 20)):
            page.wait_for_timeout(_LOOK_MS)
            shown = page.get_attribute("#dots", "data-shown")
            place = self._next_click(box, true)
            if place is None:
                break
            page.mouse.click(*place)
            began = time.perf_counter()
            page.mouse.move(100, 800)  # Off the map, so that no dot is held under the pointer.
            page.wait_for_function(_DOTS_ARE_NEW, arg=shown)
            self.waits.append(time.perf_counter() - began)
        else:
            raise RuntimeError(f"The dots in {box} do not come right.")
        page.keyboard.press("Enter")
        page.wait_for_function(_DOTS_ARE_NEW, arg=shown)
        if "window" in page.inner_text("#count-title"):
            page.wait_for_function(f"(box) => ({_BOX_IS_NEW})(box) || {_BAR_IS_HIDDEN}", arg=sides)
        else:
            assert "confirmed" in page.inner_text("#count-title"), page.text_content("#message")
        self.boxes.append(box)

    def _next_click(self, box: Window, true: Points) -> Points | None:
        """Return where on the screen the leftmost wrong dot or missed plant is, if there is one."""
        shown = self.page.evaluate("document.getElementById('dots').dots")
        table = np.array([(dot["x"], dot["y"], dot["saved"]) for dot in shown]).reshape(-1, 3)
        inside = points_within(table, box)
        distances = scipy.spatial.distance.cdist(inside[:, :2], true)
        # Of two dots on one plant, the user's own is the one to keep.
        costs = np.where(distances <= _TOLERANCE, distances - _TOLERANCE * inside[:, 2:], 1e6)
        pairs = np.column_stack(scipy.optimize.linear_sum_assignment(costs))
        right, found = pairs[distances[*pairs.T] <= _TOLERANCE].T
        _, zoom, *centre = map(float, self.page.url.partition("#")[2].split("/"))
        missed = [
            _free_place(point, box, table[:, :2], _DOT_RADIUS / 2**zoom)
            for point in np.delete(true, found, axis=0)
        ]
        places = [*np.delete(inside[:, :2], right, axis=0), *(p for p in missed if p is not None)]
        if not places:
            return None
        frame = self.page.locator("#map").bounding_box()
        assert frame
        middle = frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2
        return np.add(middle, (min(places, key=tuple) - centre) * 2**zoom)


def _free_place(plant: Points, box: Window, dots: Points, radius: float) -> Points | None:
    """Return the place nearest to a plant that lies well in the box and on no dot, if any does."""
    reach = np.arange(2 - _TOLERANCE, _TOLERANCE - 1)
    offsets = np.stack(np.meshgrid(reach, reach), -1).reshape(-1, 2)
    lengths = np.hypot(*offsets.T)
    places = plant + offsets[np.argsort(lengths)][: np.count_nonzero(lengths <= reach[-1])]
    places = points_within(places, Window(box.top + 2, box.left + 2, box.bottom - 2, box.right - 2))
    is_free = (scipy.spatial.distance.cdist(places, dots) > radius).all(1)
    return places[is_free][0] if is_free.any() else None


def _scores(rows: Sequence[dict[str, str]], true: Sequence[int]) -> str:
    """Return the cells that compare some rows of the plot table with the true counts."""
    if not rows:
        return "0 | | | |"
    columns = "plant_count", "plant_count_low", "plant_count_high"
    found, low, high = np.array([[float(row[c] or "nan") for row in rows] for c in columns])
    has_interval = np.isfinite(low)
    cells = f"{len(rows)} | {np.abs(found - true).mean():.2f} | {100 * has_interval.mean():.0f}"
    if not has_interval.any():
        return f"{cells} | |"
    holds = ((low <= true) & (true <= high))[has_interval]
    return f"{cells} | {100 * holds.mean():.0f} | {(high - low)[has_interval].mean():.1f}"
