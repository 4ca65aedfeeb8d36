"""A season's traits, positions and pictures, as `plots` writes them."""

import shutil
from datetime import date, timedelta

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from scipy.interpolate import PchipInterpolator
from shapely import affinity

import agriuq
from agriuq.demo.field import draw_field
from agriuq.field.alignment.season import Alignment
from agriuq.field.plots import flights, pictures
from agriuq.field.plots.rows_and_ranges import find_grid
from agriuq.geo.grid import GeoGrid
from tests import tiny
from tests.field.test_plots import write_geojson

SOWN, DAYS, RADII = date(2026, 4, 20), [10, 20, 30, 40, 50, 60], [2, 5, 9, 12, 12, 6]
SQUARES = [shapely.box(x, y, x + 48, y + 48) for y in (0, 48) for x in (0, 48)]
IDS = ["../a", "A/1", "a:1", "=é" * 200]


def write_season(root):
    """Discs that grow and shrink. The names sort backwards, and the last flight is of the top."""
    y, x = np.indices((96, 96)) % 24 - 11.5
    noise = np.random.default_rng(0).normal(1, 0.07, (96, 96, 1))
    for day, radius in zip(DAYS, RADII, strict=True):
        image = np.where((np.hypot(x, y) < radius)[..., None], (72, 140, 66), (128, 102, 76))
        image = (image * noise).clip(0, 255).astype(np.uint8)[: 56 if day == 60 else 96]
        tiny.write_raster(root / f"season/{99 - day}_at_{SOWN + timedelta(day)}.tif", image)
    shutil.copy(min((root / "season").iterdir()), root / "season/extra.tif")
    columns = ({"id": name, "entry": f"G{at}"} for at, name in enumerate(IDS))
    write_geojson(root / "plots.geojson", list(zip(SQUARES, columns, strict=True)))


def measure(run, root, *options, **expect):
    inputs = root / "season", root / "plots.geojson", "--no-align", "--out", root / "out"
    return tiny.cli("plots", run, *inputs, *options, **expect)


@pytest.fixture(scope="session")
def measured_season(shared_folders, run):
    def make(root):
        write_season(root)
        said = measure(run, root, "--count", "crop", "--crops", "--sowing-date", "20.04.2026")
        (root / "said.txt").write_text(said.err, "utf-8")

    return shared_folders.make("measured_season", make)


def test_each_plots_traits_follow_from_its_rows(measured_season):
    rows = tiny.read_csv(measured_season / "out/season_plots.csv")
    traits = tiny.read_csv(measured_season / "out/season_traits.csv")
    assert [row["flight_day"] for row in rows[::4]] == [*map(str, DAYS), ""]
    assert "so leave out" in (said := (measured_season / "said.txt").read_text("utf-8"))
    assert "extra.tif" in said.split("so leave out")[1].splitlines()[0]
    places = [("G0", "1", "1"), ("G1", "2", "1"), ("G2", "1", "2"), ("G3", "2", "2")]
    for table in (traits, rows[4:8]):
        assert [(row["entry"], row["row"], row["range"]) for row in table] == places
    for plot, own in enumerate(traits):
        is_whole = plot < 2
        covers = [float(row["crop_cover"]) for row in rows[plot::4][: 5 + is_whole]]
        curve = PchipInterpolator(DAYS[: len(covers)], covers)
        assert own["flights"] == str(len(covers)) and ("partial" in own["flags"]) != is_whole
        assert float(own["crop_cover_max"]) == pytest.approx(max(covers))
        half = curve.solve(0.5, extrapolate=False)[0]
        assert float(own["crop_cover50_day"]) == pytest.approx(half, abs=0.01)
        assert own["crop_cover50_date"] == str(SOWN + timedelta(round(half)))
        assert float(own["crop_cover_auc"]) == pytest.approx(curve.integrate(10, 50))
        assert float(own["crop_growth_rate_max"]) == pytest.approx(np.diff(covers).max() / 10)
        assert bool(own["crop_decline_day"]) == bool(own["crop_cover_max_date"]) == is_whole
        assert own["crop_cover_max_se"] == "" and "no_interval" in own["flags"]
        (counted,) = (row for row in rows[plot::4] if row["date"] == own["crop_stand_date"])
        assert own["crop_stand_count"] == counted["crop_count"] == "4"


