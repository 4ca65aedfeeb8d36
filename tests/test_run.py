import json
import shutil

import numpy as np
import pytest
import rasterio
import torch
import transformers as hf
from safetensors.torch import load_file

import agriuq
from agriuq import UserError
from agriuq.calibration.guarantee import load_errors
from agriuq.calibration.plot_size import cover_quantiles
from agriuq.counting.splitting import Splitting
from agriuq.demo.field import draw_field
from agriuq.field.spray.threshold import spray_threshold
from agriuq.geo.flight import content_digest
from agriuq.geo.images import open_image
from agriuq.run.saved_run import Run
from agriuq.training.train import train
from tests import tiny

IMAGE = draw_field(30, 40, 0)[0]
SAVED = tiny.ROOT / "tests/runs"


@pytest.mark.parametrize(
    "run", sorted(SAVED.glob("format_*/*/agriuq.json")), ids=lambda p: p.parent.name
)
def test_a_run_of_each_released_format_predicts_what_it_did(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    expected = np.load("expected.npz")
    found = agriuq.load(".", precision="fp32").predict(expected["image"])
    for name in expected.keys() - {"image"}:
        np.testing.assert_allclose(getattr(found, name), expected[name], atol=1e-4, rtol=1e-4)


def test_a_random_encoder_is_stored_once(data, models, tmp_path):
    train(tiny.config(data, {"weights": None, "options": tiny.VIT}), tmp_path)
    shared = load_file(tmp_path / "shared.safetensors")
    member = load_file(tmp_path / "members/member_01.safetensors")
    assert {key.partition(".")[0] for key in shared} == {"encoder"}
    assert {key[-2:] for key in member if key.startswith("encoder")} == {".A", ".B"}


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("members/member_02.safetensors", None, "member_02.safetensors is missing"),
        ("members/member_02.safetensors", lambda b: b[:-4] + b"flip", "is damaged"),
        ("agriuq.json", None, "is no run"),
        ("agriuq.json", lambda b: b[:200], "agriuq.json is damaged"),
        ("agriuq.json", lambda b: b.replace(b'version": 2', b'version": 3'), "Upgrade agriuq"),
        ("agriuq.json", lambda b: b.replace(b'"rank": 8', b'"rank": 4'), "does not fit"),
    ],
)
def test_a_harmed_run_is_refused(file, harm, message, run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / file
    path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
    with pytest.raises(UserError, match=message):
        agriuq.load(tmp_path / "run")


def test_another_backbone_is_refused_and_a_moved_one_can_be_named(run, models, tmp_path):
    torch.manual_seed(1)
    hf.Dinov2Model(hf.Dinov2Config(**tiny.VIT)).save_pretrained(tmp_path / "other")
    with pytest.raises(UserError, match="holds other weights"):
        agriuq.load(run, weights=tmp_path / "other")
    moved = shutil.copytree(models["vit"]["weights"], tmp_path / "moved")
    found, expected = (agriuq.load(run, weights=w).predict(IMAGE).total for w in (moved, None))
    np.testing.assert_array_equal(found, expected)


def test_a_run_keeps_its_scaling_whatever_the_checkpoint_states(run, models, tmp_path):
    changed = shutil.copytree(models["vit"]["weights"], tmp_path / "changed")
    hf.ViTImageProcessor(do_normalize=False).save_pretrained(changed)
    found, expected = (agriuq.load(run, weights=w).predict(IMAGE).total for w in (changed, None))
    np.testing.assert_array_equal(found, expected)


def test_relative_paths_work_from_elsewhere_and_after_the_project_moves(
    data, models, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    shutil.copytree(data, project / "data")
    shutil.copytree(models["vit"]["weights"], project / "backbone")
    monkeypatch.chdir(project)
    train(tiny.config("data", {"weights": "backbone"}), project / "run")
    monkeypatch.chdir(tmp_path)
    tiny.cli("evaluate", "project/run", "--out", tmp_path / "a")
    monkeypatch.chdir(project.rename(tmp_path / "moved"))
    tiny.cli("evaluate", "run", "--out", tmp_path / "b")
    assert tiny.read_json(tmp_path / "a/metrics.json") == tiny.read_json(
        tmp_path / "b/metrics.json"
    )


def test_info_shows_the_run(run):
    described = json.loads(tiny.cli("info", run, "--json").out)
    assert described["member_bytes"] == [p.stat().st_size for p in sorted(run.glob("members/*"))]
    assert described["config"]["method"]["members"] == 3
    shown = tiny.cli("info", run).out
    assert "0 soil, 1 crop, 2 weed" in shown and "step 52, photometric" in shown


def test_a_released_calibration_keeps_its_guarantees(monkeypatch):
    monkeypatch.chdir(SAVED / "format_1/conformal")
    conformal = load_errors(agriuq.load(".")).conformal
    np.testing.assert_allclose(conformal.quantiles(0.9), [1.57675113, 1.24128357, 1.17491246])
    assert spray_threshold(conformal, 1, "crop", 8, 0.3) == pytest.approx(26.805704)


def test_a_released_calibration_keeps_its_counts_and_its_windows(monkeypatch):
    monkeypatch.chdir(SAVED / "format_1/counted")
    errors = load_errors(agriuq.load("."))
    assert errors.counts[1].splitting == Splitting(13.704117368456696, 0.35, 0.02)
    assert errors.counts[1].errors.tolist() == [1, -1, 0, 0, 1, 0, 0, 1, 1]
    assert errors.windows.places[1].tolist() == [102, 204, 153, 256]
    assert errors.windows.mosaic.tobytes().hex() == content_digest(SAVED / "../projects/field.tif")
    narrowed = cover_quantiles(errors.conformal, 0.9)(16 * 48**2)
    np.testing.assert_allclose(narrowed, [1.598, 1.208, 1.351], rtol=0.03)


@pytest.mark.parametrize("pattern", ["novelty.safetensors", "conformal_*", "members/*"])
def test_info_verifies_every_file(pattern, tmp_path):
    (file,) = shutil.copytree(SAVED / "format_1/conformal", tmp_path / "run").glob(pattern)
    tiny.cli("info", tmp_path / "run")
    file.write_bytes(file.read_bytes()[:-1])
    assert f"{file.name} is damaged" in tiny.cli("info", tmp_path / "run", expect=2).err


def test_info_misses_the_index(run, tmp_path):
    (shutil.copytree(run, tmp_path / "run") / "dataset_index.json").unlink()
    assert "dataset_index.json is missing" in tiny.cli("info", tmp_path / "run", expect=2).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"members": []}, "no members"),
        ({"classes": []}, "fewer than two classes"),
        ({"bands": ["red"]}, "do not fit"),
        ({"scaling": {"mean": [0, 0, 0], "std": [1, 0, 1]}}, "not positive"),
        ({"splits": {}}, "lack train"),
    ],
)
def test_an_inconsistent_manifest_is_refused(change, message, run, tmp_path):
    (tmp_path / "agriuq.json").write_text(json.dumps(tiny.read_json(run / "agriuq.json") | change))
    with pytest.raises(UserError, match=f"agriuq.json is damaged .*{message}"):
        agriuq.load(tmp_path)


