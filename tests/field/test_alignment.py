"""Flights are aligned rightly or refused. The oracle is the shift of a synthetic flight."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
from rasterio import Affine

from agriuq.demo.field import draw_field
from agriuq.field.alignment import season
from agriuq.field.alignment.season import align_flights
from agriuq.field.map_reader import open_maps
from agriuq.field.plots.placement import miss_of_rows
from agriuq.geo.flight import Flight
from agriuq.geo.grid import apply_affine
from tests import tiny
from tests.field.seasons import EAST, GSD, NORTH, ROW, Trial, texture
from tests.field.test_plots import table, write_plots

TRIAL, IDENTICAL = Trial((300, 400)), Trial((300, 400), regular=True)
SHIFT = 0.31, -0.437


def aligned(*paths, reference=0):
    flights = [Flight.of(path) for path in paths]
    return align_flights(flights, flights[reference], None, paths[0].parent)


def pair(folder, trial, first, second, shift=SHIFT):
    paths = trial.fly(folder / "a.tif", **first), trial.fly(folder / "b.tif", shift=shift, **second)
    return aligned(*paths)[1]


@pytest.mark.parametrize(
    ("trial", "first", "second"),
    [
        (TRIAL, {"radius": 4}, {"radius": 9, "light": (0.6, 0.7, 0.9)}),
        (TRIAL, {"radius": 0}, {"radius": 8}),
        (TRIAL, {"radius": 6}, {"radius": 9, "soil": 1}),
        (TRIAL, {"radius": 7, "shadow": (14, 5)}, {"radius": 9, "soil": 1, "shadow": (-12, 6)}),
        (IDENTICAL, {"radius": 6}, {"radius": 8}),
    ],
    ids=["grown", "emerged", "after rain", "other sun", "identical rows on the same soil"],
)
def test_a_shift_is_found_by_the_soil_or_by_the_stand(tmp_path, trial, first, second):
    found = pair(tmp_path, trial, first, second)
    assert found.doubt is None and found.shift == pytest.approx(SHIFT, abs=0.01)
    origin = found.grid.transform @ (0, 0)
    assert origin == pytest.approx((EAST - SHIFT[0], NORTH - SHIFT[1]), abs=0.02)


@pytest.mark.parametrize(
    ("trial", "first", "second"),
    [
        (IDENTICAL, {"radius": 7}, {"radius": 7, "soil": 1}),
        (IDENTICAL, {"radius": 7, "soil": None}, {"radius": 7, "soil": None}),
        (IDENTICAL, {"radius": 16, "soil": None}, {"radius": 18, "soil": None}),
        (TRIAL, {"radius": 0}, {"radius": 60}),
    ],
    ids=["identical plants", "on flat soil", "closed rows", "bare against closed"],
)
@pytest.mark.parametrize("seed", range(2))
def test_what_cannot_be_told_from_the_next_row_is_refused(tmp_path, trial, first, second, seed):
    shift = np.random.default_rng(seed).uniform(-0.7, 0.7, 2)
    found = pair(tmp_path, trial, first, second, shift)
    assert found.shift is None and str(tmp_path / "b.tif") in found.doubt
    assert found.grid.transform @ (0, 0) == (EAST, NORTH)


def test_soil_that_matches_where_the_rows_do_not_is_refused(tmp_path):
    image = np.uint8(IDENTICAL.ground(7, soil=None))
    grain = texture(image.shape[:2], 0) + 1
    paths = [
        tiny.write_raster(tmp_path / f"{rows}.tif", np.uint8(np.roll(image, rows, 1) * grain))
        for rows in (0, 21)
    ]
    assert aligned(*paths)[1].shift is None


def test_another_field_in_the_same_place_is_refused(tmp_path):
    other = replace(TRIAL, seed=1).fly(tmp_path / "b.tif", 7, soil=1)
    assert aligned(TRIAL.fly(tmp_path / "a.tif", 7), other)[1].shift is None


def test_rotation_and_scale_are_fitted_only_where_they_are_there(tmp_path):
    turned = pair(tmp_path, TRIAL, {"radius": 5}, {"radius": 7, "degrees": 1, "scale": 1.01})
    correction = ~Affine(GSD, 0, EAST, 0, -GSD, NORTH) @ turned.grid.transform
    centre = Affine.translation(200, 150)
    true = centre @ Affine.rotation(1) @ Affine.scale(1.01) @ ~centre @ Affine.translation(31, 43.7)
    corners = np.array([(0, 0, 400, 400), (0, 300, 0, 300)])
    np.testing.assert_allclose(correction @ true @ corners, corners, atol=1)
    plain = pair(tmp_path, TRIAL, {"radius": 5}, {"radius": 7, "soil": 1}).grid.transform
    assert (plain.a, plain.b, plain.d, plain.e) == pytest.approx((GSD, 0, 0, -GSD), abs=1e-12)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32633"])
@pytest.mark.parametrize("reference", [0, 1])
def test_a_flight_may_have_another_crs_gsd_and_bands(tmp_path, crs, reference):
    first, plain = TRIAL.fly(tmp_path / "a.tif", 5), TRIAL.fly(tmp_path / "p.tif", 7, SHIFT)
    with rasterio.open(plain) as source:
        grid, *size = rasterio.warp.calculate_default_transform(
            source.crs, crs, 400, 300, *source.bounds, dst_width=300, dst_height=225
        )
        bands = np.zeros((5, *size[::-1]), np.uint16)
        own = rasterio.band(source, [3, 2, 1, 2, 2])
        rasterio.warp.reproject(own, bands, dst_transform=grid, dst_crs=crs, resampling=1)
    pixels = np.moveaxis(bands, 0, 2) * np.uint16(100)
    second = tiny.write_raster(tmp_path / "b.tif", pixels, crs=crs, transform=grid, nodata=0)
    x, y = aligned(first, second, reference=reference)[1 - reference].shift
    # The axes of the next UTM zone are turned by 4.6°.
    slack = 0.05 if reference and crs == "EPSG:32633" else 0.01
    assert (x, y) == pytest.approx(np.multiply(SHIFT, -1 if reference else 1), abs=slack)


def test_a_late_flight_is_aligned_through_earlier_ones_and_each_match_is_kept(
    tmp_path, monkeypatch
):
    shifts = [(0, 0), (0.2, 0.1), (-0.3, 0.25), (0.1, -0.2)]
    stages = [{"radius": 0}, {"radius": 6}, {"radius": 8, "soil": 1}, {"radius": 10, "soil": 2}]
    paths = [
        TRIAL.fly(tmp_path / f"{n}.tif", shift=shift, **stage)
        for n, (shift, stage) in enumerate(zip(shifts, stages, strict=True))
    ]
    assert aligned(paths[0], paths[2])[1].shift is None
    aligned(*paths[:3])
    searched, match = [], season.match_flights
    monkeypatch.setattr(
        season, "match_flights", lambda a, b: searched.append((a.path, b.path)) or match(a, b)
    )
    np.testing.assert_allclose([each.shift for each in aligned(*paths)], shifts, atol=0.01)
    assert {flight for _, flight in searched} == {paths[3]}


def test_a_flight_is_matched_again_once_its_crs_is_corrected(tmp_path):
    first, second = TRIAL.fly(tmp_path / "a.tif", 9), TRIAL.fly(tmp_path / "b.tif", 9, SHIFT)
    for crs, expected in (("EPSG:32633", None), ("EPSG:32632", pytest.approx(SHIFT, abs=0.01))):
        with rasterio.open(second, "r+") as raster:
            raster.crs = crs
        assert aligned(first, second)[1].shift == expected


def test_metres_of_shift_are_found_and_more_is_refused(tmp_path):
    trial = Trial((600, 1000))
    first, moved = trial.fly(tmp_path / "a.tif", 9), trial.fly(tmp_path / "b.tif", 10)
    for metres, expected in ((3.1, pytest.approx((3.1, 0), abs=0.01)), (5.5, None)):
        with rasterio.open(moved, "r+") as raster:
            raster.transform = Affine(GSD, 0, EAST + metres, 0, -GSD, NORTH)
        assert aligned(first, moved)[1].shift == expected


def test_plots_follow_a_shifted_flight_unless_told_not_to(assured, tmp_path):
    image, folder = draw_field(240, 300, 500)[0], tmp_path / "season"
    moved = tiny.PLACE["transform"] @ Affine.translation(23, -14)
    first = tiny.write_raster(folder / "2026-06-01.tif", image)
    second = tiny.write_raster(folder / "2026-06-08.tif", image, transform=moved)
    file = write_plots(tmp_path / "a.gpkg", [shapely.box(x, 40, x + 30, 200) for x in (60, 150)])

    def measured(mosaic, *options):
        rows = table(assured, mosaic, tmp_path / "out", file, "--count", "crop", *options)
        keys = "crop_cover", "crop_count", "shift_x_m", "shift_y_m"
        return np.array([[float(row[key] or "nan") for key in keys] for row in rows])

    rows = measured(folder)
    np.testing.assert_allclose(rows[2:, :2], rows[:2, :2], atol=0.002)
    np.testing.assert_allclose(rows[:, 2:], 2 * [(0, 0)] + 2 * [(0.23, 0.14)], atol=0.002)
    np.testing.assert_allclose(measured(second, "--reference", first), rows[2:])
    unaligned = measured(folder, "--no-align")
    assert np.abs(unaligned[2:, 0] - rows[2:, 0]).max() > 0.02 and np.isnan(unaligned[:, 2:]).all()
    other = measured(folder, "--reference", second)
    np.testing.assert_allclose(other[:2, :2], unaligned[2:, :2], atol=0.002)
    np.testing.assert_allclose(other[:2, 2:], 2 * [(-0.23, -0.14)], atol=0.002)

    tiny.write_raster(folder / "2026-06-15.tif", image[::-1, ::-1])
    shutil.copy(first, tmp_path / "elsewhere.tif")
    options = file, "--reference", tmp_path / "elsewhere.tif", "--out", tmp_path / "out"
    said = tiny.cli("plots", assured, folder, *options)
    rows = tiny.read_csv(tmp_path / "out/season_plots.csv")
    assert ["unaligned" in row["flags"] for row in rows] == 4 * [False] + 2 * [True]
    assert rows[4]["shift_x_m"] == "" and "2026-06-15.tif could not be matched" in said.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--reference", "none.tif"], "none.tif is no file"),
        (["--reference", "a", "--no-align"], "Drop"),
    ],
)
def test_a_wrong_reference_is_refused(assured, mosaic, out, options, cause):
    assert (
        cause
        in tiny.cli("plots", assured, mosaic, "--grid", 1, *options, "--out", out, expect=2).err
    )


@pytest.mark.parametrize("degrees", [0, 17, 90])
@pytest.mark.parametrize(("rows", "width"), [(1, 30), (1, ROW), (2, 2 * ROW), (3, 3 * ROW)])
def test_plots_beside_their_rows_are_noticed(tmp_path, degrees, rows, width):
    centre = Affine.translation(450, 450)
    turned = centre @ Affine.rotation(degrees) @ ~centre
    x, y = ~turned @ (np.mgrid[:900, :900][::-1].reshape(2, -1) + 0.5)
    is_plant = np.hypot(x % ROW - ROW / 2, y % 25 - 12.5) < 9
    tiny.write_raster(tmp_path / "f_classes.tif", np.uint8(is_plant).reshape(900, 900, 1))

    def miss(offset):
        middles = (150 + offset + (n + 0.5) * rows * ROW for n in range(4))
        boxes = [shapely.box(at - width / 2, 200, at + width / 2, 700) for at in middles]
        with open_maps(tmp_path, "f") as maps:
            return miss_of_rows(apply_affine(turned, np.array(boxes)), maps)

    assert miss(0) is None and miss(-4) is None
    assert miss(24) == pytest.approx(24, abs=6)


@pytest.mark.parametrize("border", [0, 3, 10])
def test_plots_that_lie_well_inside_a_closed_canopy_miss_nothing(tmp_path, border):
    x = np.mgrid[:400, :400][1]
    tiny.write_raster(tmp_path / "f_classes.tif", np.uint8(x % 80 < 60)[..., None])
    boxes = [shapely.box(at + border, 0, at + 60 - border, 400) for at in (80, 160, 240)]
    with open_maps(tmp_path, "f") as maps:
        assert miss_of_rows(np.array(boxes), maps) is None


def test_square_plots_miss_only_what_costs_them_cover(tmp_path):
    y, x = np.mgrid[:400, :400]
    boxes = np.array([shapely.box(*at, *at + 60) for at in 80 * np.argwhere(np.ones((4, 4))) + 40])
    rows = (x + 5) % 20 < 10
    for is_plant, expected in ((rows, None), (rows & ((y - 65) % 80 < 60), pytest.approx(25, 0.3))):
        tiny.write_raster(tmp_path / "f_classes.tif", np.uint8(is_plant)[..., None])
        with open_maps(tmp_path, "f") as maps:
            assert miss_of_rows(boxes, maps) == expected


@pytest.mark.parametrize("seed", range(10))
def test_plots_on_scattered_or_closed_plants_miss_nothing(tmp_path, seed):
    random = np.random.default_rng(seed)
    cells = random.random((30, 30)) < random.choice([0.03, 0.3, 0.9, 1])
    tiny.write_raster(
        tmp_path / "f_classes.tif", np.uint8(np.kron(cells, np.ones((16, 16))))[..., None]
    )
    boxes = [shapely.box(x, y, x + 25, y + 200) for x, y in random.uniform(0, 280, (seed + 1, 2))]
    with open_maps(tmp_path, "f") as maps:
        assert miss_of_rows(np.array(boxes), maps) is None
