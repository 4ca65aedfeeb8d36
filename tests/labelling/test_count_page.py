"""The Count tool in Chromium, on a synthetic stand."""

import io
import json
import re

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from agriuq.counting.matching import count_matches
from agriuq.geo.grid import apply_affine
from tests import tiny
from tests.clicks import draw_stand
from tests.labelling.pages import labelling, on_screen

pytestmark = pytest.mark.slow
IMAGE, PLANTS = draw_stand(900, 1200, seed=2)
LOOK_MS = 600
"""The page takes a dot that is younger than half a second for unseen."""
OFF_THE_MAP = 100, 700


def settle(page):
    page.wait_for_function(
        """() => document.getElementById('dots').dataset.shown
            && !/Starting|Learning/.test(document.getElementById('status').textContent)"""
    )
    page.wait_for_timeout(LOOK_MS)


def open_box(page):
    """The left, top, right and bottom of the open square or window."""
    expect(page.locator("#count-bar")).to_be_visible()
    top, left, bottom, right = map(int, page.get_attribute("#count-bar", "data-box").split())
    return np.array([[left, top], [right, bottom]])


def dots(page, box, saved=(True, False)):
    shown = page.evaluate("document.getElementById('dots').dots")
    points = np.array([(d["x"], d["y"]) for d in shown if d["saved"] in saved]).reshape(-1, 2)
    return points[((box[0] <= points) & (points < box[1])).all(1)]


def has_dot(page, point, saved=(True, False)):
    return len(dots(page, np.add(point, [[-2], [2]]), saved)) > 0


def test_clicks_show_at_once_and_what_was_seen_is_confirmed(tmp_path, tabs):
    mosaic, project = tiny.write_raster(tmp_path / "field.tif", IMAGE), tmp_path / "project"
    with labelling(mosaic, project) as (_, address):
        page = tabs(address)
        page.click("#start")
        page.keyboard.press("d")
        settle(page)
        page.keyboard.press("n")
        box = open_box(page)
        settle(page)
        first = dots(page, box)[0]
        soil = box[0] + 3

        unanswered = []
        page.route("**/count/add?*", lambda route: unanswered.append(route))
        page.mouse.click(*on_screen(page, soil))
        assert has_dot(page, soil, saved=[True])
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        assert picture.getpixel(tuple(on_screen(page, soil).astype(int))) == (255, 255, 255)
        unanswered[0].continue_()
        page.unroute("**/count/add?*")
        expect(page.locator("#status")).to_contain_text("1 click ·")
        page.keyboard.press("z")
        expect(page.locator("#status")).to_contain_text("0 clicks")
        settle(page)
        assert not has_dot(page, soil)

        page.mouse.click(*on_screen(page, first))
        assert not has_dot(page, first)
        expect(page.locator("#status")).to_contain_text("1 click ·")
        page.keyboard.press("z")
        expect(page.locator("#status")).to_contain_text("0 clicks")
        settle(page)
        assert has_dot(page, first)
        page.keyboard.press("Shift+Z")
        expect(page.locator("#status")).to_contain_text("1 click ·")
        settle(page)
        assert not has_dot(page, first)
        page.keyboard.press("z")
        expect(page.locator("#status")).to_contain_text("0 clicks")
        settle(page)

        # A model that has changed its mind: it now proposes a grid of 12 dots, and nothing else.
        grid = box.mean(0) + 5 * np.stack(np.meshgrid(range(-2, 2), range(-1, 2)), -1).reshape(
            -1, 2
        )
        others = [{"x": x, "y": y, "label": 1, "saved": False} for x, y in grid.tolist()]
        held = max(dots(page, box), key=lambda point: np.hypot(*(point - box.mean(0))))
        page.mouse.move(*on_screen(page, held))
        page.route("**/count/dots?*", lambda route: route.fulfill(body=json.dumps(others)))
        page.request.post(
            address.replace("/?", "/classes?"), data={"index": 1, "name": "<b>maize</b>"}
        )
        is_there = "(x) => document.getElementById('dots').dots.some((dot) => dot.x === x)"
        page.wait_for_function(is_there, arg=others[0]["x"])
        assert has_dot(page, held)
        page.mouse.move(*OFF_THE_MAP)
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("have just changed")
        assert not has_dot(page, held)
        page.wait_for_timeout(LOOK_MS)
        seen = dots(page, box)
        assert count_matches(seen, grid, 4) == len(seen) == 12
        page.keyboard.press("Enter")
        expect(page.locator("#count-progress")).to_contain_text("12 plants confirmed. About 300")
        page.unroute("**/count/dots?*")
        written = shapely.from_wkb(pyogrio.raw.read(project / "points.gpkg", "points")[2])
        in_pixels = shapely.get_coordinates(apply_affine(~tiny.PLACE["transform"], written))
        assert count_matches(in_pixels, seen, 0.01) == len(in_pixels) == 12
        page.keyboard.press("z")
        expect(page.locator("#count-confirm")).to_be_visible()

        page.keyboard.press("w")
        expect(page.locator("#count-title")).to_contain_text("Count window 1")
        settle(page)
        box = open_box(page)
        before = dots(page, box)
        corner = box[0] + 0.5
        # The second click hits the part of the first one's dot that juts out of the window.
        for place, count in ((corner, 1), (corner - 1, 0), (corner, 1)):
            page.mouse.click(*on_screen(page, place))
            assert len(dots(page, box)) == len(before) + count
        page.keyboard.press("Enter")
        expect(page.locator("#count-title")).to_contain_text("Count window 2")
        wording = f"live model finds {len(before)} plants where you have {len(before) + 1}"
        expect(page.locator("#count-errors")).to_contain_text(wording)
        expect(page.locator("#count-needs")).to_contain_text("check 8 more")
        assert "<b>" not in page.content()
        page.click("#step-teach")
        page.fill("#new-class", "weed")
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("again")


