"""`agriuq label` as a process of its own, and its page in Chromium."""

import http.client
import io
import json
import re
import shlex
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from agriuq.config.parsing import read_config, validate
from agriuq.datasets.weak.windows import list_windows
from agriuq.geo.grid import window_box
from tests import gis, tiny
from tests.labelling.fields import IMAGE, TRUTH, on_ground, places, write_mosaic
from tests.labelling.pages import labelling

pytestmark = pytest.mark.slow


def look_at(page, point, zoom):
    """Put a pixel of the image at the map's centre, and return where that is on the screen."""
    page.evaluate("hash => location.hash = hash", f"0/{zoom}/{point[0]}/{point[1]}")
    expect(page).to_have_url(re.compile(f"#0/{zoom}/"))
    page.wait_for_timeout(100)
    box = page.locator("#map").bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def saved_lines(project):
    meta, _, wkb, values = pyogrio.raw.read(project / "strokes.gpkg")
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], values, strict=True))


def expect_strokes(page, count):
    expect(page.locator("#status")).to_contain_text(re.compile(f"^{count} strokes"))


def outside_windows(project, points):
    windows = list_windows(project, validate(read_config(project / "config.yaml"), "").data)
    held = shapely.union_all([window_box(window.window) for window in windows]).buffer(8)
    return [point for point in points if not held.intersects(shapely.Point(point))]


