import shutil

import numpy as np
import pyogrio.raw
import pytest
import rasterio

from agriuq.demo.field import draw_field
from agriuq.field.plots.dates import date_in_name
from tests import tiny
from tests.field.test_plots import PLAIN, RING, table, write_plots


@pytest.mark.parametrize(
    "name",
    [
        "2026-05-25",
        "trial_7_20260525_v2",
        "DJI_20260525103000",
        "2026_5_25T1030",
        "25.05.2026",
        "05-25-2026 rgb",
        "25052026",
        "f3_25May2026",
        "May 25th, 2026",
        "2026-MAY-25_redone_2026-06-01",
        "25-05-2026_10-30",
    ],
)
def test_a_date_is_found_in_any_usual_order(name):
    assert str(date_in_name(name)) == "2026-05-25"


@pytest.mark.parametrize(
    "name", ["03-05-2026", "03052026", "03.05.2026_2026-06-01", "260525", "2026-02-30", "flight 12"]
)
def test_an_ambiguous_date_is_none(name):
    assert date_in_name(name) is None


def test_a_folder_gives_each_flights_table_in_order_of_date(assured, mosaic, out, tmp_path):
    flights, heights = tmp_path / "season", tmp_path / "season/heights"
    shifted = tiny.PLACE["transform"] @ rasterio.Affine.translation(30, 10)
    early = tiny.write_raster(
        flights / "z 25.05.2026.tif", draw_field(150, 260, 1)[0], transform=shifted
    )
    shutil.copy(mosaic, flights / "a_20260610.tif")
    shutil.copy(early, flights / "03-07-2026.tif")
    tiny.save(flights / "sketch.png", draw_field(20, 20, 1)[0])
    tiny.write_raster(heights / "chm_2026-06-10.tif", np.full((240, 300, 1), 0.25, np.float32))
    file = write_plots(tmp_path / "a.gpkg", [PLAIN, RING])
    options = "--count", "crop", "--mean", heights, "--out", flights / "maps"
    said = tiny.cli("plots", assured, flights, file, *options)
    rows = tiny.read_csv(flights / "maps/season_plots.csv")
    dates = ["2026-05-25", "2026-06-10", "03-07-2026"]
    assert [(row["date"], row["plot"]) for row in rows] == [
        (d, p) for d in dates for p in ("000", "001")
    ]
    assert "ambiguous one, is in the name of 03-07-2026.tif" in said.err
    assert [row["crop_heights_mean"] for row in rows[::2]] == ["", "0.25", ""]
    for alone, row in zip(
        table(assured, mosaic, out, file, "--count", "crop"), rows[2:], strict=False
    ):
        assert float(alone.pop("crop_per_m2")) == pytest.approx(float(row["crop_per_m2"]))
        for key in (key for key in alone if alone[key] != row[key]):  # by the last digit at most
            assert float(alone[key]) == pytest.approx(float(row[key]), abs=2e-8), key
    meta, _, _, values = pyogrio.raw.read(flights / "maps/season_plants.gpkg")
    by_date = values[list(meta["fields"]).index("date")].tolist()
    assert by_date.count("2026-06-10") == sum(int(row["crop_count"]) for row in rows[2:4]) > 0
    assert "Reusing" in tiny.cli("plots", assured, flights, file, *options).err
    assert tiny.read_csv(flights / "maps/season_plots.csv") == rows