def test_photos_are_counted_in_a_square_around_the_first_click(tmp_path, tabs):
    for number in range(2):
        tiny.save(tmp_path / f"photos/{number}.png", IMAGE[450 * number : 450 * number + 450])
    project = tmp_path / "project"
    with labelling(tmp_path / "photos", project) as (_, address):
        page = tabs(address)
        page.click("#start")
        page.click("[data-tool=count]")
        page.keyboard.press(".")
        expect(page.locator("#dots")).to_have_attribute("data-shown", re.compile("^live 1 [1-9]"))
        settle(page)
        state = page.request.get(address.replace("/?", "/state?")).json()
        frames = [w for w in state["windows"] if w["image"] == 1]
        boxes = [shapely.box(w["left"], w["top"], w["right"], w["bottom"]) for w in frames]
        taken = shapely.union_all(boxes).buffer(40)
        proposed = dots(page, np.array([[100, 100], [1000, 350]]))
        wrong = next(point for point in proposed if not taken.intersects(shapely.Point(point)))
        page.mouse.click(*on_screen(page, wrong))
        box = open_box(page)
        assert ((box[0] < wrong) & (wrong < box[1])).all()
        page.mouse.move(*OFF_THE_MAP)
        # A new address without a place, as after a restart, still leads back into the square.
        page.close()
        page = tabs(address)
        assert np.array_equal(open_box(page), box)
        settle(page)
        assert not has_dot(page, wrong)
        seen = dots(page, box)
        page.keyboard.press("Enter")
        expect(page.locator("#count-title")).to_contain_text("confirmed")
        shapes = tiny.read_json(project / "points/1.png.json")["shapes"]
        written = np.array([s["points"][0] for s in shapes if s["shape_type"] == "point"])
        assert count_matches(written, seen, 0.01) == len(written) == len(seen) > 0

        page.reload()
        expect(page.locator("[data-tool=count]")).to_have_attribute("aria-pressed", "true")
        page.fill("#new-class", "weed")
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("in the squares that you have confirmed")
        page.keyboard.press("b")
        expect(page.locator("#dots")).to_be_hidden()


def test_the_page_says_when_the_dots_do_not_follow_clicks(tmp_path, tabs, counting_run):
    mosaic = tiny.write_raster(tmp_path / "field.tif", IMAGE[:400, :400])
    with labelling(mosaic, tmp_path / "project", f"--run={counting_run}") as (_, address):
        page = tabs(address)
        page.click("#start")
        page.keyboard.press("d")
        page.keyboard.press("n")
        expect(page.locator("#dots")).to_have_attribute("data-shown", re.compile("^run"))
        expect(page.locator("#count-fixed")).to_be_visible()
        (_, top), (_, bottom) = (on_screen(page, corner) for corner in open_box(page))
        above, below = (page.locator(bar).bounding_box() for bar in ("#view", "#count-bar"))
        assert above["y"] + above["height"] <= top and bottom <= below["y"]
        page.click("#count-live")
        expect(page.locator("#dots")).to_have_attribute("data-shown", re.compile("^live"))
        expect(page.locator("#count-fixed")).to_be_hidden()
