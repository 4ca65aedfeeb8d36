"""A season's page in Chromium."""

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

from tests.labelling.fields import places
from tests.labelling.pages import expect_strokes, labelling, look_at, on_screen, saved_lines
from tests.labelling.seasons import FLIGHTS, SyntheticFlight, open_season, write_flights

pytestmark = pytest.mark.slow
FIRST, SECOND, _ = FLIGHTS


def test_the_date_switch_keeps_the_ground_and_each_stroke_stays_with_its_flight(tmp_path, tabs):
    flights, project = write_flights(tmp_path / "flights", 2), tmp_path / "project"
    noise = np.random.default_rng(0).integers(60, 200, (640, 700, 3))
    SyntheticFlight().write(flights / "<b>unlike.tif", noise)
    windows = open_season(flights, project).projects[FIRST].all_windows
    held = shapely.union_all(
        [shapely.box(w.window.left, w.window.top, w.window.right, w.window.bottom) for w in windows]
    )
    point = next(
        p
        for p in places(1, 40)
        if held.distance(shapely.Point(p)) > 9 and 100 < min(p) < max(p) < 600
    )

    def expect_flight(name):
        expect(page.locator("#flights")).to_have_attribute("data-shown", name)

    with labelling(flights, project) as (_, address):
        page = tabs(address)
        page.click("#start")
        expect(page.locator("#flight option")).to_have_text([FIRST, SECOND, "<b>unlike.tif"])
        expect(page.locator("#season-notes")).to_contain_text("This flight is unaligned")
        page.select_option("#flight", FIRST)
        expect_flight(FIRST)
        expect(page.locator("#season-notes")).to_be_empty()

        # The key is pressed while the stroke is under way.
        centre = look_at(page, point, 1)
        page.mouse.move(*centre)
        page.mouse.down()
        page.keyboard.press(".")
        page.wait_for_timeout(1500)
        page.mouse.up()
        expect_flight(SECOND)
        expect_strokes(page, 0)
        page.mouse.click(*on_screen(page, np.array(page.url.split("/")[-3:-1], float)))
        expect_strokes(page, 1)
        for name in (FIRST, SECOND):
            (line,), _ = saved_lines(project / "flights" / name)
            east, north = np.subtract(line.centroid.coords[0], FLIGHTS[name].error)
            assert (east - 500_000, 5_600_000 - north) == pytest.approx(point / 100, abs=0.02)

        page.reload()
        expect_flight(SECOND)
        expect(page.locator("#season-progress")).to_contain_text("3 flights: 2 with strokes")
        page.click("#least-understood")
        expect_flight("_b_unlike")
        page.click("#step-map")
        expect(page.locator("#commands li").last).to_contain_text(f"run {flights} --out")
