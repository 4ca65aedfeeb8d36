"""The student that the field commands train, keep with the run, and use where it pays."""

import shutil

import numpy as np
import pytest
import rasterio

import agriuq
from agriuq.demo.field import draw_field
from agriuq.mapping.blocks import BlockStore
from agriuq.run.saved_run import KEPT_STUDENT, Run
from agriuq.students import choice, keeping, matching
from agriuq.training.distillation import distill
from tests import tiny
from tests.field.test_plots import table

GRID = "--grid", "0.96x0.8"


def quick_students(patch, steps):
    usual = distill.student_config
    small = [("model.family", "lite"), ("model.weights", None), ("train.steps", steps)]
    small += [("model.architecture", "test_efficientnet"), ("train.crop", 48), ("predict.tile", 64)]
    patch.setattr(distill, "student_config", lambda run, _, weights: usual(run, small, weights))


def flight(folder, name="f", seed=500):
    return tiny.write_raster(folder / f"{name}.tif", draw_field(160, 192, seed)[0])


def by_student(out, stem="f"):
    return tiny.read_json(out / f"{stem}_summary.json")["by_student"]


@pytest.fixture(scope="session")
def with_student(shared_folders, assured):
    def make(folder):
        run = shutil.copytree(assured, folder / "run")
        with pytest.MonkeyPatch.context() as patch:
            quick_students(patch, 250)
            patch.setattr(choice, "_TRAINING", 0)
            agriuq.plots(run, flight(folder), out=folder / "maps", grid="0.96x0.8")

    return shared_folders.make("with_student", make)


@pytest.fixture
def kept(with_student, tmp_path, monkeypatch):
    """A copy of that run, for which any field is large enough, and which must not train again."""
    monkeypatch.setattr(choice, "_LOADING", 0)
    monkeypatch.setattr(keeping, "_train", None)
    return shutil.copytree(with_student / "run", tmp_path / "run")


def test_the_table_is_the_students_own_and_the_run_is_unchanged(with_student, assured, tmp_path):
    run, mosaic = with_student / "run", with_student / "f.tif"
    assert by_student(with_student / "maps")
    assert Run.open(run).manifest == Run.open(assured).manifest
    alone = shutil.copytree(run / KEPT_STUDENT, tmp_path / "alone")
    rows = tiny.read_csv(with_student / "maps/f_plots.csv")
    assert rows == table(alone, mosaic, tmp_path / "a", *GRID)
    assert rows != table(run, mosaic, tmp_path / "b", *GRID, "--student", "never")
    assert any(row["crop_cover_low"] for row in rows) and not by_student(tmp_path / "b")
    assert "s student" in (with_student / "maps/f_plots.html").read_text("utf-8")


def test_a_small_field_keeps_the_ensemble(with_student, assured, tmp_path):
    for run in (assured, with_student / "run"):
        said = tiny.cli("plots", run, flight(tmp_path), *GRID, "--out", tmp_path / run.parent.name)
        assert not by_student(tmp_path / run.parent.name) and "student" not in said.err.split()
    assert not (assured / KEPT_STUDENT).exists()


def test_maps_of_either_model_serve_the_next_command(kept, tmp_path, monkeypatch):
    mosaic = flight(tmp_path, seed=501)
    agriuq.predict(kept, mosaic, tmp_path / "a", student="auto", compact=True)
    agriuq.predict(kept, mosaic, tmp_path / "b")
    monkeypatch.setattr(BlockStore, "fill", None)
    for loading in (0, 200):
        monkeypatch.setattr(choice, "_LOADING", loading)
        for out in (tmp_path / "a", tmp_path / "b"):
            agriuq.spray(kept, mosaic, out=out, classes="weed", cell=0.16, miss=0.2)
            agriuq.scout(kept, mosaic, out=out, points=2)
    assert by_student(tmp_path / "a") and not by_student(tmp_path / "b")


