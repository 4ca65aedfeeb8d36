import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import agriuq
from agriuq.calibration import validation
from agriuq.calibration.temperature import fit_temperature
from agriuq.calibration.validation import MemberLogProbs
from agriuq.demo.field import draw_field
from agriuq.training.train import train
from tests import tiny

IMAGE = draw_field(64, 64, 0)[0]


def stored(run):
    return tiny.read_json(run / "agriuq.json")["calibration"]


@pytest.fixture(scope="module")
def calibrated(run, data, tmp_path_factory):
    """On a copy of the data, which is gone afterwards."""
    folder = tmp_path_factory.mktemp("calibrated")
    copy, root = shutil.copytree(run, folder / "run"), shutil.copytree(data, folder / "data")
    tiny.cli("calibrate", copy, "--accuracy", 0.997, "--set", f"data.root={root}")
    shutil.rmtree(root)
    return copy


@pytest.mark.parametrize("true", [0.5, 2.5])
def test_a_known_temperature_is_recovered(true):
    torch.manual_seed(0)
    log_p = (2 * torch.randn(3, 1, 4, 40_000)).log_softmax(2)
    labels = torch.multinomial((log_p / true).softmax(2).mean((0, 1)).T, 1)[:, 0].numpy()
    votes = MemberLogProbs(log_p, torch.arange(len(labels)), torch.ones(len(labels)), labels)
    assert fit_temperature(votes) == pytest.approx(true, rel=0.1)
    faultless = MemberLogProbs(log_p, votes.pixels, votes.weights, votes.probabilities(1).argmax(0))
    assert fit_temperature(faultless) == 1


def test_the_temperature_acts_on_each_member_before_the_mean(calibrated, run):
    images = torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        log_p = torch.stack([member(images) for member in agriuq.load(run).ensemble.members])
    expected = (log_p / stored(calibrated)["temperature"]).softmax(2).mean((0, 1))
    found = agriuq.load(calibrated).predict(IMAGE).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_evaluate_finds_on_val_what_calibrate_promised(calibrated, run, tmp_path, open_page):
    for name, folder in {"before": run, "after": calibrated}.items():
        tiny.cli("evaluate", folder, "--split", "val", "--out", tmp_path / name)
    before, after = (tiny.read_json(tmp_path / n / "metrics.json") for n in ("before", "after"))
    assert after["nll"] < before["nll"] == pytest.approx(after["uncalibrated"]["nll"])
    assert after["review"] == pytest.approx(
        {k: stored(calibrated)[k] for k in after["review"]}, abs=1e-3
    )
    assert after["review"]["accuracy_of_rest"] == pytest.approx(0.997, abs=1e-3)
    assert before["review"] is before["uncalibrated"] is None
    page = open_page(tmp_path / "after/report.html")
    assert f"Check the {after['review']['review_fraction']:.1%} of pixels" in page


def test_predict_writes_a_review_mask_until_the_calibration_is_off(calibrated, tmp_path):
    rgba = np.dstack([IMAGE, 255 * np.tri(64, k=20, dtype=np.uint8)])
    mosaic = tiny.write_raster(tmp_path / "a.tif", rgba)
    tiny.cli("predict", calibrated, mosaic, "--out", tmp_path)
    (review,), bands = (
        tiny.read_raster(tmp_path / f"a_{n}.tif") for n in ("review", "uncertainty")
    )
    expected = np.where(rgba[..., 3], bands[1] > stored(calibrated)["review_threshold"], 255)
    assert (review == expected).all() and set(review.flat) == {0, 1, 255}
    summary = tiny.read_json(tmp_path / "a_summary.json")
    assert summary["review_fraction"] == pytest.approx(review[review < 255].mean())
    tiny.cli("predict", calibrated, mosaic, "--out", tmp_path, "--uncalibrated")
    assert not list(tmp_path.glob("a_review*"))