def test_the_whole_loop_with_a_reload_a_second_tab_and_a_kill(tmp_path, tabs):
    mosaic, project = write_mosaic(tmp_path), tmp_path / "project"
    with labelling(mosaic, project) as (server, address):
        page = tabs(address)
        expect(page.locator("#welcome")).to_contain_text("Paint over mistakes")
        page.click("#start")
        page.fill("#new-class", "<b>weed</b>")
        page.keyboard.press("Enter")
        expect(page.locator("#classes .chosen .name")).to_have_text("<b>weed</b>")

        weeds = outside_windows(project, places(2, 12))
        for count, (zoom, point) in enumerate(zip([-1, 0, 1, 3], weeds, strict=False), 1):
            offset = np.array([30, -20])  # Off centre, so that a wrong scale would show.
            start = look_at(page, point - offset, zoom) + offset * 2**zoom
            if zoom == 3:  # The photo under the pointer is that ground too.
                page.keyboard.down("v")
                page.wait_for_timeout(700)
                shown = Image.open(io.BytesIO(page.screenshot())).getpixel(tuple(start.astype(int)))
                page.keyboard.up("v")
                assert shown[:3] == tuple(IMAGE[int(point[1]), int(point[0])])
            page.mouse.move(*start)
            page.mouse.down()
            page.mouse.move(*(start + np.array([2 * 2**zoom, 0])))
            page.mouse.up()
            expect_strokes(page, count)
            lines, columns = saved_lines(project)
            (expected,) = on_ground([shapely.LineString([point, point + np.array([2, 0])])])
            assert lines[-1].hausdorff_distance(expected) < 0.01 * 1.5 / 2**zoom
            assert (columns["class"][-1], columns["width"][-1]) == (
                "<b>weed</b>",
                pytest.approx(0.05, 0.01),
            )

        page.keyboard.press("z")
        expect_strokes(page, 3)
        expect(page.locator("#status")).to_contain_text("Up to date")
        page.keyboard.press("p")
        page.keyboard.press("2")
        crop = outside_windows(project, places(1, 12))[0]
        page.mouse.click(*look_at(page, crop, 1))
        expect_strokes(page, 4)
        (plant,) = shapely.from_wkb(pyogrio.raw.read(project / "plants.gpkg")[2])
        assert plant.contains(on_ground([shapely.Point(crop)])[0]) and 0.03 < plant.area < 1

        place = page.url
        page.keyboard.press("n")
        expect(page).not_to_have_url(place)
        place = page.url
        page.reload()
        expect_strokes(page, 4)
        assert page.url == place
        second = tabs(address)
        second.keyboard.press("3")
        second.mouse.click(*look_at(second, weeds[4], 1))
        expect_strokes(page, 5)
        second.close()

        server.kill()
        server.wait()
        page.keyboard.press("3")
        page.mouse.click(*look_at(page, weeds[5], 1))
        expect(page.locator("#message")).to_contain_text("No stroke is lost")

    with labelling(mosaic, project, port=urlsplit(address).port) as (server, address):
        page = tabs(address)
        expect_strokes(page, 6)
        expect(page.locator("#status")).to_contain_text("Up to date")
        expect(page.locator("#needs")).to_contain_text("plots needs 9 more")
        page.keyboard.press("w")
        for number in range(1, 10):
            expect(page.locator("#window-title")).to_have_text(f"Window {number}, model-labelled.")
            if number == 1:
                page.keyboard.press("3")
                page.locator("#map").click()
            page.keyboard.press("Enter")
        expect(page.locator("#window-title")).to_have_text("Window 10, model-labelled.")
        expect(page.locator("#needs")).to_contain_text("plots has enough")
        expect(page.locator("#scores")).to_contain_text(re.compile(r"mIoU 0\.\d+ 95%: "))
        expect(page.locator("#warnings")).to_contain_text("still the model's draft, untouched")
        expect_strokes(page, 6)

        page.click("#lay-out")
        middle = look_at(page, (350, 420), 0)
        corners = np.array([(100, 150), (600, 200), (580, 450), (80, 400)])
        for corner in corners:
            page.mouse.click(*(middle + corner - (350, 420)))
        page.fill("#rows", "2")
        expect(page.locator(".plot-label")).to_have_text(list("123456"))
        (tmp_path / "book.csv").write_text("plot,entry\n1,A\n2,B\n3,C\n4,D\n5,E\n")
        page.fill("#fieldbook", str(tmp_path / "book.csv"))
        expect(page.locator("#layout-warnings")).to_contain_text("book.csv")
        page.click("#save-layout")
        expect(page.locator("#layout-command")).to_contain_text("--rows 2 --ranges 3")
        laid = shapely.from_wkb(pyogrio.raw.read(project / "plots.gpkg")[2])
        (trial,) = on_ground([shapely.Polygon(corners)])
        assert shapely.union_all(laid, grid_size=1e-6).hausdorff_distance(trial) < 0.02
        page.reload()
        expect(page.locator(".plot-label")).to_have_count(6)
        expect_strokes(page, 6)

        page.click("#finish")
        expect(page.locator("#commands li")).to_have_count(3)
        page.click("#run-finish")
        expect(page.locator("#finish-text")).to_contain_text(re.compile("Done|stopped"))
        assert "Done" in page.inner_text("#finish-text"), page.text_content("#finish-log")
        expect(page.locator("#finish-log")).to_contain_text("from 9 images")
        expect(page.locator("#finish-log")).to_contain_text("field.tif: soil")
        next_command = shlex.split(page.inner_text("#plots-command"))[1:]
        page.click("#close-finish")
        page.keyboard.press("Escape")
        expect(page.locator("#map")).to_have_attribute("data-shown", re.compile("finished/classes"))
    assert server.returncode == 0
    assert tiny.read_json(project / "run/agriuq.json")["calibration"]["images"] == 9
    assert tiny.read_raster(project / "maps/field_classes.tif").shape == (1, *TRUTH.shape)
    assert "Reusing" in tiny.cli(*next_command).err
    assert all(row["plant_count"] for row in tiny.read_csv(project / "maps/field_plots.csv"))


