"""Starting `agriuq label` as a process of its own, and using its page."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pyogrio.raw
import shapely
from playwright.sync_api import expect

from agriuq.config.parsing import read_config, validate
from agriuq.datasets.weak.windows import list_windows
from agriuq.geo.grid import window_box

QUICK = "model.weights=null model.architecture=test_efficientnet method.members=2 train.steps=20"
QUICK += " train.crop=48 predict.tile=128"


@contextmanager
def labelling(source, project, *options, port=0):
    """Yield the running command and the address that it has printed."""
    command = [sys.executable, "-m", "agriuq", "label", source, "--out", project, "--no-browser"]
    command += [f"--set={key}" for key in QUICK.split()]
    command += [] if port is None else [f"--port={port}"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)


def on_screen(page, point):
    """Where a pixel of the image is on the screen."""
    page.evaluate("() => new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    hash = page.evaluate("location.hash")
    zoom, *centre = map(float, hash.split("/")[1:4])
    frame = page.locator("#map").bounding_box()
    middle = np.array([frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2])
    return middle + (np.array(point) - centre) * 2**zoom


def look_at(page, point, zoom):
    """Put a pixel of the image at the map's centre, and return where that is on the screen."""
    page.evaluate(
        """(hash) => new Promise((moved) => {
            addEventListener("hashchange", moved, { once: true });
            location.hash = hash;
        })""",
        f"0/{zoom}/{point[0]}/{point[1]}/",
    )
    return on_screen(page, point)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def run_job(page, name):
    """Start a job from its step, and wait until it is done."""
    page.click(f"#step-{name}")
    page.click("#run-job")
    expect(page.locator("#job-progress")).to_be_visible()
    expect(page.locator("#job-progress")).to_be_hidden(timeout=300_000)
    assert "Finished" in page.inner_text("#job-outcome"), page.inner_text("#job")


def saved_lines(project):
    meta, _, wkb, values = pyogrio.raw.read(project / "strokes.gpkg")
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], values, strict=True))


def expect_strokes(page, count):
    expect(page.locator("#status")).to_contain_text(re.compile(f"^{count} strokes? "))


def outside_windows(project, points):
    windows = list_windows(project, validate(read_config(project / "config.yaml"), "").data)
    held = shapely.union_all([window_box(window.window) for window in windows]).buffer(8)
    return [point for point in points if not held.intersects(shapely.Point(point))]
