"""That `plots` and `spray` state their guarantee only on maps that it was measured for."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.features
import shapely
from pyproj import Geod
from rasterio.warp import transform_geom

import agriuq
from agriuq.calibration import guarantee
from agriuq.demo.field import draw_field
from agriuq.mapping import mapper
from tests import tiny

IMAGE = draw_field(64, 96, 1)[0]


def spray(run, mosaic, *more, cell=0.16):
    out = mosaic.parent / "o"
    options = "--class", "weed", "--cell", cell, "--miss", 0.2, "--out", out
    said = tiny.cli("spray", run, mosaic, *options, *more)
    return said, tiny.read_json(out / "f_spray.json"), tiny.read_json(out / "f_summary.json")


def edited(run, folder, calibration, **changes):
    """A copy of the run, with other values in its manifest."""
    copy = shutil.copytree(run, folder / "run")
    manifest = tiny.read_json(copy / "agriuq.json") | changes
    manifest["calibration"] |= calibration
    (copy / "agriuq.json").write_text(json.dumps(manifest))
    return copy


@pytest.fixture
def small(tmp_path):
    return tiny.write_raster(tmp_path / "f.tif", IMAGE)


def test_the_shapefile_misses_no_more_true_weed_than_was_asked(run, tmp_path):
    """The field is the 36 validation photos above 36 new ones, each of them one tile."""
    photos = [draw_field(64, 64, 3000 + seed) for seed in range(72)]
    for number, (pixels, labels) in enumerate(photos[:36]):
        tiny.save(tmp_path / f"data/images/val/new_{number}.png", pixels)
        tiny.save(tmp_path / f"data/masks/val/new_{number}.png", labels)
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(run, overrides={"data.root": tmp_path / "data", "predict.overlap": 0})
    image = np.vstack([np.hstack([p for p, _ in photos[i : i + 6]]) for i in range(0, 72, 6)])
    said, figures, _ = spray(run, tiny.write_raster(tmp_path / "f.tif", image), "--ignore-novel")

    _, _, binary, (rates,) = pyogrio.raw.read(tmp_path / "o/f_spray.shp")
    cells = transform_geom("EPSG:4326", "EPSG:32632", list(shapely.from_wkb(binary[rates > 0])))
    sprayed = rasterio.features.rasterize(cells, (768, 384), transform=tiny.PLACE["transform"])
    left = sprayed.reshape(12, 64, 6, 64).swapaxes(1, 2).reshape(2, 36, 64, 64) == 0
    weed = np.reshape([labels == 2 for _, labels in photos], left.shape)
    missed, present = (weed & left).sum((2, 3)), weed.sum((2, 3))
    known, new = np.ma.divide(missed, present)
    assert figures["saved_fraction"] == pytest.approx(left.mean()) and left.mean() > 0.5
    # The bound holds on average over both sets of photos, and these are one draw of each.
    assert 0.05 < new.mean() <= 0.2 + new.std() * np.sqrt(2 / 36)
    measured = figures["measured_miss"]["weed"]
    assert measured["mean"] == pytest.approx(known.mean(), abs=1e-4) and known.mean() <= 0.2
    assert measured["pooled"] == pytest.approx(missed[0].sum() / present[0].sum())
    assert f"{measured['pooled']:.1%} of it in all" in said.out


def test_a_calibration_without_pixel_counts_promises_only_the_mean(assured, small, monkeypatch):
    errors = guarantee.load_errors(agriuq.load(assured))
    older = replace(errors, conformal=replace(errors.conformal, counts=None))
    monkeypatch.setattr(mapper, "load_errors", lambda _: older)
    said, figures, _ = spray(assured, small)
    assert said.out.startswith("The missed share of all the target is not promised")
    assert "run agriuq calibrate again" in said.out
    assert figures["flags"] == ["mean_only"] and not figures["guaranteed"]


@pytest.mark.parametrize(
    ("recorded", "other", "used"),
    [
        ({"tile": 48, "overlap": 4}, (), (48, 4)),
        ({"tile": None, "overlap": None, "precision": None}, ("--overlap", 0), None),
    ],
    ids=["recorded", "released"],
)
def test_spray_predicts_as_the_calibration_did(assured, recorded, other, used, small, tmp_path):
    run = edited(assured, tmp_path, recorded, **({} if used else {"format_version": 1}))
    own = agriuq.load(assured).settings
    said = tiny.cli("predict", run, small, "--out", tmp_path / "o", *other)
    assert "There is no interval" in said.out and "calibrated with --" in said.err
    summary = tiny.read_json(tmp_path / "o/f_summary.json")
    assert "settings" in summary["flags"] and summary["cover_low"] is None
    assert "contain the true cover" not in said.out
    said, figures, summary = spray(run, small)
    settings = summary["settings"]
    assert (settings["tile"], settings["overlap"]) == (used or (own.tile, own.overlap))
    assert figures["guaranteed"] and "settings" not in figures["flags"] + summary["flags"]


@pytest.mark.parametrize("passed", [True, False])
def test_bf16_stands_for_fp32_only_if_it_was_validated(assured, passed, small, tmp_path):
    check = {"score_change": 0, "ece_change": 0, "rank_correlation": float(passed)}
    run = edited(assured, tmp_path, {"precision": "fp32"}, bf16=check)
    _, figures, _ = spray(run, small, "--precision", "bf16")
    assert ("settings" in figures["flags"]) != passed and figures["guaranteed"] == passed
    assert ("Reusing" in spray(run, small)[0].err) == passed


def test_sizes_are_compared_at_the_calibration_images_resolution(assured, small, tmp_path):
    """Trained at 0.25 cm, and calibrated and applied at 1 cm: nothing is to be scaled."""
    config = tiny.read_json(assured / "agriuq.json")["config"]
    unscaled = config | {"data": config["data"] | {"scale": None}}
    _, expected, _ = spray(assured, small, cell=0.32)
    run = edited(
        assured, tmp_path, {"ground_resolution": 0.01}, ground_resolution=0.0025, config=unscaled
    )
    said, figures, summary = spray(run, small, cell=0.32)
    assert (figures["savings"], figures["flags"]) == (expected["savings"], expected["flags"])
    assert "A pixel is" not in said.err and "size" not in summary["flags"]
    run = edited(assured, tmp_path / "coarse", {"ground_resolution": 0.02}, config=unscaled)
    said = spray(run, small, cell=0.32)[0]
    assert "was 2 cm in calibration" in said.err and "assumed" not in said.err


def test_the_area_of_a_rotated_grid_in_degrees_is_true(assured, tmp_path):
    place = rasterio.Affine(1e-7, 0, 9, 0, -1e-7, 60) @ rasterio.Affine.rotation(40)
    mosaic = tiny.write_raster(tmp_path / "f.tif", IMAGE, crs="EPSG:4326", transform=place)
    said, figures, _ = spray(assured, mosaic)
    _, _, binary, _ = pyogrio.raw.read(tmp_path / "o/f_spray.shp")
    measure = Geod(ellps="WGS84").geometry_area_perimeter
    area = sum(abs(measure(cell)[0]) for cell in shapely.from_wkb(binary))
    assert figures["area_m2"] == pytest.approx(area, rel=1e-3) and "rhombus" in said.err


def test_a_black_border_is_not_sprayed(assured, tmp_path):
    image = IMAGE.copy()
    image[:, 48:] = 0
    marked = tiny.write_raster(tmp_path / "marked/f.tif", image, nodata=0)
    mosaic = tiny.write_raster(tmp_path / "f.tif", image)
    said, by_default, _ = spray(assured, mosaic)
    assert "50.0% of the raster is flat" in said.err
    said, figures, summary = spray(assured, mosaic, "--nodata", 0)
    assert by_default == figures == spray(assured, marked)[1] and "is flat" not in said.err
    assert figures["area_m2"] == pytest.approx(0.64 * 0.48)
    (full,) = agriuq.predict(assured, mosaic, tmp_path / "p", nodata=np.uint8(0))
    assert full | {"compact": True, "lean": True} == summary
