"""That calibrating again uses the data which the last calibration was given."""

import json
import shutil
from pathlib import Path

import pytest

import agriuq
from agriuq.calibration.guarantee import load_errors
from agriuq.demo import project
from agriuq.demo.field import draw_field
from agriuq.run.saved_run import Run
from tests import tiny

PLANTS = (
    "--set",
    "data.root=photos",
    "--set",
    "data.format=coco",
    "--set",
    "data.labels=plants.json",
)


@pytest.fixture(scope="module")
def counted(run, tmp_path_factory):
    """A folder whose run was calibrated on its own photos and plants, by relative paths."""
    folder, seeds = tmp_path_factory.mktemp("counted"), list(range(700, 704))
    shutil.copytree(run, folder / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(project, "_SIDE", 64)
        for seed in seeds:
            for kind, pixels in zip(("images", "masks"), draw_field(64, 64, seed), strict=True):
                tiny.save(folder / f"photos/{kind}/val/{seed}.png", pixels)
        project._write_plants(folder / "plants.json", seeds)
        patch.chdir(folder)
        tiny.cli("calibrate", "run", *PLANTS)
    return folder


@pytest.fixture
def copy(counted, tmp_path):
    return shutil.copytree(counted, tmp_path / "a copy")


def counts(run):
    return set(load_errors(agriuq.load(run)).counts)


def overrides(run):
    return Run.open(run).manifest.calibration.overrides


def test_calibrating_again_from_another_folder_keeps_the_counts(counted, tmp_path):
    """The run alone is copied, so its photos are still the original's."""
    run = shutil.copytree(counted / "run", tmp_path / "run")
    said = tiny.cli("calibrate", run, "--accuracy", 0.9, "--set", "predict.overlap=0")
    assert counts(run) == {1, 2} and "from 4 images" in said.out
    assert "As in the last calibration: --set" in said.err
    tiny.cli("calibrate", run)
    assert Run.open(run).manifest.calibration.overlap == 0 and counts(run) == {1, 2}
    assert "overrides" not in agriuq.evaluate(run)["calibration"]


def test_a_copied_folder_reads_its_own_files(copy):
    labels = json.loads((copy / "plants.json").read_text())
    dropped = labels["images"].pop()
    labels["annotations"] = [a for a in labels["annotations"] if a["image_id"] != dropped["id"]]
    (copy / "plants.json").write_text(json.dumps(labels))
    (copy / "photos" / dropped["file_name"]).unlink()
    assert agriuq.calibrate(copy / "run")["images"] == 3 and counts(copy / "run") == {1, 2}
    assert Path(overrides(copy / "run")["data.root"]) == copy / "photos"


def test_a_root_above_the_run_follows_it_only_into_a_copy(counted, tmp_path):
    first = shutil.copytree(counted / "photos", tmp_path / "first")
    shutil.copytree(counted / "run", first / "run")
    agriuq.calibrate(first / "run", overrides={"data.root": first})
    alone = shutil.copytree(first / "run", tmp_path / "elsewhere/run")
    assert agriuq.calibrate(alone)["overrides"] == {"data.root": str(first)}
    moved = first.rename(tmp_path / "moved")
    assert agriuq.calibrate(moved / "run")["overrides"] == {"data.root": str(moved)}


def test_other_data_replaces_the_remembered_and_undo_forgets_it(copy, data):
    said = tiny.cli("calibrate", copy / "run", "--set", f"data.root={data}").err
    assert "goes without" in said and "The counts lose their intervals" in said
    assert overrides(copy / "run") == {"data.root": str(data)}
    tiny.cli("calibrate", copy / "run", "--undo")
    assert agriuq.calibrate(copy / "run")["overrides"] == {}


def test_remembered_data_that_is_gone_is_refused(copy):
    agriuq.calibrate(copy / "run")
    shutil.rmtree(copy / "photos")
    said = tiny.cli("calibrate", copy / "run", expect=2).err
    assert "The last calibration was made with" in said and "a copy/run' --undo" in said


def test_an_older_calibration_does_not_lose_its_counts_unasked(copy, monkeypatch):
    manifest = tiny.read_json(copy / "run/agriuq.json")
    for key in ("overrides", "run_folder"):
        manifest["calibration"].pop(key, None)
    (copy / "run/agriuq.json").write_text(json.dumps(manifest | {"format_version": 1}))
    assert (
        "would lose its intervals for counts" in tiny.cli("calibrate", copy / "run", expect=2).err
    )
    assert counts(copy / "run") == {1, 2}
    monkeypatch.chdir(copy)
    tiny.cli("calibrate", "run", *PLANTS)
    assert counts(copy / "run") == {1, 2}
