"""That each flight keeps the calibration which was measured on it."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import rasterio
from distributed import LocalCluster

import agriuq
from agriuq.run.saved_run import Run
from tests import tiny

MAY, JUNE = "data/field.tif", "june/field_2026-06-14.tif"
ON_JUNE = {"data.root": "june", "data.images": Path(JUNE).name}


def relit(source, target, gain, **profile):
    with rasterio.open(source) as raster:
        pixels, own = raster.read(), {"crs": raster.crs, "transform": raster.transform}
    return tiny.write_raster(
        Path(target), np.uint8(np.moveaxis(pixels, 0, -1) * gain), **own, **profile
    )


@pytest.fixture(scope="module")
def season(tmp_path_factory):
    """`may` was calibrated on May's windows by an earlier release, and `both` then on June's."""
    folder = tmp_path_factory.mktemp("season") / "trial"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(tiny.ROOT / "tests/stored/format_1", folder))
        shutil.copytree("data", "june", ignore=shutil.ignore_patterns("*.tif"))
        relit(MAY, JUNE, 0.8)
        shutil.copytree(Path("counted").rename("may"), "both")
        agriuq.calibrate("both", overrides=ON_JUNE | {"predict.overlap": 8}, accuracy=0.95)
        shutil.copytree("both", "only_june")
        Run.open(Path("only_june")).updated(earlier_calibrations=[]).save()
    return folder


@pytest.fixture(autouse=True)
def trial(season, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(season, tmp_path / "trial"))


def uncertainty(out, flight):
    return tiny.read_raster(Path(out, f"{Path(flight).stem}_uncertainty.tif"))


def test_calibrating_june_keeps_may():
    run = Run.open(Path("both"))
    may, june = run.calibrations
    assert may == Run.open(Path("may")).manifest.calibration
    assert [(f.name, f.day) for f in june.flights] == [(JUNE, date(2026, 6, 14))]
    assert abs(may.temperature - june.temperature) > 0.01
    run.verify()


def test_each_flight_is_mapped_with_its_own_calibration_and_another_with_the_latest():
    july = relit(MAY, "july.tif", 0.6)
    said = tiny.cli("predict", "both", MAY, JUNE, july, "--out", "out").err
    assert f"july.tif has no calibration of its own, and gets that of {JUNE}" in said
    agriuq.predict("may", MAY, "of_may")
    agriuq.predict("only_june", [MAY, JUNE, july], "of_june")
    for flight, out in ((MAY, "of_may"), (JUNE, "of_june"), (july, "of_june")):
        np.testing.assert_array_equal(uncertainty("out", flight), uncertainty(out, flight))
    assert not np.array_equal(uncertainty("out", MAY), uncertainty("of_june", MAY))


def test_a_flight_whose_own_calibration_has_other_views_says_so_or_takes_them():
    run = Run.open(Path("both"))
    run.updated(earlier_calibrations=[run.calibrations[0].model_copy(update={"views": 2})]).save()
    said = tiny.cli("predict", "both", MAY, JUNE, "--out", "out").err
    assert f"{MAY}: The run was calibrated with predict.views=2" in " ".join(said.split())
    assert said.count("uncalibrated") == 1
    assert "uncalibrated" not in tiny.cli("plots", "both", MAY, "--grid=1.28", "--out", "out").err
    assert tiny.read_json(Path("out/field_summary.json"))["settings"]["views"] == 2


def test_the_maps_of_may_stay_valid():
    agriuq.predict("may", MAY, "out")
    assert "Reusing the maps" in tiny.cli("predict", "both", MAY, "--out", "out").err


def test_a_season_gives_each_flight_the_rows_of_its_own_calibration():
    Path("flights").mkdir()
    shutil.copy(MAY, "flights/2026-05-20.tif")
    shutil.copy(JUNE, "flights/2026-06-14.tif")
    options = "--grid=1.28", "--count=crop", "--out"
    tiny.cli("plots", "both", "flights", *options, "out")
    for run, day in (("may", "2026-05-20"), ("only_june", "2026-06-14")):
        tiny.cli("plots", run, f"flights/{day}.tif", *options, run + "_out")
        for table in ("plots.csv", "plots_field.csv"):
            alone = tiny.read_csv(Path(f"{run}_out/{day}_{table}"))
            rows = [r for r in tiny.read_csv(Path(f"out/flights_{table}")) if r["date"] == day]
            assert [{key: row[key] for key in alone[0]} for row in rows] == alone
            assert any(row.get("crop_cover_low") or row.get("cover_low") for row in rows)


def test_a_flight_is_scored_with_its_own_calibration():
    assert agriuq.evaluate("both") == agriuq.evaluate("may")
    scores = agriuq.evaluate("both", overrides=ON_JUNE)
    assert scores["calibration"]["target_accuracy"] == 0.95


def test_a_flight_is_recognised_after_it_is_renamed_and_recompressed():
    copy = relit(JUNE, "copy.tif", 1, compress="lzw", tiled=True)
    with rasterio.open(copy, "r+") as raster:
        raster.build_overviews([2])
    assert "gets its own" in tiny.cli("predict", "both", copy, "--out", "out").err


def test_calibrating_a_flight_again_replaces_its_own_alone_and_undo_removes_all():
    june = Run.open(Path("both")).manifest.calibration
    agriuq.calibrate("both", overrides={"data.root": "data"}, accuracy=0.9)
    kept, may = Run.open(Path("both")).calibrations
    assert (kept, may.target_accuracy) == (june, 0.9)
    assert {file.name for file in Path("both").glob("conformal_*")} == {
        each.conformal.file for each in (kept, may)
    }
    assert JUNE in tiny.cli("info", "both").out
    tiny.cli("calibrate", "both", "--undo")
    assert not Run.open(Path("both")).calibrations and not list(Path("both").glob("conformal_*"))


def test_workers_use_the_flights_own_calibration():
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        agriuq.predict("both", MAY, "out", scheduler=cluster.scheduler_address)
    agriuq.predict("may", MAY, "of_may")
    np.testing.assert_array_equal(uncertainty("out", MAY), uncertainty("of_may", MAY))
