"""The pages of `plots`, `spray` and `scout` as a reader uses them, offline and on a phone."""

import base64
import io
import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from agriuq.demo.field import draw_field
from agriuq.field.viewer import contents, scene
from agriuq.field.viewer.scene import BaseMap, MapOverlay
from agriuq.geo.vector_writing import as_column
from agriuq.reporting.html import embed_within
from tests import tiny
from tests.browsers import PHONE
from tests.field.test_plots import PLAIN, table, write_geojson
from tests.field.test_spacing import write_trial

MARKUP = "</script><b>1</b><img src=x onerror=alert(1)>"
OWN = "file:", "data:", "about:"
SCALE = ".leaflet-control-scale-line"


@pytest.fixture(scope="module")
def phone(web_browser):
    """A function that opens a file. It may log nothing, ask for nothing, and must fit the width."""
    faults = []
    with closing(web_browser.new_context(viewport=PHONE)) as context:
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("console", lambda message: faults.append(message.text))
        context.on("request", lambda r: r.url.startswith(OWN) or faults.append(r.url))

        def open_file(path):
            page = context.new_page()
            page.goto(path.as_uri())
            expect(page.locator(SCALE)).to_have_text(re.compile(r"\d+ c?m$"))
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            return page

        yield open_file
    assert not faults


def column(page, place):
    return [
        text.split("\n")[0]
        for text in page.locator(f"#table tbody tr > :nth-child({place})").all_inner_texts()
    ]


def test_a_plot_is_clicked_sorted_and_zoomed_and_its_id_stays_text(
    assured, mosaic, out, tmp_path, phone
):
    plots = [
        (shapely.box(60, 150, 156, 230), {"id": "b"}),
        (PLAIN, {"id": MARKUP}),
        (None, {"id": "a"}),
    ]
    rows = table(assured, mosaic, out, write_geojson(tmp_path / "a.geojson", plots))
    page = phone(out / "f_plots.html")
    assert column(page, 1) == ["b", MARKUP, "a"] and not page.locator("b, .alert").count()
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map").bounding_box()
    zoom = box["width"] / 300 / 1.03
    page.click(
        "#map", position={"x": box["width"] / 2 + 30 * zoom, "y": box["height"] / 2 - 50 * zoom}
    )
    expect(page.locator("#details")).to_contain_text(MARKUP)
    expect(page.locator("#details")).to_contain_text(f"{float(rows[1]['crop_cover_high']):.1%}")
    covers = sorted(float(row["crop_cover"]) for row in rows[:2])
    texts = [f"{cover:.1%}" for cover in covers]
    assert [page.inner_text("#least"), page.inner_text("#most")] == texts
    for order in (texts, texts[::-1]):
        page.click("#table thead th:nth-child(2)")
        assert column(page, 2) == [*order, "–"]

    def bar_in_pixels_a_metre():
        length, unit = page.inner_text(SCALE).split()
        metres = float(length) * {"m": 1, "cm": 0.01}[unit]
        return page.locator(SCALE).bounding_box()["width"] / metres

    assert bar_in_pixels_a_metre() == pytest.approx(100 * zoom, rel=0.01)
    page.get_by_label("Zoom in").click()
    expect(page.locator(SCALE)).to_have_text("50 cm")
    assert bar_in_pixels_a_metre() == pytest.approx(200 * zoom, rel=0.01)
    page.select_option("#colour", "")
    shown = np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())))
    rows, columns = np.ogrid[160:170, 160:200]  # Beside the plots.
    top, left = (2 * zoom * (at + 0.5 - middle) for at, middle in ((rows, 120), (columns, 150)))
    drawn = shown[(top + box["height"] / 2).astype(int), (left + box["width"] / 2).astype(int)]
    photo = np.moveaxis(tiny.read_raster(mosaic)[:3], 0, 2)[rows, columns]
    assert np.abs(drawn[..., :3].astype(int) - photo).mean() < 8
    assert "Vladimir Agafonkin" in (out / "f_plots.html").read_text("utf-8")


