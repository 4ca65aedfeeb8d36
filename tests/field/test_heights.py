"""`plots --height`: on synthetic maps against known heights, and from the files to the table."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
from benchmarks.heights import SyntheticTrial

import agriuq
from agriuq.errors import UserError
from agriuq.field import map_reader
from agriuq.field.alignment.season import Alignment
from agriuq.field.plots import flights
from agriuq.field.plots.height import canopy, ground
from agriuq.geo.grid import GeoGrid
from agriuq.geo.windows import Window
from tests import tiny
from tests.field.test_plots import PLAIN, write_plots

GRID = tiny.PLACE["transform"]
KEYS = "crop_height_p50", "crop_height_p95", "crop_volume_m3"
SMALL = SyntheticTrial(plots=(2, 3))
DOWN, ACROSS = (np.indices((240, 300)) + 0.5) / 100
SLOPE = 312 + 0.08 * ACROSS - 0.05 * DOWN


@pytest.fixture
def large_blocks(monkeypatch):
    monkeypatch.setattr(map_reader, "SIDE", 1024)


@pytest.mark.usefixtures("large_blocks")
@pytest.mark.parametrize("has_dtm", [False, True])
@pytest.mark.parametrize(
    "flaws",
    [
        {"stand": "plants", "waves": 0.1, "coarser": 3},
        {"stand": "rows", "noise": 0.01, "blur": 0.04},
        {"stand": "closed", "blur": 0.06, "missed": 0.1, "pits": 0.05},
    ],
)
def test_heights_on_sloping_ground_are_right_to_2_cm(flaws, has_dtm, tmp_path):
    trial = replace(SMALL, has_dtm=has_dtm, **flaws)
    found = trial.measure(tmp_path)
    assert np.abs(found.figures[:, 1, :2] - trial.heights[:, None]).max() < 0.02
    assert not found.notes and not any(map(found.flags, range(6)))


def test_the_volume_is_that_of_the_cylinders_however_blocks_and_tiles_fall(tmp_path, monkeypatch):
    trial = replace(SMALL, waves=0.1)
    monkeypatch.setattr(ground, "_TILE", 16)
    in_parts = trial.measure(tmp_path).figures[:, 1]
    monkeypatch.undo()
    assert in_parts == pytest.approx(trial.measure(tmp_path).figures[:, 1], abs=1.1e-3)
    assert in_parts[:, 2] == pytest.approx(16 * np.pi * 0.2**2 * trial.heights, rel=0.02)


def test_plots_that_meet_in_a_pixel_or_where_blocks_do_share_the_volume(tmp_path):
    cuts = (0, 0, 150, 150), (0, 0, 30.3, 112), (30.3, 0, 150, 112), (0, 112, 150, 150)
    whole, *parts = SMALL.measure(tmp_path, shapely.box(*np.transpose(cuts))).figures[:, 1, 2]
    assert min(parts) > 0 and sum(parts) == pytest.approx(whole, rel=1e-3)


@pytest.mark.usefixtures("large_blocks")
@pytest.mark.parametrize("has_dtm", [False, True])
def test_leaves_that_were_taken_for_soil_give_a_closed_canopy_no_ground(has_dtm, tmp_path):
    trial = replace(SMALL, stand="canopy", missed=0.2, has_dtm=has_dtm)
    found = trial.measure(tmp_path)
    assert np.isnan(found.figures).all() and all(found.flags(p) == ["no_ground"] for p in range(6))


@pytest.mark.usefixtures("large_blocks")
def test_plants_that_are_smeared_across_the_widest_gaps_are_noted(tmp_path):
    (note,) = replace(SMALL, stand="closed", blur=0.16).measure(tmp_path).notes
    assert "dsm.tif rises by" in note


def test_the_ground_is_interpolated_across_narrow_gaps_and_not_extrapolated():
    weights = np.zeros((40, 100), np.float32)
    weights[:, [10, 11, 27, 28, 60, 61]] = 1
    places = np.indices(weights.shape) + np.float32(0.5)
    found = ground.GroundLevel.interpolated(
        ground.SoilSamples(1, 0.02 * places[1], places, weights)
    )
    level = found.read(Window(20, 0, 21, 100))[0]
    assert np.flatnonzero(np.isfinite(level)).tolist() == [*range(8, 31), *range(58, 64)]
    assert np.nanmax(abs(level - 0.02 * places[1, 0])) < 0.005


def test_soil_along_one_margin_gives_the_offset_and_no_tilt_across_it():
    weights = np.zeros((200, 200), np.float32)
    weights[:, :2] = 1
    places = np.indices(weights.shape) + np.float32(0.5)
    rut = 0.01 * (places[1] < 1)
    soil = ground.SoilSamples(1, 47 + 0.002 * places[0] + rut, places, weights)
    found = ground.GroundLevel.planar(soil, np.array([0, 0, 200, 200]))
    level = found.read(Window(0, 0, 200, 200))
    assert abs(level - 47 - 0.002 * places[0]).max() < 0.01


def test_a_plot_s_tally_does_not_grow_with_its_pixels():
    tally, values = canopy._HeightTally(), np.random.default_rng(0).random((20, 10_000))
    for block in values:
        tally.add(1, block, np.ones(10_000))
    assert len(tally.histograms[1][0]) == 1001 and tally.histograms[1][1].sum() == values.size


@pytest.fixture
def plants(out):
    """Where the map shows plants, and where it shows the crop in the plot."""
    (classes,) = tiny.read_raster(out / "f_classes.tif")
    crop = np.zeros(classes.shape, bool)
    crop[60:140, 100:196] = classes[60:140, 100:196] == 1
    return np.isin(classes, (1, 2)), crop


@pytest.fixture
def measure(assured, mosaic, out, tmp_path):
    file = write_plots(tmp_path / "a.gpkg", [PLAIN, shapely.box(400, 0, 500, 80)])

    def measure(source=mosaic, **options):
        return agriuq.plots(assured, source, file, out=out, **options)

    return measure


def write_model(path, values, unit=None, dtype="float32", **profile):
    tiny.write_raster(path, values[..., None].astype(dtype), **profile)
    with rasterio.open(path, "r+") as raster:
        raster.units = [unit or ""]
    return path


def figures(row):
    return [row[key] for key in KEYS]


@pytest.mark.parametrize(
    "kind", ["metres", "feet", "whole cm", "fill", "canopy height model", "DTM in degrees"]
)
def test_the_table_agrees_with_numpy(kind, measure, plants, tmp_path):
    tall = plants[0] * (0.3 + 0.2 * ACROSS)
    surface, path, options = SLOPE + tall, tmp_path / "dsm.tif", {}
    stored = {
        "feet": (surface / 0.3048, "ft"),
        "whole cm": ((100 * surface).round(), "cm", "int32"),
        "fill": (np.where(ACROSS < 0.7, -10000, surface),),
        "canopy height model": (tall,),
    }
    if kind == "DTM in degrees":
        box = rasterio.warp.transform_bounds(32632, 4326, 499_998, 5_599_995, 500_005, 5_600_002)
        place = rasterio.transform.from_bounds(*box, 7, 7)
        lonlat = place @ (np.indices((7, 7))[::-1].reshape(2, -1) + 0.5)
        east, north = np.reshape(rasterio.warp.transform(4326, 32632, *lonlat), (2, 7, 7))
        terrain = 0.085 * (east - 500_000) + 0.05 * (north - 5_600_000) - 20
        options["ground"] = write_model(tmp_path / "t.tif", terrain, crs=4326, transform=place)
    row, outside = measure(height=write_model(path, *stored.get(kind, [surface])), **options)
    expected = tall[plants[1]]
    assert figures(row)[:2] == pytest.approx(np.percentile(expected, [50, 95]), abs=0.005)
    assert row["crop_volume_m3"] == pytest.approx(expected.sum() / 1e4, rel=0.01)
    assert row["flags"] is None and "soil_height_p50" not in row
    assert figures(outside) == [None] * 3 and outside["flags"] == "outside"


def test_a_hole_in_the_dsm_leaves_the_volume_empty(measure, plants, tmp_path):
    surface = np.where(ACROSS < 1.5, np.nan, SLOPE + 0.4 * plants[0])
    row, _ = measure(height=write_model(tmp_path / "dsm.tif", surface))
    assert figures(row) == [0.4, 0.4, None] and "no_surface" in row["flags"]


def test_what_is_no_dsm_in_a_known_unit_is_refused_by_name(measure, mosaic, plants, tmp_path):
    surface = SLOPE + 0.4 * plants[0]
    low = np.where((abs(ACROSS - 1.5) < 0.1) & (abs(DOWN - 1) < 0.1), 0, surface - 300)
    feet = rasterio.warp.calculate_default_transform(
        32632, "+proj=utm +zone=32 +datum=WGS84 +units=ft", 300, 240, 5e5, 5599997.6, 500003, 56e5
    )
    in_feet = {"crs": "+proj=utm +zone=32 +datum=WGS84 +units=ft", "transform": feet[0]}
    coarse = GRID @ rasterio.Affine.scale(3000)
    cases = {
        "3 bands, as a picture": mosaic,
        "whole numbers": write_model(tmp_path / "grey.tif", 200 * plants[0], dtype="uint8"),
        "plants 40 m tall": write_model(tmp_path / "cm.tif", 100 * surface),
        "no known unit": write_model(tmp_path / "kelvin.tif", surface, "K"),
        "unit is the foot": write_model(tmp_path / "feet.tif", surface, **in_feet),
        "filled with 0": write_model(tmp_path / "zeros.tif", low),
        "too coarse to show": write_model(tmp_path / "srtm.tif", surface[:3, :3], transform=coarse),
        "is missing": tmp_path / "none.tif",
    }
    for cause, path in cases.items():
        with pytest.raises(UserError, match=f"{path.name}.*{cause}"):
            measure(height=path)
    with pytest.raises(UserError, match=r"cm\.tif needs a surface model"):
        measure(ground=tmp_path / "cm.tif")


def test_models_that_do_not_belong_together_are_named(measure, plants, tmp_path, caplog):
    rolling = write_model(tmp_path / "dtm.tif", SLOPE + 0.3 * np.sin(5 * ACROSS))
    row, _ = measure(height=write_model(tmp_path / "chm.tif", 0.4 * plants[0]), ground=rolling)
    assert figures(row) == [None] * 3 and "no_ground" in row["flags"]
    assert f"chm.tif departs from --ground {rolling}" in caplog.text
    assert "chm.tif names no unit" in caplog.text
    coarse = SLOPE[10::20, 10::20], None, "float32"
    path = write_model(tmp_path / "c.tif", *coarse, transform=GRID @ rasterio.Affine.scale(20))
    measure(height=path)
    assert "c.tif has pixels of 20 cm" in caplog.text
    measure(height=rolling, ground=rolling)
    assert f"do not stand above the soil in --height {rolling}" in caplog.text


def test_a_run_from_points_alone_is_refused(counting_run, mosaic, tmp_path):
    dsm = write_model(tmp_path / "dsm.tif", SLOPE)
    with pytest.raises(UserError, match=r"--height needs the plants' outlines.*from points alone"):
        agriuq.plots(counting_run, mosaic, grid=1, height=dsm, out=tmp_path)


DAYS = "2026-06-01", "2026-06-15"
MOVED = GRID @ rasterio.Affine.translation(40, -25)


@pytest.fixture
def season(mosaic, tmp_path, monkeypatch):
    """Two flights of one picture. The second's georeference is off, which its alignment knows."""
    picture = np.moveaxis(tiny.read_raster(mosaic), 0, -1)
    for day, place in zip(DAYS, (GRID, MOVED), strict=True):
        tiny.write_raster(tmp_path / "flights" / f"{day}.tif", picture, transform=place)
    alignment = Alignment(GeoGrid(rasterio.CRS.from_epsg(32632), GRID, 240, 300), (0, 0))
    monkeypatch.setattr(flights, "align_flights", lambda own, *_, **__: [alignment] * len(own))
    return tmp_path / "flights"