@pytest.mark.parametrize(
    ("source", "sown", "message"),
    [
        ("season", "03-04-2026", "could be read as two"),
        ("season", date(2026, 5, 1), "after the flight of .*89_at_2026-04-30.tif. Correct"),
        ("season/extra.tif", "2026-04-20", "no folder of flights"),
    ],
)
def test_a_doubtful_sowing_date_is_refused(run, measured_season, tmp_path, source, sown, message):
    with pytest.raises(agriuq.UserError, match=message):
        agriuq.plots(run, measured_season / source, grid=1, out=tmp_path, sowing_date=sown)


def test_stale_files_go_and_a_users_stay(run, measured_season, tmp_path, monkeypatch):
    root = shutil.copytree(measured_season, tmp_path / "copy")
    for file in sorted((root / "season").iterdir())[1:]:
        file.unlink()
    crops, traits = root / "out/season_crops", root / "out/season_traits.csv"
    files = {row["picture"] for row in tiny.read_csv(root / "out/season_plots.csv")}
    assert {f"season_crops/{file.name}" for file in crops.iterdir()} == files
    assert len({file.casefold() for file in files}) == 28
    traits.write_text("mine")
    assert "season_traits.csv has been changed" in measure(run, root, expect=2).err
    traits.unlink()
    (crops / "notes.txt").write_text("mine")
    (drawn_on := crops / "plot_A-1_2026-06-19.jpg").write_text("mine")
    assert f"{drawn_on} has been changed" in measure(run, root, "--crops", expect=2).err
    drawn_on.rename(crops / "mine.jpg")
    measure(run, root, "--crops")
    assert len(list(crops.iterdir())) == 4 + 2
    assert tiny.read_csv(root / "out/season_plots.csv")[0]["flight_day"] == "170"
    inputs = root / "season", "--grid", 0.48, "--no-align", "--out", root / "out"
    tiny.cli("plots", run, *inputs)
    assert {file.name for file in crops.iterdir()} == {"notes.txt", "mine.jpg"}
    assert len(list((root / "out/earlier_1/season_crops").iterdir())) == 4
    assert [row["range"] for row in tiny.read_csv(traits)] == list("1212")
    monkeypatch.setattr(pictures, "MAX_PICTURES", 3)
    assert "the limit is 3" in tiny.cli("plots", run, *inputs, "--crops", expect=2).err


def test_a_picture_is_upright_and_the_same_in_a_shifted_coarser_flight(
    run, tmp_path, monkeypatch, caplog
):
    def turned(shape):
        return affinity.rotate(shape, 30, (50, 50))

    y, x = np.indices((100, 100)) + 0.5
    plot = turned(shapely.box(40, 20, 60, 80))
    image = np.random.default_rng(0).integers(20, 30, (100, 100, 3), np.uint8)
    image[shapely.contains_xy(plot, x, y), 1] = 200
    image[shapely.contains_xy(turned(shapely.box(40, 20, 50, 40)), x, y), 0] = 200
    true = tiny.PLACE["transform"], tiny.PLACE["transform"] @ rasterio.Affine.scale(2)
    coarse = np.asarray(Image.fromarray(image).reduce(2))
    wrong = true[1] @ rasterio.Affine.translation(7, -4)
    tiny.write_raster(tmp_path / "season/2026-05-01.tif", image)
    tiny.write_raster(tmp_path / "season/2026-05-08.tif", coarse, transform=wrong)
    crs = rasterio.CRS.from_epsg(32632)
    known = [
        Alignment(GeoGrid(crs, own, n, n), (0, 0)) for own, n in zip(true, (100, 50), strict=True)
    ]
    monkeypatch.setattr(flights, "align_flights", lambda *_: known)
    file = write_geojson(tmp_path / "a.geojson", [(plot, {"id": 1}), (None, {"id": 2})])
    rows = agriuq.plots(run, tmp_path / "season", file, out=tmp_path / "out", crops=True)
    assert rows[1]["picture"] is None and "row" not in rows[0]
    assert caplog.text.count("form no clear grid") == 1
    for row in rows[::2]:
        is_bright = np.asarray(Image.open(tmp_path / "out" / row["picture"])) > 110
        assert is_bright.shape == (60, 20, 3) and is_bright[1:-1, 1:-1, 1].all()
        assert np.argwhere(is_bright[..., 0]).mean(0) == pytest.approx([9.5, 4.5], abs=0.6)