def test_a_season_has_curves_and_leads_with_its_flags(assured, mosaic, tmp_path, phone):
    (tmp_path / "season").mkdir()
    for day in ("2026-05-01", "2026-05-11", "2026-05-31"):
        shutil.copy(mosaic, tmp_path / f"season/{day}.tif")
    said = tiny.cli(
        "plots", assured, tmp_path / "season", "--grid", 0.4, "--crops", "--out", tmp_path
    )
    page = phone(tmp_path / "season_plots.html")
    assert said.out.startswith("Most plots are flagged in the flights 2026-05-01 (48 of 48), ")
    assert re.search(r"\(size\): (\d+) of 48 plots in the flights 2026-05-01 \(\1\), ", said.out)
    assert "144" not in said.out
    text = page.inner_text("body")
    assert text.index("Most plots are flagged") < text.index("Give larger plots")
    assert "Plot size not checked (size)" in text and "90% of a" not in text
    page.select_option(".flight", "2026-05-11")
    page.click("#table tbody tr:nth-child(21) th")
    expect(page.locator("#curves")).to_contain_text("Plot 21: crop cover")
    expect(page.locator(".shown").last).to_have_text("48 of 48 plots, 2026-05-11.")
    x = [float(circle.get_attribute("cx")) for circle in page.locator("#curves circle").all()]
    assert (x[2] - x[1]) / (x[1] - x[0]) == pytest.approx(2)
    area = float(tiny.read_csv(tmp_path / "season_traits.csv")[20]["crop_cover_auc"])
    expect(page.locator("#traits")).to_contain_text(f"crop: area under the curve, days{area:.2f}")
    expect(page.locator("#shifts tbody tr").first).to_have_text("2026-05-010.0000.000")
    expect(page.locator("#pictures figcaption")).to_have_count(3)
    uri = page.locator("#pictures img").last.get_attribute("src")
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))), int)
    assert (
        np.abs(shown - np.moveaxis(tiny.read_raster(mosaic)[:3, 80:120, 160:200], 0, 2)).mean() < 8
    )


def test_after_back_the_controls_still_say_what_is_shown(assured, tmp_path, phone):
    for seed, day in enumerate(("2026-05-01", "2026-06-01")):
        tiny.write_raster(tmp_path / f"season/{day}.tif", draw_field(80, 80, seed)[0])
    tiny.cli("plots", assured, tmp_path / "season", "--grid", 0.4, "--out", tmp_path)
    page = phone(tmp_path / "season_plots.html")
    page.select_option(".flight", "2026-05-01")
    page.select_option("#colour", label="weed cover")
    page.fill(".find", "no such plot")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(300)
    rows = 0 if page.input_value(".find") else 4
    expect(page.locator(".shown").last).to_have_text(
        f"{rows} of 4 plots, {page.input_value('.flight')}."
    )
    expect(page.locator("#curves")).to_contain_text(page.inner_text("#colour :checked"))


def test_two_flights_of_one_date_are_told_apart(assured, tmp_path, phone):
    for seed, name in enumerate(("2026-06-01_120m", "2026-06-01_30m")):
        tiny.write_raster(tmp_path / f"season/{name}.tif", draw_field(80, 90 - seed, seed)[0])
    tiny.cli("plots", assured, tmp_path / "season", "--grid", 0.4, "--out", tmp_path)
    page = phone(tmp_path / "season_plots.html")
    titles = ["2026-06-01 (2026-06-01_30m)", "2026-06-01 (2026-06-01_120m)"]
    assert page.locator(".flight").first.locator("option").all_inner_texts() == titles
    page.click("#next")
    assert len({point.get_attribute("cx") for point in page.locator("#curves circle").all()}) == 2


