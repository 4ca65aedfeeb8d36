import shutil
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio

from agriuq.dates import date_in_name, date_of
from agriuq.demo.field import draw_field
from agriuq.mapping.inputs import find_inputs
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


@pytest.mark.parametrize(
    ("path", "day"),
    [
        ("2026-06-01/odm/ortho.tif", "2026-06-01"),
        ("sown 2026-04-01/2026-06-01/ortho.tif", "2026-06-01"),
        ("2026-06-01/2026-06-02.tif", "2026-06-02"),
        ("june/ortho.tif", "None"),
    ],
)
def test_the_nearest_date_below_the_root_counts(path, day):
    root = Path("2025-01-01/2025-02-02")
    assert str(date_of(root / path, root)) == day


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{}.tif", ["DAS7", "DAS14", "DAS21"]),
        ("{}/odm/odm.tif", ["DAS7", "DAS14"]),
        ("{}/odm/odm.tif", ["2026-06-01", "2026-06-15"]),
    ],
)
def test_flights_are_known_by_their_folders_and_ordered_by_their_numbers(
    assured, tmp_path, pattern, names
):
    for name in names:
        tiny.write_raster(tmp_path / "season" / pattern.format(name), draw_field(40, 40, 1)[0])
    rows = table(assured, tmp_path / "season", tmp_path, "--grid", 0.4)
    assert [row["date"].removesuffix("_odm") for row in rows] == names


def write_tiles(folder, name, overlap):
    """Cut a picture of 200 pixels' width in two, and return the whole."""
    image = draw_field(150, 200, 1)[0]
    for number, (left, right) in enumerate([(0, 130 + overlap), (130, 200)]):
        place = tiny.PLACE["transform"] @ rasterio.Affine.translation(left, 0)
        tiny.write_raster(folder / name.format(number), image[:, left:right], transform=place)
    return image


@pytest.mark.parametrize(
    ("name", "overlap"),
    [("2026-06-01_{}.tif", 0), ("2026-06-01/tiles/{}.tif", 20), ("mosaic_{}.tif", 2)],
)
def test_tiles_are_not_taken_for_flights(assured, tmp_path, name, overlap):
    write_tiles(tmp_path / "tiles", name, overlap)
    said = tiny.cli("plots", assured, tmp_path / "tiles", "--grid", 1, "--out", tmp_path, expect=2)
    assert "tiles of one flight" in said.err and "Build Virtual Raster" in said.err


def test_parts_of_a_field_on_two_dates_are_two_flights(assured, tmp_path):
    write_tiles(tmp_path / "season", "2026-06-1{}.tif", 0)
    rows = table(assured, tmp_path / "season", tmp_path, write_plots(tmp_path / "a.gpkg", [PLAIN]))
    assert [row["date"] for row in rows] == ["2026-06-10", "2026-06-11"]


def test_a_grid_over_a_partial_first_flight_says_so_and_crops_are_no_inputs(assured, tmp_path):
    image, folder = draw_field(100, 200, 1)[0], tmp_path / "season"
    part = tiny.write_raster(folder / "2026-06-01.tif", image[:, :100])
    whole = tiny.write_raster(folder / "2026-06-08.tif", image)
    options = "--grid", 1, "--crops", "--out", folder / "maps"
    assert f"{whole} shows much more" in tiny.cli("plots", assured, folder, *options).err
    assert (
        "shows much" not in tiny.cli("plots", assured, folder, *options, "--reference", whole).err
    )
    assert len(list(folder.glob("maps/season_crops/*.jpg"))) == 3
    assert find_inputs([folder]) == [part, whole]


def test_surface_models_beside_the_orthomosaics_are_no_flights(run, tmp_path):
    image, folder, days = draw_field(40, 40, 1)[0], tmp_path / "odm", ["2026-06-01", "2026-06-15"]
    for day in days:
        tiny.write_raster(folder / day / "odm_orthophoto/odm_orthophoto.tif", image)
        tiny.write_raster(folder / day / "odm_dem/dsm.tif", np.float32(image[..., :1] / 99))
    command = "plots", run, folder, "--grid", 0.4, "--out", tmp_path / "out"
    assert f"no flights: {Path(days[0], 'odm_dem/dsm.tif')}" in tiny.cli(*command).err
    assert [row["date"] for row in tiny.read_csv(tmp_path / "out/odm_plots.csv")] == days
    assert "holds the flights too" in tiny.cli(*command, "--height", folder, expect=2).err


def test_one_raster_for_two_flights_of_a_day_and_their_shift_are_told(run, tmp_path):
    image, folder = draw_field(160, 200, 500)[0], tmp_path / "season"
    moved = tiny.PLACE["transform"] @ rasterio.Affine.translation(12, -16)
    tiny.write_raster(folder / "2026-06-01_am.tif", image)
    tiny.write_raster(folder / "2026-06-01_pm.tif", image, transform=moved)
    ndvi = tiny.write_raster(tmp_path / "ndvi/2026-06-01.tif", np.float32(image[..., :1] / 255))
    said = tiny.cli("plots", run, folder, "--grid", 1, "--mean", ndvi.parent, "--out", tmp_path)
    assert f"{ndvi} serves all flights of 2026-06-01" in said.err
    assert "by up to 20 cm, in the flight 2026-06-01 (2026-06-01_pm)" in said.out + said.err


def test_a_vrt_stands_for_its_tiles(assured, tmp_path):
    whole = tiny.write_raster(tmp_path / "f.tif", write_tiles(tmp_path / "season", "{}.tif", 0))
    source = (
        '<SimpleSource><SourceFilename relativeToVRT="1">{0}.tif</SourceFilename>'
        '<SourceBand>{1}</SourceBand><SrcRect xOff="0" yOff="0" xSize="{3}" ySize="150"/>'
        '<DstRect xOff="{2}" yOff="0" xSize="{3}" ySize="150"/></SimpleSource>'
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">{source.format(0, band, 0, 130)}'
        f"{source.format(1, band, 130, 70)}</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    place = ",".join(map(str, tiny.PLACE["transform"].to_gdal()))
    (tmp_path / "season/2026-06-01.vrt").write_text(
        '<VRTDataset rasterXSize="200" rasterYSize="150"><SRS>EPSG:32632</SRS>'
        f"<GeoTransform>{place}</GeoTransform>{bands}</VRTDataset>"
    )
    options = write_plots(tmp_path / "a.gpkg", [PLAIN]), "--count", "crop"
    (joined,) = table(assured, tmp_path / "season", tmp_path, *options)
    (alone,) = table(assured, whole, tmp_path, *options)
    dated = {"date": "2026-06-01", "flight": "2026-06-01", "flight_day": "152"}
    assert joined == alone | dated | {"shift_x_m": "0", "shift_y_m": "0"}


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
    options = "--count", "crop", "--mean", heights, "--no-align", "--out", flights / "maps"
    said = tiny.cli("plots", assured, flights, file, *options)
    rows = tiny.read_csv(flights / "maps/season_plots.csv")
    dates = ["2026-05-25", "2026-06-10", "03-07-2026"]
    assert [(row["date"], row["plot"]) for row in rows] == [
        (d, p) for d in dates for p in ("000", "001")
    ]
    assert "ambiguous one, is in the name of 03-07-2026.tif" in said.err
    assert "03-07-2026.tif shows the same pixels as" in said.err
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