def test_the_server_shows_a_run_to_its_own_page_and_to_nobody_else(tmp_path, run, tabs):
    mosaic, project = write_mosaic(tmp_path), tmp_path / "project"
    with labelling(mosaic, project, "--run", run) as (_, address):
        page, place = tabs(address), urlsplit(address)

        def ask(path, query=place.query, method="GET", body=None, **headers):
            with closing(http.client.HTTPConnection(place.netloc)) as connection:
                connection.request(method, f"{path}?{query}", body, headers)
                response = connection.getresponse()
                return response.status, response.read()

        expect(page.locator("#map")).to_have_attribute("data-shown", re.compile("run/classes"))
        shown = np.asarray(Image.open(io.BytesIO(ask("/map/run/classes/0/0/1/1")[1])))
        assert ((shown[..., 3] > 0) == (TRUTH[256:512, 256:512] > 0)).mean() > 0.9

        for path in ("/", "/state", "/photo/0/0/0/0", "/static/page.js"):
            assert ask(path)[0] == 200
            assert ask(path, "")[0] == ask(path, "token=%C3%A4")[0] == 403
            assert ask(path, Host=f"example.com:{place.port}")[0] == 403
            assert ask(path, Origin="http://example.com")[0] == 403
        for path in ("/static/../server.py", "/static/..%2Fserver.py", "/docs", "/photo/-1/0/0/0"):
            assert ask(path)[0] in (404, 409)
        use = {"tool": "brush", "image": 0, "points": [[5, 5]], "width": 5, "label": 9}
        as_json = {"method": "POST", "Content-Type": "application/json"}
        assert ask("/tool", body=json.dumps(use), **as_json)[0] == 409
        assert ask("/tool", body=json.dumps(use | {"width": 1e9}), **as_json)[0] == 422
        assert ask("/tool", **as_json, **{"Content-Length": "9999999"})[0] == 413

        second = tiny.cli("label", mosaic, "--out", project, "--no-browser", expect=2)
        assert "Another agriuq command" in second.err
        taken = tiny.cli("label", mosaic, "--out", tmp_path / "b", "--port", place.port, expect=2)
        assert f"--port {place.port} cannot be used" in taken.err


def test_the_page_keeps_every_edit_until_it_is_saved(tmp_path, tabs):
    mosaic, project = write_mosaic(tmp_path), tmp_path / "project"
    with labelling(mosaic, project) as (server, address):
        page = tabs(address)
        page.click("#start")
        expect(page.locator("#status")).to_contain_text("Up to date")
        crops = outside_windows(project, places(1, 12))
        with gis.held_open(project / "strokes.gpkg") as qgis:
            page.mouse.click(*look_at(page, crops[0], 1))
            expect_strokes(page, 1)
            qgis.run("BEGIN IMMEDIATE")
            for point in crops[1:4]:
                page.mouse.click(*look_at(page, point, 1))
            expect(page.locator("#waiting")).to_contain_text(re.compile("3 changes.*is writing"))
            page.click("#discard")
            expect(page.locator("#waiting")).to_contain_text("2 changes")
            qgis.run("ROLLBACK")
            expect_strokes(page, 3)
            expect(page.locator("#waiting")).to_be_hidden()

        page.keyboard.press("Control+z")
        expect_strokes(page, 2)
        page.keyboard.press("Control+Shift+Z")
        expect_strokes(page, 3)

        def lose_the_answer(route):
            route.fetch()
            route.abort()

        page.route("**/undo?*", lose_the_answer, times=1)
        page.keyboard.press("z")
        expect_strokes(page, 2)
        assert len(saved_lines(project)[0]) == 2

        server.kill()
        server.wait()
        page.keyboard.press("p")
        page.mouse.click(*look_at(page, crops[4], 1))
        expect(page.locator("#message")).to_contain_text("No stroke is lost")

    with labelling(mosaic, project, port=urlsplit(address).port) as (_, address):
        expect_strokes(tabs(address), 3)
    (plant,) = shapely.from_wkb(pyogrio.raw.read(project / "plants.gpkg")[2])
    assert plant.contains(on_ground([shapely.Point(crops[4])])[0])