@pytest.mark.parametrize(("name", "place"), [("dtm", GRID), (f"dtm_{DAYS[1]}", MOVED)])
def test_rasters_move_with_their_flight(name, place, measure, season, plants, tmp_path):
    rolling = SLOPE + 0.1 * np.sin(5 * ACROSS)
    for day, own, tall, offset in zip(DAYS, (GRID, MOVED), (0.2, 0.5), (3, -8), strict=True):
        surface = rolling + offset + tall * plants[0]
        write_model(tmp_path / "dsm" / f"{day}.tif", surface, transform=own)
        write_model(tmp_path / "own" / f"{day}.tif", ACROSS, transform=own)
    means = tmp_path / "own", write_model(tmp_path / "shared.tif", ACROSS)
    terrain = write_model(tmp_path / f"{name}.tif", rolling, transform=place)
    rows = measure(season, height=tmp_path / "dsm", ground=terrain, mean=means)[::2]
    for row, tall in zip(rows, (0.2, 0.5), strict=True):
        assert figures(row)[:2] == pytest.approx([tall, tall], abs=2e-3)
        for key in ("crop_own_mean", "crop_shared_mean"):
            assert row[key] == pytest.approx(ACROSS[plants[1]].mean(), abs=1e-4)


def test_a_flight_without_a_dsm_of_its_date_has_no_heights(
    measure, season, plants, tmp_path, caplog
):
    dated = write_model(tmp_path / "dsm" / f"{DAYS[0]}.tif", SLOPE + 0.4 * plants[0])
    for path in (dated.parent, dated):
        caplog.clear()
        first, second = measure(season, height=path)[::2]
        assert first["crop_height_p50"] == 0.4 and figures(second) == [None] * 3
        assert "no_surface" in second["flags"]
        assert f"{path} has the date {DAYS[1]}" in caplog.text or f"{path} is of" in caplog.text
    with pytest.raises(UserError, match=r"all\.tif is one surface model for 2 flights"):
        measure(season, height=shutil.copy(dated, tmp_path / "all.tif"))
