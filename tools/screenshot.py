"""Make the manual's pictures again, from the demo's synthetic field. It needs Chromium.

agriuq demo
python tools/screenshot.py
"""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
import typer
from benchmarks.label_page import (
    MAP_HAS_CHANGED,
    PATIENCE_MS,
    PHOTO_IS_SHOWN,
    STATUS_HOLDS,
    launch_chromium,
    serving,
)
from playwright.sync_api import FloatRect, Page, sync_playwright
from results import DOCS
from scipy import ndimage

from agriuq.datasets.weak.strokes import Stroke
from agriuq.demo.field import CLASSES
from agriuq.demo.project import draw_orthomosaic
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import complete_settings, project_settings
from agriuq.labelling.stroke_files import as_line

_QUALITY = 70
_MAP_AND_FIGURES = FloatRect(x=0, y=0, width=1100, height=586)
_SETTLING_MS = 1500
"""The time that a map gets to finish zooming and fading in."""
_STROKES_PER_CLASS = 25
_STROKE_PIXELS = 3
"""The length and the width of a simulated stroke."""


def screenshots(demo: Path = Path("out/demo"), out: Path = DOCS / "pictures") -> None:
    """Save pictures of the demo's plot table, and of `label` on its orthomosaic."""
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport={"width": 1100, "height": 680})
        page.set_default_timeout(PATIENCE_MS)
        save_plots_page(page, demo / "maps/field_plots.html", out / "plots.jpg")
        save_label_page(page, demo / "field.tif", out / "label.jpg")


def save_plots_page(page: Page, file: Path, picture: Path) -> None:
    """Save a picture of a plot table's page, on which one plot is chosen."""
    page.goto(file.resolve().as_uri())
    page.click("#map", position={"x": 420, "y": 270})
    page.locator("#map").evaluate("(map) => scrollBy(0, map.getBoundingClientRect().top - 48)")
    page.wait_for_timeout(_SETTLING_MS)
    page.screenshot(path=picture, quality=_QUALITY, clip=_MAP_AND_FIGURES)


def save_label_page(page: Page, mosaic: Path, picture: Path) -> None:
    """Save a picture of `label`, on a new project with some simulated strokes."""
    with tempfile.TemporaryDirectory() as name:
        project = Path(name, "project")
        paint_project(mosaic, project)
        with serving(mosaic, project) as address:
            page.goto(address)
            page.wait_for_function(STATUS_HOLDS, arg="Up to date")
            page.keyboard.press("Escape")  # It closes the welcome, if that is shown.
            page.keyboard.press("+")
            page.wait_for_timeout(_SETTLING_MS)
            page.wait_for_function(MAP_HAS_CHANGED, arg="")
            page.wait_for_function(PHOTO_IS_SHOWN)
            page.wait_for_timeout(_SETTLING_MS)
            page.screenshot(path=picture, quality=_QUALITY)


def paint_project(mosaic: Path, folder: Path) -> None:
    """Make a project with the demo's classes, and put short strokes well inside each class."""
    folder.mkdir()
    settings = project_settings(mosaic, folder, [f"data.classes=[{', '.join(CLASSES)}]"])
    project = Project(folder, complete_settings(settings, None))
    (image,) = project.field.image_names.values()
    _, labels = draw_orthomosaic()
    with rasterio.open(mosaic) as raster:
        is_free = raster.dataset_mask() > 0
    for check_window in project.windows:
        is_free[check_window.window.slices] = False
    random = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        inside = ndimage.binary_erosion(is_free & (labels == label), iterations=_STROKE_PIXELS)
        for row, column in random.choice(np.argwhere(inside), _STROKES_PER_CLASS):
            line = as_line([(column - 1, row + 0.5), (column + 2, row + 0.5)])
            project.paint(Stroke(image, line, _STROKE_PIXELS, name))


if __name__ == "__main__":
    typer.run(screenshots)
