"""A page of 300 touching plots in three flights, as a reader uses it on a laptop and a phone."""

import io
import re
from contextlib import closing

import numpy as np
import pytest
from benchmarks import trial_page
from benchmarks.trial_page import DAYS, cover, write_trial_page
from PIL import Image

from tests.browsers import LAPTOP, PHONE, only_in_chromium


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_trial_page(tmp_path_factory.mktemp("trial") / "trial_plots.html")


@pytest.fixture(scope="module", params=[LAPTOP, PHONE], ids=["laptop", "phone"])
def tab(request, web_browser):
    faults = []
    with closing(web_browser.new_context(viewport=request.param)) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


@pytest.fixture
def page(tab, file):
    tab.goto(file.as_uri())
    tab.evaluate("scrollTo(0, 0)")
    return tab


def texts(page, selector):
    return page.evaluate(f"[...document.querySelectorAll('{selector}')].map((e) => e.textContent)")


def box(page, selector):
    return page.evaluate(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")


def numbers(page, selector, name):
    found = f"[...document.querySelectorAll('{selector}')].map((e) => e.getAttribute('{name}'))"
    return [[float(part) for part in re.split("[ ,]", text)] for text in page.evaluate(found)]


def middle_of(page, plot):
    """Where a plot lies on screen in the last flight, and its side there, by the photo's place."""
    photo = box(page, "#map img")
    side, (down, across) = photo["width"] / 20, divmod(plot - 1, 20)
    return photo["x"] + (across + 0.5) * side, photo["y"] + (down + 0.5) * side, side


def visit(page, plot):
    page.fill(".find", str(plot))
    page.keyboard.press("Enter")
    page.fill(".find", "")


def ids(page):
    return [int(text) for text in texts(page, "#table tbody th")]


def test_a_flag_is_seen_inside_its_plot_and_not_in_a_neighbour(page):
    shown = np.asarray(Image.open(io.BytesIO(page.screenshot())), int)

    def orange_share(plot):
        x, y, side = middle_of(page, plot)
        inside = shown[round(y - 0.4 * side) :, round(x - 0.4 * side) :]
        inside = inside[: round(0.8 * side), : round(0.8 * side)]
        return ((inside[..., 0] - inside[..., 1] > 60) & (inside[..., 2] < 70)).mean()

    assert min(map(orange_share, trial_page.FLAGGED)) > 0.1
    assert max(map(orange_share, (2, 21, 23, 42))) == 0


def test_a_clicked_plot_shows_its_figures_and_its_flag_in_words_on_screen(page):
    page.mouse.click(*middle_of(page, 22)[:2])
    assert texts(page, "#chosen") == ["Plot 22 2026-05-31"]
    assert texts(page, "#details dd")[1].startswith(f"{cover(22, 2):.1%}")
    assert texts(page, "#details .flag")[0].startswith("Different light: a plot darker")
    for part in ("#map", "#details .main", "#details .flag"):
        assert -1 <= box(page, part)["top"] < box(page, part)["bottom"] <= 721
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_plots_are_found_by_id_name_and_flag(page):
    for query, expected in {
        "12": [12],
        "Plot 12": [12],
        "gala": list(range(2, 301, 3)),
        "light": list(trial_page.FLAGGED),
        "612": [],
    }.items():
        page.fill(".find", query)
        assert ids(page) == expected
    page.fill(".find", "")
    page.click(".only-flagged")
    assert ids(page) == [trial_page.WITHOUT_DATA, *trial_page.FLAGGED]
    assert texts(page, ".shown") == ["4 of 300 plots, 2026-05-31."] * 2


def test_the_table_sorts_all_its_pages_and_keeps_the_id_in_view(page):
    page.click("#table thead th:nth-child(3) button")
    shown = ids(page)
    for _ in range(2):
        page.click("#later-rows")
        shown += ids(page)
    known = set(range(1, 301)) - {trial_page.WITHOUT_DATA}
    assert shown == [*sorted(known, key=lambda plot: cover(plot, 2)), trial_page.WITHOUT_DATA]
    page.evaluate("document.querySelector('.rows').scrollLeft = 9999")
    assert page.evaluate("document.querySelector('.rows').scrollLeft") > 50
    assert box(page, "#table tbody th")["x"] == pytest.approx(box(page, ".rows")["x"], abs=1)


def test_curves_draw_only_what_was_measured_and_all_dates_are_listed(page):
    def drawn():
        return [len(texts(page, f"#curves {part}")) for part in ("circle", ".own", "polygon")]

    assert drawn() == [0, 0, 0]
    for plot, expected in {
        6: [3, 1, 1],
        trial_page.WITHOUT_INTERVAL: [3, 1, 0],
        trial_page.WITHOUT_DATA: [0, 0, 0],
        trial_page.WITH_GAP: [2, 0, 0],
    }.items():
        visit(page, plot)
        assert drawn() == expected and f"Plot {plot}: " in texts(page, "#curves")[0]
    assert len(texts(page, "#curves .other")) == 298
    first, last = (f"{c:.1%}{c - 0.02:.1%} to {c + 0.02:.1%}" for c in (cover(7, 0), cover(7, 2)))
    rows = [f"2026-05-01{first}", "2026-05-11–No data", f"2026-05-31{last}"]
    assert texts(page, "#dates tbody tr") == rows


def test_two_flights_of_a_day_lie_side_by_side_on_a_true_time_axis(tab, tmp_path):
    tab.goto(write_trial_page(tmp_path / "a.html", 20, 8, (*DAYS, DAYS[2]), 10).as_uri())
    visit(tab, 6)
    first, second, third = np.diff(np.ravel(numbers(tab, "#curves circle", "cx")))
    assert second / first == pytest.approx(2) and 8 < third < 16


def test_another_flight_on_another_grid_keeps_the_same_ground_in_view(page):
    def ground_in_view(width, start):
        photo, view = box(page, "#map img"), box(page, "#map")
        metres = width / photo["width"]
        corner = [(view[axis] - photo[axis]) * metres + start for axis in "xy"]
        return [*corner, view["width"] * metres]

    visit(page, 150)
    before = ground_in_view(8, 0)
    assert before[2] < 4
    page.select_option(".flight", "2026-05-11")
    assert ground_in_view(9, -1) == pytest.approx(before, abs=0.02)
    assert texts(page, "#chosen") == ["Plot 150 2026-05-11"]


def test_the_keyboard_alone_sorts_and_chooses(page):
    def press_on(selector, key):
        for _ in range(30):
            if page.evaluate(f"document.activeElement.matches('{selector}')"):
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {selector}")

    press_on("#map", "Enter")
    assert texts(page, "#chosen")[0].split()[1] in ("150", "151")
    press_on("#table thead button", "Enter")
    page.keyboard.press("Enter")
    press_on("#table tbody button", "Enter")
    assert texts(page, "#chosen")[0].startswith("Plot 300")
    press_on("#previous", "Enter")
    assert texts(page, "#chosen")[0].startswith("Plot 1 ")


def test_no_button_covers_the_map_and_the_wheel_scrolls_past_it(page):
    view, width = box(page, "#map"), box(page, "#map img")["width"]
    assert box(page, "#map-bar")["top"] >= view["bottom"] and not texts(page, "#map a, #map button")
    page.mouse.move(view["x"] + 100, view["y"] + 100)
    page.mouse.wheel(0, 120)
    page.wait_for_function("() => scrollY > 0")
    assert box(page, "#map img")["width"] == width


@only_in_chromium
def test_one_finger_on_the_map_scrolls_the_page(web_browser, file):
    with closing(web_browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True)) as phone:
        page = phone.new_page()
        page.goto(file.as_uri())
        view, touch = box(page, "#map"), phone.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
            finger = {"x": 180, "y": view["y"] + 200 - 30 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        page.wait_for_function("() => scrollY > 50")


def test_without_its_script_the_page_has_a_picture_and_the_same_table(page, file, tmp_path):
    live = texts(page, "#table tr")
    stripped = tmp_path / "mail.html"
    stripped.write_text(re.sub(r"(?s)<script.*?</script>", "", file.read_text("utf-8")), "utf-8")
    page.goto(stripped.as_uri())
    still = texts(page, "#still-table tr")
    assert len(still) == 301 and still[:101] == live
    assert box(page, "#photo")["width"] > 300 and box(page, "#still-table")["height"] > 3000
    assert len(texts(page, ".still path")) == 300 and len(texts(page, ".still path.flagged")) == 4
    assert not box(page, "#map")["height"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@only_in_chromium
def test_on_paper_every_row_and_column_fits(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    try:
        photo, view = box(page, "#map img"), box(page, "#map")
        assert view["left"] <= photo["left"] < photo["right"] <= view["right"] <= 688
        assert ids(page) == list(range(1, 301)) and box(page, ".rows")["height"] > 3000
        page.evaluate("document.body.style.width = '688px'")  # A4 inside its margins.
        assert box(page, "#table")["width"] <= 688
    finally:
        page.emulate_media(media="screen")


def test_a_short_table_shows_whole_and_a_long_one_says_that_it_scrolls(page):
    is_cut = "box => box.scrollHeight > box.clientHeight"
    rows, hint = page.locator(".live .rows"), page.locator(".live .scrolls")
    assert rows.evaluate(is_cut) and hint.is_visible()
    page.locator("#table tbody tr").evaluate_all("rows => rows.slice(40).forEach(r => r.remove())")
    assert not rows.evaluate(is_cut) and not hint.is_visible()
