"""The tools and the classes in the page of `agriuq label`, on a laptop's screen and a phone's."""

import io
import re
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from tests.browsers import LAPTOP, PHONE, only_in_chromium
from tests.labelling.fields import on_ground, places, write_mosaic
from tests.labelling.pages import (
    drag,
    expect_strokes,
    labelling,
    look_at,
    on_screen,
    outside_windows,
    saved_lines,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    project = folder / "project"
    with labelling(write_mosaic(folder), project) as (_, address):
        yield SimpleNamespace(project=project, address=address)


@pytest.fixture(params=[LAPTOP, PHONE], ids=["laptop", "phone"])
def page(request, served, tabs):
    """The page of a project without labels, at a plant. All that a test does is undone."""
    page = tabs(served.address, request.param)
    page.click("#start")
    expect(page.locator("#status")).to_contain_text("Up to date")
    page.plant = outside_windows(served.project, places(1, 12))[0]
    look_at(page, page.plant, 1)
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param["width"]
    yield page
    while page.request.post(served.address.replace("/?", "/undo?")).ok:
        pass


def around(page, point):
    """A picture of the screen around a pixel of the image at zoom 1, without the pointer."""
    page.mouse.move(0, 0)
    expect(page.locator("img.leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
    # The photo's own corner is exact, where the map's centre is rounded.
    tile = page.locator("img.leaflet-tile").first
    box, address = tile.bounding_box(), urlsplit(tile.get_attribute("src"))
    first_pixel = 256 * np.array(address.path.split("/")[-2:], int)
    x, y = np.add((box["x"], box["y"]), 2 * (point - first_pixel)).astype(int)
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    return np.asarray(picture.crop((x - 40, y - 40, x + 40, y + 40)))


def test_undo_shows_what_it_undid_and_leaves_no_ghost(page, served):
    page.locator("#fade").fill("0")
    bare, at = around(page, page.plant), on_screen(page, page.plant)
    drag(page, at - 10, at + 10)
    expect_strokes(page, 1)
    assert (around(page, page.plant) != bare).any()

    look_at(page, page.plant + 900, 1)
    page.click("#undo")
    expect(page.locator("#message")).to_have_text("Undone: the stroke of plant.")
    ring, at = page.locator(".ring").bounding_box(), on_screen(page, page.plant)
    assert (ring["x"], ring["y"]) == pytest.approx(at - ring["width"] / 2, abs=3)
    expect(page.locator(".ring")).to_be_in_viewport(ratio=1)
    page.click("#redo")
    expect_strokes(page, 1)
    page.click("#undo")
    expect_strokes(page, 0)
    page.locator(".ring").evaluate("(ring) => ring.remove()")
    look_at(page, page.plant, 1)
    assert (around(page, page.plant) == bare).all()

    page.route("**/tool?*", lambda route: route.fulfill(status=503, json={"error": "In use."}))
    at = on_screen(page, page.plant)
    drag(page, at - 10, at + 10)
    expect(page.locator("#waiting")).to_contain_text("In use.")
    assert (around(page, page.plant) != bare).any()
    page.keyboard.press("z")
    assert (around(page, page.plant) == bare).all()
    page.unroute("**/tool?*")
    expect(page.locator("#waiting")).to_be_hidden()
    expect_strokes(page, 0)


@pytest.mark.parametrize("move", ["n", "wheel"])
def test_a_stroke_ends_when_the_map_moves(page, served, move):
    at, before = on_screen(page, page.plant), page.url
    page.mouse.move(*at)
    page.mouse.down()
    page.mouse.move(*(at + 4))
    if move == "wheel":
        page.mouse.wheel(0, 300)
    else:
        page.keyboard.press(move)
    expect(page).not_to_have_url(before)
    page.mouse.move(*(at + 60), steps=3)
    page.mouse.up()
    expect_strokes(page, 1)
    (line,), _ = saved_lines(served.project)
    assert line.length == pytest.approx(0.01 * np.hypot(2, 2), abs=0.008)


def test_the_eraser_removes_a_clicked_plant_whole(page, served):
    page.click("[data-tool=plant]")
    page.mouse.click(*on_screen(page, page.plant))
    expect_strokes(page, 1)
    (plant,) = shapely.from_wkb(pyogrio.raw.read(served.project / "plants.gpkg")[2])
    assert plant.contains(on_ground([shapely.Point(page.plant)])[0]) and 0.03 < plant.area < 1
    page.click("[data-tool=eraser]")
    page.mouse.click(*on_screen(page, page.plant))
    expect_strokes(page, 0)


@only_in_chromium
def test_a_finger_paints_two_pinch_and_a_hand_beside_a_pen_does_not(page, served):
    device, at = page.context.new_cdp_session(page), on_screen(page, page.plant)
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})
    page.reload()
    expect_strokes(page, 0)

    def touch(*moments):
        for place, fingers in enumerate([*moments, []]):
            kind = (
                "touchMove" if place and len(fingers) == len(moments[place - 1]) else "touchStart"
            )
            points = [
                {"x": x, "y": y, "id": n} for n, (x, y) in enumerate(np.array(fingers, float))
            ]
            event = {"type": kind if fingers else "touchEnd", "touchPoints": points}
            device.send("Input.dispatchTouchEvent", event)
            page.wait_for_timeout(50)

    touch([at], [at + 20], [at + 30])
    expect_strokes(page, 1)
    touch([at], [at, at + 20], [at - 5, at + 25], [at - 10, at + 30])
    expect(page).to_have_url(re.compile("#0/[23]/"))
    page.wait_for_timeout(400)
    expect(page.locator(".leaflet-zoom-anim")).to_have_count(0)
    x, y = look_at(page, page.plant, 1)
    for kind in ("mousePressed", "mouseReleased"):
        pen = {"x": x, "y": y, "button": "left", "clickCount": 1, "pointerType": "pen"}
        device.send("Input.dispatchMouseEvent", {"type": kind, **pen})
    expect_strokes(page, 2)
    expect(page.locator("#status")).to_contain_text("Up to date")
    before = on_screen(page, page.plant)
    touch([at], [at + 20], [at + 40])
    page.wait_for_timeout(400)
    assert on_screen(page, page.plant) == pytest.approx(before + 40, abs=2)
    assert len(saved_lines(served.project)[0]) == 2


def test_no_bar_covers_an_open_window_and_a_reload_keeps_tool_and_view(page, served):
    page.click("[data-tool=eraser]")
    for key in "]]uw":
        page.keyboard.press(key)
    expect(page.locator("#window-title")).to_contain_text("Window 1 of")
    window = page.request.get(served.address.replace("/?", "/state?")).json()["windows"][0]
    corners = [(window[x], window[y]) for x in ("left", "right") for y in ("top", "bottom")]
    is_map = "([x, y]) => document.elementFromPoint(x, y).id === 'map'"
    before = np.array([on_screen(page, corner) for corner in corners])
    assert all(page.evaluate(is_map, corner.tolist()) for corner in before)
    assert np.ptp(before, axis=0).min() > 150

    size = page.inner_text("#size-text")
    page.reload()
    expect(page.locator("#window-title")).to_contain_text("Window 1 of")
    expect(page.locator("[data-tool=eraser]")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("[data-kind=total]")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#size-text")).to_have_text(size)
    assert [on_screen(page, corner) for corner in corners] == pytest.approx(before, abs=1.5)


def test_tiles_that_have_not_come_look_unlike_familiar_ground(page):
    expect(page.locator("#map")).to_have_attribute("data-shown", re.compile("live/classes"))
    page.route("**/novelty/**", lambda route: route.abort())
    page.click("[data-kind=novelty]")
    expect(page.locator("#loading")).to_be_visible()
    waiting = around(page, page.plant)
    page.unroute("**/novelty/**")
    expect(page.locator("#loading")).to_be_hidden()
    assert (np.abs(waiting - around(page, page.plant).astype(int)).max(2) > 20).mean() > 0.2


def test_classes_are_renamed_recoloured_made_the_crop_merged_and_removed(page, served):
    def edit(name):
        page.get_by_label(f"Edit {name}", exact=True).click()

    names, soil = page.locator("#classes .name"), page.locator("#classes .swatch").first
    colour = soil.evaluate("(swatch) => getComputedStyle(swatch).backgroundColor")
    edit("soil")
    page.fill("#class-name", "ground")
    page.click("#save-class")
    expect(names).to_have_text(["ground", "plant"])
    expect(soil).to_have_css("background-color", colour)
    for name in ("bean", "weed"):
        page.fill("#new-class", name)
        page.keyboard.press("Enter")
        expect(page.locator("#classes .chosen .name")).to_have_text(name)
    page.mouse.click(*on_screen(page, page.plant))
    expect_strokes(page, 1)

    edit("bean")
    page.fill("#class-colour", "#123456")
    page.check("#class-is-crop")
    page.click("#save-class")
    crop = page.locator("#classes li", has_text="the crop")
    expect(crop.locator(".name")).to_have_text("bean")
    expect(crop.locator(".swatch")).to_have_css("background-color", "rgb(18, 52, 86)")
    edit("plant")
    page.click("#remove-class")
    expect(names).to_have_text(["ground", "bean", "weed"])
    expect(page.locator("#classes .chosen .name")).to_have_text("weed")
    edit("weed")
    page.select_option("#merge-into", label="bean")
    page.click("#merge-class")
    expect(names).to_have_text(["ground", "bean"])
    assert saved_lines(served.project)[1]["class"].tolist() == ["bean"]


def test_a_failure_and_the_warnings_of_the_maps_stand_in_plain_view(page):
    job = {"state": "failed", "error": "The disk is full.", "warnings": ["51% is <b>novel"]}
    job |= {"commands": [], "findings": [], "files": [], "log": ["Traceback"]}

    def with_job(route):
        state = page.request.get(route.request.url).json()
        route.fulfill(json=state | {"jobs": state["jobs"] | {"map": job}})

    page.route("**/state?*", with_job)
    page.click("#step-map")
    expect(page.locator("#job-outcome")).to_have_text("Failed.")
    shown = page.locator("#job-warnings li:visible")
    expect(shown).to_have_text([job["error"], *job["warnings"]])
    expect(page.locator("#job-log")).to_be_hidden()
    page.click("#step-plots")
    expect(shown).to_have_text(job["warnings"])
    page.unroute_all(behavior="ignoreErrors")