@pytest.mark.parametrize(("angle", "skew"), [(0, 0), (45, 0), (100, 0), (-152, 3)])
def test_rows_and_ranges_are_found_in_a_turned_trial_with_gaps(angle, skew):
    random = np.random.default_rng(0)
    places = [(row if far % 2 else 21 - row, far) for far in range(1, 7) for row in range(1, 21)]
    del places[30:33]
    shapes = []
    for row, far in places:
        x, y = 1.8 * row + 3 * (row > 10) + random.normal(0, 0.05), 6 * far + random.normal(0, 0.1)
        drawn = affinity.rotate(shapely.box(x, y, x + 1.5, y + 5), random.normal(0, 1))
        shapes.append(affinity.rotate(affinity.skew(drawn, 0, skew, (0, 0)), angle, (0, 0)))
    assert find_grid(np.array(shapes)).T.tolist() == [list(place) for place in places]


@pytest.mark.parametrize(
    "corners",
    [
        np.random.default_rng(0).uniform(0, 20, (30, 2)),
        [(x + y % 2 / 2, y) for x in range(5) for y in range(4)],
        [(x, x) for x in range(5)],
        [(0, 0), (0, 0), (0, 1), (1, 0), (1, 1)],
    ],
)
def test_scattered_staggered_or_doubled_plots_form_no_grid(corners):
    assert find_grid(np.array([shapely.box(x, y, x + 1, y + 1) for x, y in corners])) is None


def test_intervals_follow_the_flights_but_not_from_an_unaligned_one(assured, tmp_path, monkeypatch):
    for day in ("01", "08", "15"):
        tiny.write_raster(tmp_path / f"season/2026-05-{day}.tif", draw_field(96, 96, 3)[0])
    grid = GeoGrid(rasterio.CRS.from_epsg(32632), tiny.PLACE["transform"], 96, 96)
    known = [Alignment(grid, (0, 0))] * 3
    monkeypatch.setattr(flights, "align_flights", lambda *_: known)

    def tables():
        rows = agriuq.plots(assured, tmp_path / "season", grid=0.96, out=tmp_path / "out")
        return rows[0], tiny.read_csv(tmp_path / "out/season_traits.csv")[0]

    row, traits = tables()
    value, low, high, error = (
        float(traits[f"crop_cover_auc{end}"]) for end in ("", "_low", "_high", "_se")
    )
    covers = [row[f"crop_cover{end}"] for end in ("", "_low", "_high")]
    assert [value, low, high] == pytest.approx(14 * np.array(covers))
    assert (
        error == pytest.approx((high - low) / 3.29, rel=1e-3)
        and "no_interval" not in traits["flags"]
    )
    known[2] = Alignment(grid, None, "No match.")
    _, traits = tables()
    assert float(traits["crop_cover_auc"]) == value and traits["crop_cover_auc_se"] == ""
    assert {"unaligned", "no_interval"} <= set(traits["flags"].split())
