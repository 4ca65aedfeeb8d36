"""Which images `calibrate` and the scoring commands use, and what they record of them."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import binary_erosion

import agriuq
from agriuq.calibration import calibrate as calibrating
from agriuq.calibration.review import ReviewTargets
from agriuq.calibration.temperature import fit_temperature
from agriuq.calibration.validation import MemberLogProbs
from agriuq.demo.field import draw_field
from agriuq.run.saved_run import Run
from tests import tiny


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def leaky(data, tmp_path):
    """The run's own val, with a smaller, mirrored JPEG of a training photo."""
    root = shutil.copytree(data, tmp_path / "leaky", ignore=shutil.ignore_patterns("train", "test"))
    image, labels = (Image.fromarray(np.fliplr(part)) for part in draw_field(80, 96, 3))
    tiny.save(root / "images/val/other.jpg", image.resize((72, 60)), quality=90)
    tiny.save(root / "masks/val/other.png", labels.resize((72, 60), 0))
    return f"--set=data.root={root}"


def test_a_copy_of_a_training_photo_is_left_out(copy, leaky, tmp_path):
    expected = agriuq.evaluate(copy, split="val")["nll"]
    tiny.cli("compare", copy, "--split=val", "--out", tmp_path, leaky)
    scores = tiny.read_json(tmp_path / "evaluations/run/metrics.json")
    assert (scores["images"], scores["nll"]) == (2, expected)
    tiny.drop_index(copy)  # Then the training images are read where they lie.
    said = tiny.cli("calibrate", copy, leaky).err
    for text in (said, scores["notes"][0], (tmp_path / "report.html").read_text()):
        assert "val/other.jpg is train/003.png" in text
    assert Run.open(copy).manifest.calibration.images == 2


def test_a_run_without_an_index_follows_its_photos_or_says_that_it_cannot(copy, data, tmp_path):
    tiny.drop_index(copy)
    root, run = shutil.copytree(data, tmp_path / "data"), Run.open(copy)
    config = run.manifest.config
    elsewhere = config.data.model_copy(update={"root": str(root)})
    run.updated(config=config.model_copy(update={"data": elsewhere})).save()
    for folder in (root / "images", root / "masks"):
        (folder / "train/001.png").rename(folder / "val/001.png")
        (folder / "train/002.png").unlink()
    moved, unknown = agriuq.evaluate(copy, split="val")["notes"]
    assert "val/001.png is train/001.png" in moved and "cannot be recognised" in unknown


def test_sparse_labels_give_no_guarantee_and_their_scores_a_note(copy, tmp_path):
    root = tiny.write_dataset(tmp_path / "data", {"val": 3})

    def leave_patches(mask):
        labels = np.array(Image.open(mask))
        inner = np.any([binary_erosion(labels == n, iterations=4) for n in range(3)], 0)
        tiny.save(mask, np.where(inner, labels, np.uint8(255)))

    overrides = {"data.root": root, "data.ignore": [255]}
    first, second, _ = sorted(root.glob("masks/val/*"))
    leave_patches(first)
    assert agriuq.calibrate(copy, overrides=overrides)["images"] == 2
    leave_patches(second)
    with pytest.raises(agriuq.UserError, match=r"patches .* 2 of 3.* Label some images"):
        agriuq.calibrate(copy, overrides=overrides)
    scores = agriuq.evaluate(copy, split="val", overrides=overrides)
    assert scores["images"] == 3 and "scores are too high" in scores["notes"][0]


@pytest.mark.parametrize(("true", "bound"), [(0.01, "0.1"), (2, None), (1000, "10")])
def test_a_temperature_at_its_bound_gets_a_warning(true, bound, caplog):
    log_p = torch.randn(1, 1, 3, 5000).log_softmax(2)
    labels = torch.multinomial((log_p[0, 0] / true).softmax(0).T, 1)[:, 0].numpy()
    fit_temperature(MemberLogProbs(log_p, torch.arange(5000), torch.ones(5000), labels))
    assert f"bound of {bound}," in caplog.text if bound else not caplog.text


def test_the_calibration_images_gsd_is_recorded(copy, tmp_path):
    image, labels = draw_field(40, 40, 77)
    tiny.write_raster(tmp_path / "data/images/val/a.tif", image)
    tiny.save(tmp_path / "data/masks/val/a.png", labels)
    elsewhere = {"data.root": tmp_path / "data"}
    cases = [({}, None), (elsewhere, 0.01), (elsewhere | {"data.ground_resolution": 0.02}, 0.02)]
    for overrides, metres in cases:
        found = agriuq.calibrate(copy, overrides=overrides)["ground_resolution"]
        assert found == (metres and pytest.approx(metres, rel=0.01))


def test_a_calibration_writes_back_no_stale_manifest(copy, monkeypatch):
    stale = Run.open(copy)
    stale.updated(training_seconds=123).save()
    calibrating.calibrate(stale, ReviewTargets.of(0.99), [], "fp32", "cpu")
    calibrating.uncalibrate(stale)
    assert Run.open(copy) == stale.updated(training_seconds=123)
    monkeypatch.setattr(calibrating, "fit_temperature", lambda _: stale.save() or 1)
    assert "was replaced" in tiny.cli("calibrate", copy, expect=2).err
    assert Run.open(copy) == stale