def test_the_student_follows_each_new_calibration(kept, tmp_path):
    for day, count in (("2026-05-01", 10), ("2026-05-20", 12)):
        for seed in range(count):
            image, labels = draw_field(80, 96, 7000 + 100 * count + seed)
            tiny.save(tmp_path / f"new/images/val/{day}_{seed}.png", image)
            tiny.save(tmp_path / f"new/masks/val/{day}_{seed}.png", labels)
    agriuq.calibrate(kept, overrides={"data.root": str(tmp_path / "new")})
    assert not matching.is_in_step(Run.open(kept / KEPT_STUDENT), Run.open(kept))
    agriuq.plots(kept, flight(tmp_path), out=tmp_path / "maps", grid=1)
    calibrations = Run.open(kept / KEPT_STUDENT).calibrations
    assert [(each.images, each.day.day) for each in calibrations] == [(10, 1), (12, 20)]


def test_labels_that_changed_since_the_calibration_leave_the_ensemble(kept, validation, tmp_path):
    data = shutil.copytree(validation, tmp_path / "data")
    agriuq.calibrate(kept, accuracy=0.9, overrides={"data.root": str(data)})
    for file in data.glob("*/val/001.png"):
        file.unlink()
    said = tiny.cli("plots", kept, flight(tmp_path), *GRID, "--out", tmp_path / "maps").err
    assert "no longer those" in said and not by_student(tmp_path / "maps")


def test_a_poor_student_is_not_used_and_not_trained_again(assured, tmp_path, monkeypatch):
    run, mosaic = shutil.copytree(assured, tmp_path / "run"), flight(tmp_path)
    quick_students(monkeypatch, 2)
    monkeypatch.setattr(choice, "_TRAINING", 0)
    said = tiny.cli("plots", run, mosaic, *GRID, "--out", tmp_path / "a").err
    assert "less accurate than the ensemble" in said
    assert tiny.read_csv(tmp_path / "a/f_plots.csv") == table(
        assured, mosaic, tmp_path / "b", *GRID, "--student=never"
    )
    monkeypatch.setattr(keeping, "_train", None)
    forced = "--student", "always", "--out", tmp_path / "c"
    assert "less accurate" in tiny.cli("plots", run, mosaic, *GRID, *forced, expect=2).err


@pytest.mark.parametrize("lack", ["calibration", "training images"])
def test_a_run_that_cannot_have_one_says_why(lack, assured, tmp_path, monkeypatch):
    run = shutil.copytree(assured, tmp_path / "run")
    if lack == "calibration":
        agriuq.calibrate(run, undo=True)
    else:
        saved = Run.open(run)
        data = saved.manifest.config.data.model_copy(update={"root": str(tmp_path / "gone")})
        saved.updated(config=saved.manifest.config.model_copy(update={"data": data})).save()
    quick_students(monkeypatch, 2)
    monkeypatch.setattr(choice, "_TRAINING", 0)
    said = tiny.cli("plots", run, flight(tmp_path), *GRID, "--out", tmp_path / "maps").err
    assert "The ensemble makes the maps" in said and not by_student(tmp_path / "maps")
    assert ("agriuq calibrate" if lack == "calibration" else "gone") in said
    assert not (run / KEPT_STUDENT).exists()


@pytest.mark.parametrize(("factor", "is_worse"), [(0.5, False), (1.2, False), (1.6, True)])
def test_errors_count_as_worse_from_a_quarter_more(factor, is_worse):
    errors = np.random.default_rng(0).exponential(size=40)
    assert bool(matching._worse(factor * errors, errors)) == is_worse


def test_lean_maps_give_the_same_table_and_never_pass_for_full_ones(assured, tmp_path):
    mosaic, out = flight(tmp_path), tmp_path / "maps"

    def bands():
        with rasterio.open(out / "f_uncertainty.tif") as raster:
            return raster.count, raster.dtypes[0], (out / "f_review.tif").exists()

    rows = table(assured, mosaic, out, *GRID, "--count", "crop")
    assert bands() == (3, "uint8", False)
    assert rows == table(assured, mosaic, out, *GRID, "--count", "crop", "--compact")
    assert bands() == (6, "uint8", True)
    assert rows == table(assured, mosaic, out, *GRID, "--count", "crop", "--full-maps")
    table(assured, mosaic, out, *GRID)
    assert bands() == (6, "float32", True)
    agriuq.scout(assured, mosaic, out=(out := tmp_path / "other"), points=2)
    agriuq.predict(assured, mosaic, out, compact=True)
    assert bands() == (6, "uint8", True)
