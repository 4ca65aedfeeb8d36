import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

import agriuq
from agriuq.calibration import novelty
from agriuq.demo.field import draw_field
from agriuq.models.novelty import GaussianStatistics, Novelty
from agriuq.run.saved_run import Run
from agriuq.training.train import train
from tests import tiny

pytestmark = pytest.mark.usefixtures("real_novelty")


def test_the_score_is_the_mahalanobis_distance_of_normalised_features():
    class Plain:
        task = "classification"

        def novelty_features(self, features):
            return features

    def normalised(x):
        return ((x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True, correction=0)).double()

    torch.manual_seed(0)
    mixing, gaussians = torch.randn(6, 6), GaussianStatistics()
    seen, new = (torch.randn(count, 6) @ mixing + mixing[0] for count in (100_000, 9))
    gaussians.update(normalised(seen), torch.zeros(len(seen), dtype=torch.long))
    found = Novelty([gaussians.compute()], threshold=2).score(Plain(), [new], None)
    inverse = np.linalg.pinv(np.cov(normalised(seen).T), rcond=1e-6)
    mean = normalised(seen).mean(0, keepdim=True)
    expected = cdist(normalised(new), mean, "mahalanobis", VI=inverse) / np.sqrt(6) / 2
    np.testing.assert_allclose(found, expected, rtol=0.02)


def test_one_percent_of_the_validation_pixels_is_novel(run, data):
    predictor = agriuq.load(run)
    photos = [np.asarray(Image.open(path)) for path in data.glob("images/val/*")]
    novel = [predictor.predict(photo).novel for photo in photos]
    assert np.mean(novel) == pytest.approx(0.01, abs=0.001)


def test_it_costs_no_pass_of_the_backbone(run):
    predictor, calls = agriuq.load(run), []
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        assert predictor.predict(draw_field(64, 64, 0)[0]).novelty is not None
        with_novelty, predictor.ensemble.novelty = len(calls), None
        assert predictor.predict(draw_field(64, 64, 0)[0]).novelty is None
    assert len(calls) == 2 * with_novelty


def test_predict_warns_of_a_foreign_photo_and_not_of_a_known_one(run, data, foreign, tmp_path):
    inputs = data / "images/val/009.png", foreign / "images/0.png"
    said = tiny.cli("predict", run, *inputs, "--out", tmp_path).err
    known, strange = (tiny.read_json(tmp_path / f"{stem}_summary.json") for stem in ("009", "0"))
    assert known["novel_fraction"] < 0.05 and not known["warnings"]
    assert strange["novel_fraction"] > 0.5
    assert "unlike the training data" in strange["warnings"][0]
    assert f"0.png: {strange['warnings'][0]}" in said


def test_a_classifier_marks_foreign_photos(classifier, photos, foreign, tmp_path):
    inputs = photos / "val", foreign / "images"
    said = tiny.cli("predict", classifier, *inputs, "--out", tmp_path).err
    rows = tiny.read_csv(tmp_path / "predictions.csv")
    assert [row["novel"] for row in rows] == ["0"] * 6 + ["1"] * 5
    assert "5 of 11 photos are unlike the training data" in said


def test_data_without_a_val_split_still_gets_a_threshold(models, foreign, tmp_path):
    data = tiny.write_dataset(tmp_path / "data", {"train": 6, "test": 1})
    train(tiny.config(data, models["vit"]), tmp_path / "run")
    photos = data / "images/test/007.png", foreign / "images/0.png"
    predictor = agriuq.load(tmp_path / "run")
    known, strange = (predictor.predict(Image.open(path)).novel.mean() for path in photos)
    assert known < 0.2 and strange > 0.5
    refusal = tiny.cli("calibrate", tmp_path / "run", expect=2).err
    assert "no val split" in refusal


def test_a_fit_that_saw_no_whole_tile_says_which_tile_to_try(models, foreign, tmp_path):
    data = tiny.write_dataset(tmp_path / "data", {"train": 4, "val": 2}, size=(32, 40))
    run = train(tiny.config(data, models["vit"]), tmp_path / "run")
    manifest = tiny.read_json(run.path / "agriuq.json") | {"format_version": 1}
    manifest["novelty"]["longest_side"] = 40
    (run.path / "agriuq.json").write_text(json.dumps(manifest))
    command = "predict", tmp_path / "run", foreign / "images/0.png", "--out", tmp_path
    assert "fitted on tiles of 40" in tiny.cli(*command).err
    said = tiny.cli(*command, "--tile", 40).err
    assert "unlike the training data" in said and "tile" not in said


def test_a_blur_is_novel_only_if_the_run_does_not_bear_it(data, models, tmp_path, monkeypatch):
    blurred = gaussian_filter(draw_field(80, 96, 300)[0], (1.5, 1.5, 0))
    found = {}
    for share in (0, 10):
        monkeypatch.setattr(novelty, "_BORNE_SHARE", share)
        run = train(tiny.config(data, models["vit"]), tmp_path / str(share))
        fit, score = run.manifest.novelty, agriuq.load(run.path).predict(blurred).novelty
        found[fit.blur] = fit.threshold * score.mean()
    assert found[1.5] < found[0]


def test_a_foreign_part_of_a_large_field_is_named(run, tmp_path):
    field = np.vstack(
        [np.hstack([draw_field(80, 96, 40 + 7 * r + c)[0] for c in range(7)]) for r in range(9)]
    )
    (clean,) = agriuq.predict(run, tiny.write_raster(tmp_path / "clean.tif", field), tmp_path)
    field[320:448, 64:192] = 255 - field[320:448, 64:192]
    (mixed,) = agriuq.predict(run, tiny.write_raster(tmp_path / "mixed.tif", field), tmp_path)
    assert not clean["warnings"]
    assert mixed["novel_fraction"] < Run.open(run).manifest.novelty.warning_fraction
    (warning,) = mixed["warnings"]
    place = map(float, warning.partition("around ")[2].partition(" in its CRS")[0].split(","))
    np.testing.assert_allclose(list(place), (500_001.28, 5_599_996.16), rtol=0, atol=0.2)
