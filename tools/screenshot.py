"""Make the manual's picture of `agriuq label`, on the demo's synthetic field. It needs Chromium.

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
from playwright.sync_api import sync_playwright
from results import DOCS
from scipy import ndimage

from agriuq.datasets.weak.strokes import Stroke
from agriuq.demo.field import CLASSES
from agriuq.demo.project import draw_orthomosaic, write_project
from agriuq.labelling.project import Project
from agriuq.labelling.project_config import complete_settings, project_settings
from agriuq.labelling.stroke_files import as_line

_STROKES_PER_CLASS = 25
_STROKE_PIXELS = 3
"""The length and the width of a simulated stroke."""


def screenshot(out: Path = DOCS / "pictures/label.jpg") -> None:
    """Paint some simulated strokes on the demo's orthomosaic, and save a picture of the page."""
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        mosaic, project = write_project(Path(name)).mosaic, Path(name, "project")
        paint_project(mosaic, project)
        page = launch_chromium(playwright).new_page(viewport={"width": 1100, "height": 680})
        page.set_default_timeout(PATIENCE_MS)
        with serving(mosaic, project) as address:
            page.goto(address)
            page.wait_for_function(STATUS_HOLDS, arg="Up to date")
            page.keyboard.press("Escape")  # It closes the welcome, if that is shown.
            page.keyboard.press("+")
            page.wait_for_timeout(1000)
            page.wait_for_function(MAP_HAS_CHANGED, arg="")
            page.wait_for_function(PHOTO_IS_SHOWN)
            page.wait_for_timeout(1000)  # The tiles fade in.
            page.screenshot(path=out, quality=70)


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
    typer.run(screenshot)