@pytest.mark.parametrize(("trained_on", "order"), [("a.png", [2, 1, 0]), ("a.tif", [0, 1, 2])])
def test_a_released_run_reads_described_bands_as_it_did_in_training(trained_on, order, tmp_path):
    manifest = tiny.read_json(SAVED / "format_1/vit/agriuq.json")
    (tmp_path / "agriuq.json").write_text(
        json.dumps(manifest | {"splits": {"train": [trained_on]}})
    )
    Run.open(tmp_path).save()  # As calibrate does, which writes today's format.
    run = Run.open(tmp_path)
    path = tiny.write_raster(tmp_path / "bgr.tif", IMAGE, photometric="minisblack")
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = "Blue", "Green", "Red"
    with open_image(path, input_spec=run.manifest.input_spec) as source:
        np.testing.assert_array_equal(source.read(source.whole)[0], IMAGE[..., order])
        assert ("described as blue, green, red" in str(source.warnings)) == (trained_on == "a.tif")


def test_a_released_calibration_keeps_what_other_light_costs(monkeypatch):
    monkeypatch.chdir(SAVED / "format_1/balanced")
    tolerance = load_errors(agriuq.load(".")).tolerance
    darker = tolerance.looks.mean(0) - 0.7 * np.eye(8)[0]
    np.testing.assert_allclose(tolerance.cost(darker).drifts[0], [0.114, 0.102, 0.057], atol=1e-3)
