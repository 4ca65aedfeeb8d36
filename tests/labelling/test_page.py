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

from tests import gis, tiny
from tests.labelling.fields import IMAGE, TRUTH, on_ground, places, write_mosaic
from tests.labelling.pages import (
    drag,
    expect_strokes,
    labelling,
    look_at,
    on_screen,
    outside_windows,
    run_job,
    saved_lines,
)

pytestmark = pytest.mark.slow
CORNERS = np.array([(100, 150), (600, 200), (580, 450), (80, 400)])


def saved_plots(project):
    return shapely.from_wkb(pyogrio.raw.read(project / "plots.gpkg")[2])


def expect_next(page, name):
    expect(page.locator("#steps .next button")).to_have_id(f"step-{name}")


def teach(page, project):
    """Name the classes, and paint four strokes, which must lie where the pointer was."""
    page.fill("#crop-name", "bean")
    page.click("#start")
    expect(page.locator("#classes .name")).to_have_text(["soil", "bean"])
    expect_next(page, "teach")
    page.click("#step-plots")
    expect(page.locator("#run-job")).to_be_disabled()
    expect(page.locator("#job-needs")).to_contain_text("Make the maps first")
    page.click("#step-teach")
    page.fill("#new-class", "<b>weed</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#classes .chosen .name")).to_have_text("<b>weed</b>")

    weeds = outside_windows(project, places(2, 12))
    for count, (zoom, point) in enumerate(zip([-1, 0, 1, 3], weeds, strict=False), 1):
        look_at(page, point - (30, -20), zoom)  # Off centre, so that a wrong scale would show.
        start = on_screen(page, point)
        if zoom == 3:  # The photo under the pointer is that ground too.
            page.keyboard.down("v")
            page.wait_for_timeout(700)
            shown = Image.open(io.BytesIO(page.screenshot())).getpixel(tuple(start.astype(int)))
            page.keyboard.up("v")
            assert shown[:3] == tuple(IMAGE[int(point[1]), int(point[0])])
        drag(page, start, np.add(start, (2 * 2**zoom, 0)))
        expect_strokes(page, count)
        lines, columns = saved_lines(project)
        (expected,) = on_ground([shapely.LineString([point, point + np.array([2, 0])])])
        assert lines[-1].hausdorff_distance(expected) < 0.01 * 1.5 / 2**zoom
        assert columns["class"][-1] == "<b>weed</b>"
        assert columns["width"][-1] == pytest.approx(0.05, 0.01)


def check(page):
    """Confirm nine windows, of which the first gets a correction."""
    expect(page.locator("#step-plots")).to_contain_text("check 9 windows")
    expect(page.locator("#status")).to_contain_text("Up to date")
    page.keyboard.press("w")
    for number in range(1, 10):
        expect(page.locator("#window-title")).to_contain_text(f"Window {number} of")
        if number == 1:
            page.keyboard.press("3")
            page.locator("#map").click()
        if number == 4:
            expect_next(page, "check")
            expect(page.locator("#step-plots")).to_contain_text("check 6 more windows")
        page.keyboard.press("Enter")
    expect(page.locator("#score-title")).to_have_text("The live model, on your 9 checked windows")
    expect(page.locator("#scores")).to_contain_text(re.compile(r"Finds [\w ]+% of the bean"))
    expect(page.locator("#warnings")).to_contain_text("8 windows without changing anything")


