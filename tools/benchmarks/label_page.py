"""How quickly the page of `agriuq label` opens, and follows a stroke. It needs Chromium."""

import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rasterio.shutil
from playwright.sync_api import Browser, Page, Playwright, sync_playwright

from benchmarks.commands import AGRIUQ
from benchmarks.hectare import repeat
from benchmarks.timing import print_table

PATIENCE_MS = 900_000
PHOTO_IS_SHOWN = """() => document.querySelector("img.leaflet-tile-loaded")
    && !document.querySelector("img.leaflet-tile:not(.leaflet-tile-loaded)")"""
COARSE_IS_SHOWN = "() => document.getElementById('coarse').naturalWidth > 0"
STATUS_HOLDS = "(text) => document.getElementById('status').textContent.includes(text)"
MAP_HAS_CHANGED = "(before) => ![before, ''].includes(document.getElementById('map').dataset.shown)"


def opening(mosaic: Path, megapixels: float = 1000, strokes: int = 10) -> None:
    """Time the page on MOSAIC, repeated to that size as a COG and as a striped TIFF."""
    rows = []
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        field = repeat(mosaic, Path(name, "field.vrt"), megapixels)
        browser = launch_chromium(playwright)
        kinds = {"COG": {"driver": "COG"}, "striped": {"driver": "GTiff", "photometric": "ycbcr"}}
        for kind, options in kinds.items():
            path = Path(name, f"{kind}.tif")
            rasterio.shutil.copy(field, path, compress="jpeg", num_threads="all_cpus", **options)
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(PATIENCE_MS)
            began = time.perf_counter()
            with serving(path, Path(name, kind)) as address:
                page.goto(address)
                page.wait_for_function(f"() => ({COARSE_IS_SHOWN})() || ({PHOTO_IS_SHOWN})()")
                seconds = [time.perf_counter() - began]
                page.wait_for_function(PHOTO_IS_SHOWN)
                seconds.append(time.perf_counter() - began)
                page.wait_for_function(STATUS_HOLDS, arg="Up to date")
                seconds.append(time.perf_counter() - began)
                waits = list(_paint(page, strokes))
            seconds += [statistics.median(waits), max(waits)]
            rows.append(" | ".join([kind, *(f"{value:.1f}" for value in seconds)]))
            page.close()
    print_table(
        "seconds | until the photo shows | until it can be painted on | until the model has read "
        "the field | a stroke, median | at most",
        rows,
    )


def launch_chromium(playwright: Playwright) -> Browser:
    """Start the system's Chromium, whose sandbox does not run as root."""
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
    )


@contextmanager
def serving(mosaic: Path, project: Path, *options: str) -> Iterator[str]:
    """Run `agriuq label` inside the block, and yield the address of its page."""
    command = *AGRIUQ, "label", mosaic, "--out", project, "--no-browser", "--port", "0"
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield re.findall(r"http\S+", server.stdout.readline())[0]
        finally:
            server.kill()


def run_job(page: Page, name: str) -> float:
    """Run the job of one of the page's steps, and return its seconds."""
    page.click(f"#step-{name}")
    page.click("#run-job")
    began = time.perf_counter()
    page.wait_for_selector("#job-progress")
    page.wait_for_selector("#job-progress", state="hidden", timeout=0)
    if "Finished" not in page.inner_text("#job-outcome"):
        raise RuntimeError(page.text_content("#job"))
    return time.perf_counter() - began


def _paint(page: Page, strokes: int) -> Iterator[float]:
    """Yield the seconds from each stroke until all of the view shows the model that learnt it."""
    page.click("#start")
    for number in range(strokes):
        if number % 2 == 0:
            page.keyboard.press("n")
            page.wait_for_timeout(1000)
            page.wait_for_function(MAP_HAS_CHANGED, arg="")
        before = page.get_attribute("#map", "data-shown")
        page.mouse.move(850, 350 + 40 * (number % 2))
        page.mouse.down()
        page.mouse.move(880, 360 + 40 * (number % 2), steps=3)
        page.mouse.up()
        began = time.perf_counter()
        page.wait_for_function(MAP_HAS_CHANGED, arg=before)
        yield time.perf_counter() - began
