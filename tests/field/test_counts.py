"""`plots --count`, and the whole field's cover, from labels to the files."""

import shutil

import numpy as np
import pyogrio.raw
import pytest
import rasterio.features
import shapely
from scipy import ndimage

from agriuq.demo.field import CLASSES, draw_field
from tests import tiny
from tests.field.test_plots import PLAIN, numbers, on_ground, table, write_plots
from tests.labelling.fields import write_vectors

IMAGE, TRUTH = draw_field(384, 512, 77)
COUNTS = ["crop_count_low", "crop_count", "crop_count_high"]


@pytest.fixture(scope="module")
def checked(run, tmp_path_factory):
    """A run that is calibrated on twelve check windows, with a polygon for each plant."""
    folder = tmp_path_factory.mktemp("checked")
    mosaic, file = tiny.write_raster(folder / "f.tif", IMAGE), folder / "windows.gpkg"
    corners = 64 * np.array(np.divmod(np.random.default_rng(0).permutation(48)[:12], 6))
    boxes = on_ground(shapely.box(*corners, *corners + 64))
    write_vectors(file, boxes, layer="check_windows", checked=[True] * 12)
    traced = list(rasterio.features.shapes(TRUTH, TRUTH > 0, 8, tiny.PLACE["transform"]))
    polygons = [shapely.geometry.shape(shape) for shape, _ in traced]
    write_vectors(file, polygons, layer="labels", name=[CLASSES[int(v)] for _, v in traced])
    keys = f"data.root={folder}", f"data.windows={file}", "data.format=geo"
    copy = shutil.copytree(run, tmp_path_factory.mktemp("copy") / "run")
    tiny.cli("calibrate", copy, *(f"--set={key}" for key in keys))
    return copy, mosaic


def test_counts_have_intervals_and_a_point_for_each_plant(checked, tmp_path):
    rows = table(*checked, tmp_path, "--grid", "2.56x1.92", "--count", "Crop")
    regions, count = ndimage.label(TRUTH == 1, np.ones((3, 3)))
    y, x = np.transpose(ndimage.center_of_mass(regions, regions, range(1, count + 1)))
    large = np.bincount(regions.ravel())[1:] > 100
    true = np.bincount((2 * (y // 192) + x // 256).astype(int)[large])
    meta, _, binary, values = pyogrio.raw.read(tmp_path / "f_plants.gpkg")
    plants, points = dict(zip(meta["fields"], values, strict=True)), shapely.from_wkb(binary)
    plots = shapely.from_wkb(pyogrio.raw.read(tmp_path / "f_plots.gpkg")[2])
    for row, plot, expected in zip(rows, plots, true, strict=True):
        low, found, high = (int(row[key]) for key in COUNTS)
        assert low <= expected <= high and low < found < high and abs(found - expected) <= 2
        assert found == plot.contains(points).sum() == (plants["plot"] == int(row["plot"])).sum()
        assert float(row["crop_per_m2"]) == pytest.approx(found / float(row["area_m2"]))
        assert "size" not in row["flags"]
    cover = np.mean([float(row["crop_cover"]) for row in rows])
    assert plants["area_m2"].sum() == pytest.approx(cover * 5.12 * 3.84, rel=0.1)
    assert ((plants["confidence"] > 0.5) & (plants["confidence"] <= 1)).all()
    table(*checked, tmp_path, "--grid", 2)
    assert not (tmp_path / "f_plants.gpkg").exists()


def test_only_a_mosaics_own_windows_correct_its_cover(checked, mosaic, tmp_path):
    said = tiny.cli("plots", *checked, "--grid", 2, "--out", tmp_path)
    assert "corrected by 12 check windows" in said.out
    (classes,) = tiny.read_raster(tmp_path / "f_classes.tif")
    windows = shapely.from_wkb(
        pyogrio.raw.read(checked[1].with_name("windows.gpkg"), "check_windows")[2]
    )
    inside = (
        rasterio.features.rasterize(windows, TRUTH.shape, transform=tiny.PLACE["transform"]) > 0
    )
    for label, row in enumerate(tiny.read_csv(tmp_path / "f_plots_field.csv")):
        mapped, true = classes == label, np.equal(TRUTH, label)
        low, cover, high = numbers(row, ["cover_low", "cover", "cover_high"])
        assert float(row["predicted_cover"]) == pytest.approx(mapped.mean())
        assert cover == pytest.approx(mapped.mean() + true[inside].mean() - mapped[inside].mean())
        assert low < cover < high and low <= true.mean() <= high
    said = tiny.cli("plots", checked[0], mosaic, "--grid", 2, "--out", tmp_path / "other")
    rows = tiny.read_csv(tmp_path / "other/f_plots_field.csv")
    assert {row["cover"] for row in rows} == {""} and "of this very file" in said.out


def test_without_a_calibration_the_intervals_are_empty_and_it_says_why(run, mosaic, tmp_path):
    file = write_plots(tmp_path / "a.gpkg", [PLAIN, shapely.box(400, 0, 500, 80)])
    said = tiny.cli("plots", run, mosaic, file, "--count", "crop", "--out", tmp_path)
    row, outside = tiny.read_csv(tmp_path / "f_plots.csv")
    assert {value for key, value in row.items() if key.endswith(("_low", "_high"))} == {""}
    assert int(row["crop_count"]) > 0 and 0 < float(row["crop_cover"]) < 0.5
    assert outside["crop_count"] == "" and f"agriuq calibrate {run}" in said.err
    assert "90%" not in said.out


def test_masks_give_a_count_no_interval_and_a_users_file_stays(assured, mosaic, out, tmp_path):
    mine = write_vectors(out / "f_plants.gpkg", on_ground([PLAIN]), name=["mine"])
    content = mine.read_bytes()
    table(assured, mosaic, out, "--grid", 1)
    counting = "plots", assured, mosaic, "--grid", 1, "--count", "crop", "--out", out
    assert "written over" in tiny.cli(*counting, expect=2).err and mine.read_bytes() == content
    mine.unlink()
    assert "no single plants" in tiny.cli(*counting).err
    row = tiny.read_csv(out / "f_plots.csv")[4]
    assert row["crop_count"] and row["crop_cover_low"] and not row["crop_count_low"]