def test_twice_gives_the_same_and_the_uncalibrated_run_stays_reachable(calibrated, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    tiny.cli("calibrate", copy, "--accuracy", 0.997)
    first = (copy / "agriuq.json").read_bytes()
    tiny.cli("calibrate", copy, "--accuracy", 0.997)
    assert (copy / "agriuq.json").read_bytes() == first
    assert stored(copy) == stored(calibrated) | {"overrides": {}, "run_folder": None}
    plain, asked = (
        agriuq.load(run).predict(IMAGE),
        agriuq.load(copy, calibrated=False).predict(IMAGE),
    )
    assert (plain.probabilities == asked.probabilities).all() and asked.review is None
    tiny.cli("calibrate", copy, "--undo")
    assert (copy / "agriuq.json").read_bytes() == (run / "agriuq.json").read_bytes()


def test_a_sample_of_the_pixels_gives_nearly_the_same(calibrated, run, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_MAX_PROBABILITIES", 70_000)
    tiny.cli("calibrate", shutil.copytree(run, tmp_path / "run"))
    found, whole = (stored(folder)["temperature"] for folder in (tmp_path / "run", calibrated))
    assert found != whole and found == pytest.approx(whole, rel=0.1)


def test_compare_scores_a_run_anew_once_it_is_calibrated(run, tmp_path):
    copy, found = shutil.copytree(run, tmp_path / "run"), []
    for _ in range(2):
        tiny.cli("compare", copy, "--split", "val", "--out", tmp_path)
        found.append(float(tiny.read_csv(tmp_path / "comparison.csv")[0]["nll"]))
        tiny.cli("calibrate", copy)
    assert found[1] < found[0]


@pytest.mark.usefixtures("real_novelty")
def test_a_run_without_novelty_gains_the_one_that_train_fits(run, tmp_path):
    copy, manifest = shutil.copytree(run, tmp_path / "run"), tiny.read_json(run / "agriuq.json")
    (copy / (novelty := manifest.pop("novelty"))["file"]).unlink()
    (copy / "agriuq.json").write_text(json.dumps(manifest))
    assert agriuq.load(copy).predict(IMAGE).novelty is None
    tiny.cli("calibrate", copy)
    assert tiny.read_json(copy / "agriuq.json")["novelty"] == novelty


def test_a_classifiers_calibration_holds_for_one_mode_of_prediction(photos, models, tmp_path):
    run = tmp_path / "run"
    train(tiny.config(photos, models["vit"], *tiny.CLASSIFY, "method.name=mc_dropout"), run)
    assert "of photos" in tiny.cli("calibrate", run).out
    tiny.cli("predict", run, photos / "val", "--out", tmp_path)
    marks = [int(row["review"]) for row in tiny.read_csv(tmp_path / "predictions.csv")]
    assert np.mean(marks) == pytest.approx(stored(run)["review_fraction"])
    steady = agriuq.load(run, deterministic=True)
    assert steady.predict(Image.open(next(photos.glob("val/*/*")))).review is None
    assert "other mode" in steady.notes[0]


def test_a_percentage_is_refused_with_the_fix(run):
    assert "write 0.99" in tiny.cli("calibrate", run, "--accuracy", 99, expect=2).err


def test_the_review_mask_is_about_the_plants_where_soil_alone_is_accurate_enough(run, tmp_path):
    photos = []
    for seed in (5000, 5001):
        pixels, labels = (np.concatenate([part] * 4) for part in draw_field(64, 64, seed))
        pixels[64:], labels[64:] = (128, 102, 76), 0
        tiny.save(tmp_path / f"data/images/val/new_{seed}.png", pixels)
        tiny.save(tmp_path / f"data/masks/val/new_{seed}.png", labels)
        photos.append((pixels, labels))
    copy, keys = shutil.copytree(run, tmp_path / "run"), {"data.root": tmp_path / "data"}
    assert agriuq.calibrate(copy, accuracy=0.9, overrides=keys)["review_fraction"] == 0
    result = agriuq.calibrate(copy, accuracy=0.9, plant_accuracy=0.9, overrides=keys)
    right = []
    for pixels, labels in photos:
        found = agriuq.load(copy).predict(pixels)
        right += list((found.classes == labels)[~found.review & (found.classes + labels > 0)])
    assert result["review_fraction"] > 0
    assert np.mean(right) == pytest.approx(result["plant_accuracy_of_rest"], abs=0.005)
    assert result["plant_accuracy_of_rest"] == pytest.approx(0.9, abs=0.005)
    usual = agriuq.calibrate(copy, overrides=keys)
    assert (usual["target_accuracy"], usual["target_plant_accuracy"]) == (0.99, 0.95)
    assert usual["review_fraction"] >= result["review_fraction"]