def test_a_run_from_points_colours_by_count_and_draws_its_gaps(counting_run, tmp_path, phone):
    mosaic, plots = write_trial(tmp_path)
    table(counting_run, mosaic, tmp_path, plots, "--spacing")
    page = phone(tmp_path / "f_plots.html")
    assert page.inner_text("#colour :checked") == "plant count"
    assert "cover" not in page.inner_text("body") and column(page, 4) == ["2", "0", "–"]
    shown = np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())))
    pink = (np.abs(shown[..., :3] - np.array([255, 45, 149])).sum(2) < 150).sum()
    # The gaps are 240 of the orthomosaic's 408 pixels long, and their lines 3 wide on screen.
    assert pink == pytest.approx(3 * 240 * shown.shape[1] / 408 / 1.03, rel=0.35)


def test_spray_and_scout_list_their_patches_and_stops(assured, mosaic, out, phone):
    options = "--class", "weed", "--cell", 0.1, "--miss", 0.3, "--rate", 200
    tiny.cli("spray", assured, mosaic, *options, "--out", out)
    figures, page = tiny.read_json(out / "f_spray.json"), phone(out / "f_spray.html")
    sprayed = figures["area_m2"] - figures["saved_m2"]
    assert sum(map(float, column(page, 2))) == pytest.approx(sprayed, rel=0.01)
    area, _, rate, miss = page.locator(".cards strong").all_inner_texts()
    assert float(area.removesuffix(" ha")) == pytest.approx(sprayed / 1e4, rel=0.01)
    assert (rate, miss) == ("200", "30% or less")
    text = page.inner_text("body")
    assert "at least 70% of the weed" in text and "No terminal has been tried" in text
    litres = float(re.search(r"takes (\S+) litres", text)[1])
    assert litres == pytest.approx(sprayed / 50, rel=0.01)
    tiny.cli("scout", assured, mosaic, "--points", 4, "--out", out)
    page = phone(out / "f_scout.html")
    page.click("#table tbody tr:nth-child(3) th")
    assert column(page, 1) == list("1234") and page.inner_text("#chosen").strip() == "Stop 3"
    east, north = tiny.read_json(out / "f_scout.geojson")["features"][2]["geometry"]["coordinates"]
    shown = [float(part) for part in page.inner_text("#details dd").split(",")]
    assert shown == pytest.approx([north, east], abs=2e-7)
    picture = page.get_attribute(".stops figure:nth-child(3) img", "src")
    assert page.get_attribute("#details img", "src") == picture


def test_a_late_id_leads_the_table_and_no_path_is_shown(run, mosaic, tmp_path, phone):
    own = {f"note{number}": 1 for number in range(11)}
    plots = [(PLAIN, {"source": str(tmp_path / "a.shp"), **own, "plot": n}) for n in (12, 7)]
    file = write_geojson(tmp_path / "a.geojson", plots)
    said = tiny.cli("plots", run, mosaic, file, "--out", tmp_path / "out")
    assert f"calibrate {run}" in said.out + said.err
    page = phone(tmp_path / "out/f_plots.html")
    assert column(page, 1) == ["12", "7"] and column(page, 2) == ["a.shp"] * 2
    assert f"calibrate {run.name}" in page.inner_text("body")
    written = (tmp_path / "out/f_plots.html").read_text("utf-8")
    assert str(run.parent) not in written and str(tmp_path) not in written


def test_pictures_and_rows_keep_to_their_budgets(monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(600, 600, 3), dtype=np.uint8)
    assert 10_000 < len(embed_within(Image.fromarray(noise), 40_000)) <= 40_000
    monkeypatch.setattr(contents, "_FEATURE_BYTES", 5000)
    base_map = BaseMap("", MapOverlay("", "", (9, 9), []), (9, 9), None)
    names = as_column(["<" * 5000] * 100, object)
    crowded = scene.Scene(base_map, np.array([PLAIN] * 100), [scene.Quantity("a", names)])
    text = contents.ViewerContents([crowded], []).as_json()
    (described,) = json.loads(text)["scenes"]
    assert len(text) < 5500 and described["features"] and described["total"] == 100
