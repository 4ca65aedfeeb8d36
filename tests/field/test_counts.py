"""`plots --count`, and the whole field's cover, from labels to the files."""

import shutil

import numpy as np
import pyogrio.raw
import pytest
import rasterio.features
import shapely
from scipy import ndimage, stats

import agriuq
from agriuq.calibration.guarantee import load_errors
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
    # A plot is 12 windows large. One more error stands for those that are too rare to be seen.
    errors = load_errors(agriuq.load(checked[0])).counts[1].errors
    least = 2 * 1.645 * (np.square(errors - errors.mean()).sum() + 1) ** 0.5 - 1
    for row, plot, expected in zip(rows, plots, true, strict=True):
        low, found, high = (int(row[key]) for key in COUNTS)
        assert low <= expected <= high and abs(found - expected) <= 2
        assert 0.7 * least <= high - low <= 2 * least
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
    (classes,) = tiny.read_raster(tmp_path / "f_classes.tif")
    mapped = f"is mapped as {(classes == 1).mean():.2%} crop, {(classes == 2).mean():.2%} weed."
    assert f"{mapped} The 12 checked windows correct that to" in said.out
    assert "The plots' figures are the map's" in said.out
    windows = shapely.from_wkb(
        pyogrio.raw.read(checked[1].with_name("windows.gpkg"), "check_windows")[2]
    )
    cuts = [
        rasterio.features.geometry_mask([w], TRUTH.shape, tiny.PLACE["transform"], invert=True)
        for w in windows
    ]
    labelled, predicted = (
        np.array([np.bincount(image[cut], minlength=3) / 64**2 for cut in cuts])
        for image in (TRUTH, classes)
    )
    student = stats.t.ppf(0.95, 11) * stats.sem(labelled - predicted)
    # Patches that escape all 12 windows may be wrong by a share of the densest window's cover.
    escaping = (1 - 0.1 ** (1 / 12)) * labelled.max(0) / (1 + np.count_nonzero(labelled, 0))
    escaping[0] = escaping[1:].max()
    for label, row in enumerate(tiny.read_csv(tmp_path / "f_plots_field.csv")):
        mapped, true = classes == label, np.equal(TRUTH, label)
        low, cover, high = numbers(row, ["cover_low", "cover", "cover_high"])
        assert float(row["predicted_cover"]) == pytest.approx(mapped.mean())
        assert cover == pytest.approx(mapped.mean() + (labelled - predicted)[:, label].mean())
        assert low <= true.mean() <= high
        # Skewed errors stretch one side, by at most 0.6 of Student's margin in 12 windows.
        near, far = sorted([cover - low, high - cover])
        assert near == pytest.approx(max(student[label], escaping[label]), abs=1e-6)
        assert far <= max(1.6 * student[label], escaping[label]) + 1e-6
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
