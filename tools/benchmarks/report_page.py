"""How quickly the page of `agriuq plots` opens, sorts and pans. It needs Chromium."""

import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.label_page import launch_chromium
from benchmarks.timing import print_table
from benchmarks.trial_page import write_trial_page

_TRIALS = {300: (20, 15, 80), 5000: (100, 50, 20)}
"""The plots across and down, and their side in pixels, so that the photos are of a like size."""
_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_DECODED = "() => document.querySelector('#map img').decode()"
_TIME_FRAMES = """() => {
    let last = performance.now();
    window.longest = 0;
    const frame = () => {
        const now = performance.now();
        [window.longest, last] = [Math.max(window.longest, now - last), now];
        requestAnimationFrame(frame);
    };
    frame();
}"""


def report(repeats: int = 3) -> None:
    """Time the page of 5,000 synthetic plots in three flights, against that of 300."""
    rows = []
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for plots, (across, down, side) in _TRIALS.items():
            file = write_trial_page(Path(name, f"{plots}.html"), across, down, side=side)
            rounds = []
            for _ in range(repeats):
                with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
                    rounds.append(_use(page, file))
            seconds = (f"{statistics.median(own):.2f}" for own in zip(*rounds, strict=True))
            rows.append(" | ".join([f"{plots:,}", f"{file.stat().st_size / 1e6:.1f}", *seconds]))
    print_table(
        "plots | MB | seconds to open | longest frame in panning | in sorting | in finding",
        rows,
    )


def _use(page: Page, file: Path) -> list[float]:
    """Return the seconds until a page is painted, and its longest frame during each action."""
    began = time.perf_counter()
    page.goto(file.as_uri())
    page.evaluate(_DECODED)
    page.evaluate(_PAINTED)
    seconds = [time.perf_counter() - began]
    page.evaluate(_TIME_FRAMES)
    for action in (_pan, _sort, _find):
        page.evaluate("window.longest = 0")
        action(page)
        page.wait_for_timeout(500)
        seconds.append(page.evaluate("window.longest") / 1000)
    return seconds


def _pan(page: Page) -> None:
    for start, end in ((400, 500), (500, 400)):
        page.mouse.move(start, 400)
        page.mouse.down()
        page.mouse.move(end, 420, steps=10)
        page.mouse.up()


def _sort(page: Page) -> None:
    for place in (2, 3, 3):
        page.click(f"#table thead th:nth-child({place})")


def _find(page: Page) -> None:
    page.locator(".find").first.press_sequentially("gala", delay=150)