def lay_out(page, project, book):
    """Lay out six plots, nudge one, and join a field book."""
    expect_next(page, "layout")
    page.click("#go-on")
    look_at(page, (350, 300), 0)
    for corner in CORNERS:
        page.mouse.click(*on_screen(page, corner))
    page.fill("#rows", "2")
    expect(page.locator(".plot-label")).to_have_text(list("123456"))
    expect(page.locator("#layout-text")).to_contain_text("not saved yet")
    page.click("#save-layout")
    expect(page.locator("#layout-text")).to_contain_text("saved in the project")
    laid = saved_plots(project)
    (trial,) = on_ground([shapely.Polygon(CORNERS)])
    assert shapely.union_all(laid, grid_size=1e-6).hausdorff_distance(trial) < 0.02

    page.evaluate("localStorage.clear(), sessionStorage.clear()")
    page.reload()
    page.click("#step-layout")
    expect(page.locator("#rows")).to_have_value("2")
    expect(page.locator(".corner")).to_have_count(4)
    page.mouse.click(*look_at(page, CORNERS[0] + 40, 0))
    handle = page.locator(".corner", has_text="+").bounding_box()
    middle = np.add((handle["x"], handle["y"]), handle["width"] / 2)
    drag(page, middle, np.add(middle, (0, -20)))
    expect(page.locator("#put-back")).to_be_visible()
    for key in ("ArrowLeft", "ArrowLeft", "z", "z", "Shift+Z"):
        page.keyboard.press(key)
    page.click("#go-on")
    expect(page.locator("#run-job")).to_be_visible()
    page.click("#step-layout")
    expect(page.locator("#layout-text")).to_contain_text("saved in the project")
    moved = shapely.get_coordinates(shapely.centroid(saved_plots(project)))
    moved -= shapely.get_coordinates(shapely.centroid(laid))
    assert moved == pytest.approx(np.array([(-0.02, 0.2), *5 * [(0, 0)]]), abs=1e-4)

    book.write_text("entry\nA\nB\n")
    page.set_input_files("#fieldbook", book)
    expect(page.locator("#fieldbook-warnings")).to_contain_text("book.csv")
    book.write_text("Plot;Entry\n" + "".join(f"{n};<b>{n}\n" for n in range(1, 7)))
    page.set_input_files("#fieldbook", book)
    expect(page.locator("#fieldbook-text")).to_contain_text("book.csv is joined")
    expect(page.locator("#fieldbook-warnings")).to_be_empty()


def test_from_a_mosaic_to_the_table_with_a_reload_a_second_tab_and_a_kill(tmp_path, tabs):
    mosaic, project = write_mosaic(tmp_path), tmp_path / "project"
    with labelling(mosaic, project, port=None) as (server, address):
        page = tabs(address)
        teach(page, project)
        weeds = outside_windows(project, places(2, 12))
        second = tabs(address)
        second.keyboard.press("2")
        for crop in outside_windows(project, places(1, 12))[:3]:
            second.mouse.click(*look_at(second, crop, 1))
        expect_strokes(page, 7)
        second.close()

        server.kill()
        server.wait()
        page.mouse.click(*look_at(page, weeds[5], 1))
        expect(page.locator("#message")).to_contain_text("No stroke is lost")

    with labelling(mosaic, project, port=None) as (server, _):
        expect_strokes(page, 8)
        expect(page.locator("#message")).to_be_empty()
        check(page)
        lay_out(page, project, tmp_path / "book.csv")

        expect_next(page, "map")
        page.click("#step-map")
        page.click("#run-job")
        page.click("#stop-job")
        expect(page.locator("#job-outcome")).to_contain_text("Stopped")
        page.reload()
        expect(page.locator("#job-outcome")).to_contain_text("Stopped")
        run_job(page, "map")
        page.reload()
        expect(page.locator("#job-outcome")).to_contain_text("Finished")
        expect(page.locator("#map")).to_have_attribute("data-shown", re.compile("finished/classes"))
        expect(page.locator("#score-title")).to_contain_text("The finished map")

        expect_next(page, "plots")
        run_job(page, "plots")
        with page.expect_download() as download:
            page.click("#job-files a[download$='.csv']")
        download.value.save_as(tmp_path / "table.csv")
        expect(page.locator("#commands li")).to_have_count(1)
        command = shlex.split(page.text_content("#commands li"))[1:]
        page.mouse.click(*look_at(page, CORNERS[2] - 40, 0))
        expect(page.locator("#plot-bar")).to_contain_text("Entry <b>6")
        figures = page.inner_text("#plot-figures")

        page.click("#step-scout")
        page.fill("[name=points]", "3")
        run_job(page, "scout")
        expect(page.locator(".plot-label")).to_have_text(list("123"))

        page.keyboard.press("3")
        page.mouse.click(*look_at(page, weeds[6], 1))
        expect(page.locator("#steps .outdated .title")).to_have_count(3)
        expect(page.locator("#source")).to_contain_text("Finished maps (outdated)")
    assert server.returncode == 0
    assert tiny.read_json(project / "run/agriuq.json")["calibration"]["images"] == 9
    tiny.cli(*command, "--out", tmp_path / "again")
    table = tiny.read_csv(tmp_path / "table.csv")
    assert table == tiny.read_csv(tmp_path / "again/field_plots.csv")
    assert [row["Entry"] for row in table] == [f"<b>{n}" for n in range(1, 7)]
    assert f"bean cover {float(table[5]['bean_cover']):.1%}" in figures
    assert f"bean count {table[5]['bean_count']}" in figures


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
