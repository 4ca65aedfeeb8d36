import shutil

import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp
import shapely
from rasterstats import zonal_stats

from agriuq.field.plots import band_means
from agriuq.geo.band_roles import BandRoles
from agriuq.geo.images import open_raster
from tests import tiny
from tests.field.test_plots import PLAIN, table, write_plots

GRID = tiny.PLACE["transform"]


def class_in_plot(out, label):
    (classes,) = tiny.read_raster(out / "f_classes.tif")
    inside = rasterio.features.rasterize([PLAIN], classes.shape) > 0
    traced = rasterio.features.shapes(classes, inside & (classes == label), transform=GRID)
    return shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in traced])


def test_the_mean_of_each_band_on_any_grid_agrees_with_rasterstats(
    assured, mosaic, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(band_means, "_READ_SIDE", 64)
    random = np.random.default_rng(0)
    same, fine, coarse = (
        random.random((*s, 2), np.float32) for s in ((240, 300), (480, 600), (60, 75))
    )
    same[100:120] = -9999
    tiny.write_raster(tmp_path / "same.tif", same, nodata=-9999)
    tiny.write_raster(
        tmp_path / "fine.tif", fine[..., :1], transform=GRID @ rasterio.Affine.scale(0.5)
    )
    stored = np.uint16(1000 * coarse[..., :1])
    path = tiny.write_raster(
        tmp_path / "coarse.tif", stored, transform=GRID @ rasterio.Affine.scale(4)
    )
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets = [0.001], [5]
    tiny.write_raster(tmp_path / "enlarged.tif", 5 + stored.repeat(4, 0).repeat(4, 1) / 1000)
    means = [
        word for name in ("same", "fine", "coarse") for word in ("--mean", tmp_path / f"{name}.tif")
    ]
    (row,) = table(assured, mosaic, out, write_plots(tmp_path / "a.gpkg", [PLAIN]), *means)
    oracles = {
        "same_b1": ("same", 1),
        "same_b2": ("same", 2),
        "fine": ("fine", 1),
        "coarse": ("enlarged", 1),
    }
    for label, name in enumerate(("soil", "crop")):
        for column, (file, band) in oracles.items():
            area, raster = class_in_plot(out, label), tmp_path / f"{file}.tif"
            (expected,) = zonal_stats(area, raster, band=band, stats="mean", nodata=-9999)
            assert float(row[f"{name}_{column}_mean"]) == pytest.approx(expected["mean"], rel=1e-5)


def test_a_raster_in_degrees_is_read_at_the_right_place(assured, mosaic, out, tmp_path):
    west, south, east, north = rasterio.warp.transform_bounds(
        "EPSG:32632", "EPSG:4326", 499_999, 5_599_996, 500_005, 5_600_001
    )
    place = rasterio.transform.from_bounds(west, south, east, north, 500, 400)
    lonlat = place @ (np.indices((400, 500))[::-1].reshape(2, -1) + 0.5)
    eastings = np.reshape(
        rasterio.warp.transform("EPSG:4326", "EPSG:32632", *lonlat)[0], (400, 500, 1)
    )
    path = tiny.write_raster(
        tmp_path / "x.tif", eastings - 500_000, crs="EPSG:4326", transform=place
    )
    (row,) = table(assured, mosaic, out, write_plots(tmp_path / "a.gpkg", [PLAIN]), "--mean", path)
    assert float(row["crop_x_mean"]) == pytest.approx(
        class_in_plot(out, 1).centroid.x - 5e5, abs=2e-3
    )


def test_an_index_is_averaged_over_each_class_alone(assured, mosaic, out, tmp_path):
    file = write_plots(tmp_path / "a.gpkg", [PLAIN])
    (row,) = table(assured, mosaic, out, file, "--index", "ExG", "--index", "ngrdi")
    (classes,) = tiny.read_raster(out / "f_classes.tif")[:, 60:140, 100:196]
    r, g, b = tiny.read_raster(mosaic)[:3, 60:140, 100:196][:, classes == 1].astype(float)
    assert float(row["crop_exg_mean"]) == pytest.approx(np.mean(3 * g / (r + g + b) - 1), rel=1e-5)
    assert float(row["crop_ngrdi_mean"]) == pytest.approx(np.mean((g - r) / (g + r)), rel=1e-5)
    assert float(row["soil_exg_mean"]) < 0.1 < 0.3 < float(row["crop_exg_mean"])


def test_bands_are_found_by_their_descriptions(tmp_path):
    names = "NIR", "Red edge", "Blue", "Red", "Green"
    path = tiny.write_raster(tmp_path / "a.tif", np.tile(np.uint16([90, 40, 5, 10, 30]), (4, 4, 1)))
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = names
    with open_raster(path) as raster:
        values = band_means.IndexValues(list(band_means.INDICES), BandRoles.of(raster))
        found = dict(zip(values.names, values.read(raster.whole)[:, 0, 0], strict=True))
    expected = {"exg": 1, "exgr": 1 - (14 - 30) / 45, "gli": 0.6, "vari": 20 / 35, "ngrdi": 0.5}
    assert found == pytest.approx(expected | {"ndvi": 0.8, "gndvi": 0.5, "ndre": 5 / 13})


def test_mistakes_are_refused_before_anything_is_predicted(assured, mosaic, tmp_path):
    def refusal(*options):
        said = tiny.cli(
            "plots", assured, mosaic, "--grid", 1, *options, "--out", tmp_path / "o", expect=2
        )
        assert not list(tmp_path.glob("o/*"))
        return said.err

    ones = np.ones((9, 9, 1), np.float32)
    far = tiny.write_raster(
        tmp_path / "far.tif", ones, transform=GRID @ rasterio.Affine.translation(999, 0)
    )
    near = tiny.write_raster(tmp_path / "exg.tif", ones)
    assert "does not lie on" in refusal("--mean", far)
    assert "is missing" in refusal("--mean", tmp_path / "none.tif")
    assert "columns named exg" in refusal("--mean", near, "--index", "exg")
    assert "needs near infrared" in refusal("--index", "ndvi")
    assert "Did you mean ngrdi" in refusal("--index", "ngrd")
    assert "Did you mean crop" in refusal("--count", "crops")


def means_of(height, assured, mosaic, out, *options):
    path = tiny.write_raster(out.parent / "h.tif", height[..., None])
    file = write_plots(out.parent / "a.gpkg", [PLAIN])
    (row,) = table(assured, mosaic, out, file, "--mean", path, *options)
    return float(row["soil_h_mean"]), float(row["crop_h_mean"])


@pytest.mark.parametrize(
    ("dtype", "value", "marker", "options"),
    [
        ("float32", 0.3, -10000, ()),
        ("float32", 0.3, -10000, ("--nodata", -10000)),
        ("float32", 0.3, -5000, ()),
        ("float32", 312.5, -99, ()),
        ("float32", 0.3, 777, ("--nodata", 777)),
        ("float32", 0.3, 0, ("--nodata", 0)),
        ("float32", 0.3, np.finfo("float32").min, ()),
        ("float64", 0.3, np.finfo("float64").min, ()),
        ("int16", 300, -32768, ()),
        ("uint16", 300, 65535, ()),
    ],
)
def test_undeclared_nodata_is_left_out(dtype, value, marker, options, assured, mosaic, out):
    height = np.full((240, 300), value, dtype)
    height[:, :140] = marker
    assert means_of(height, assured, mosaic, out, *options) == pytest.approx((value, value))


def test_nodata_that_resampling_has_smeared_is_left_out(assured, mosaic, out):
    height = np.full((240, 300), 0.3, np.float32)
    height[:, :140], height[:, 140:142] = -9999, (-6000, -1500)
    assert means_of(height, assured, mosaic, out) == pytest.approx((0.3, 0.3))


@pytest.mark.parametrize("options", [(), ("--nodata", 0)])
def test_the_ground_of_a_height_model_is_no_nodata(options, assured, mosaic, out):
    rows, columns = np.indices((240, 300)) // 4 % 2
    height = np.float32(0.4 * rows * columns)
    assert means_of(height, assured, mosaic, out, *options) == pytest.approx((0.1, 0.1), abs=0.03)


@pytest.mark.parametrize("place", [np.s_[:, :140], np.s_[100:110, 150:160]])
def test_a_fill_of_zeros_on_the_field_is_asked_about(place, assured, mosaic, out):
    elevation = np.random.default_rng(0).normal(300, 0.1, (240, 300, 1)).astype(np.float32)
    elevation[:50, :50] = 0  # The orthomosaic has no data there.
    assert means_of(elevation[..., 0], assured, mosaic, out) == pytest.approx((300, 300), abs=0.1)
    elevation[place] = 0
    path = tiny.write_raster(out.parent / "h.tif", elevation)
    said = tiny.cli("plots", assured, mosaic, "--grid", 1, "--mean", path, "--out", out, expect=2)
    assert "filled with 0" in said.err and "rio edit-info" in said.err
    assert min(means_of(elevation[..., 0], assured, mosaic, out, "--nodata", -1)) < 299.9


def test_a_flight_s_raster_is_found_by_the_date_of_its_folder(assured, mosaic, tmp_path):
    heights = {"2026-06-01": 0.25, "2026-06-15": 0.5}
    for day, height in heights.items():
        (tmp_path / "flights" / day).mkdir(parents=True)
        shutil.copy(mosaic, tmp_path / "flights" / day / "result.tif")
        tiny.write_raster(tmp_path / "h" / day / "dsm.tif", np.full((240, 300, 1), height))
    file = write_plots(tmp_path / "a.gpkg", [PLAIN])
    rows = table(assured, tmp_path / "flights", tmp_path / "out", file, "--mean", tmp_path / "h")
    assert {row["date"]: float(row["crop_h_mean"]) for row in rows} == heights
