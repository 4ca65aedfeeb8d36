import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as sk

import agriuq
from agriuq import UserError
from agriuq.training.train import train
from tests import tiny

NAMES = ["=1+1", "<b>rust", "healthy"]


@pytest.fixture(scope="module")
def root(photos, tmp_path_factory):
    """With names that are not plain text, and two test photos in the wrong folder."""
    root = shutil.copytree(photos, tmp_path_factory.mktemp("named") / "data")
    for split in root.iterdir():
        for old, new in (("blight", NAMES[0]), ("rust", NAMES[1])):
            (split / old).rename(split / new)
    for photo in sorted(root.glob("test/healthy/*"))[:2]:
        photo.rename(root / "test" / NAMES[0] / photo.name)
    return root


@pytest.fixture(scope="module")
def classifier(root, models, tmp_path_factory):
    config = tiny.config(
        root, models["vit"], *tiny.CLASSIFY, "train.steps=30", "train.head_lr=0.02"
    )
    return train(config, tmp_path_factory.mktemp("classifier")).path


def test_the_metrics_follow_from_predictions_csv(classifier, root, tmp_path, open_page):
    tiny.cli("evaluate", classifier, "--out", tmp_path)
    tiny.cli("predict", classifier, root / "test", "--out", tmp_path, "--probabilities")
    rows, found = (
        tiny.read_csv(tmp_path / "predictions.csv"),
        tiny.read_json(tmp_path / "metrics.json"),
    )
    assert " ".join(list(rows[0])[:7]) == "file class confidence total aleatoric epistemic variance"
    assert {row["class"] for row in rows} == {"'=1+1", *NAMES[1:]}
    labels = [row["file"].split("/")[-2] for row in rows]
    predicted = [row["class"].lstrip("'") for row in rows]
    p = np.array([[float(row[f"p_{name}"]) for name in sorted(NAMES)] for row in rows])
    expected = {
        "images": 18,
        "accuracy": 16 / 18,
        "macro_f1": sk.f1_score(labels, predicted, average="macro"),
        "nll": sk.log_loss(labels, p / p.sum(1, keepdims=True)),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-5)

    page = open_page(tmp_path / "report.html")
    assert "&lt;b&gt;rust" in page and "<b>" not in page and page.count("<figure>") == 12


def test_python_gives_the_same_without_spatial_axes(classifier, root, tmp_path):
    photo = next(root.glob("test/healthy/*"))
    tiny.cli("predict", classifier, photo, "--out", tmp_path)
    (row,), predictor = tiny.read_csv(tmp_path / "predictions.csv"), agriuq.load(classifier)
    pixels = np.asarray(Image.open(photo))
    for image in (pixels, pixels / 255):
        found = predictor.predict(image)
        assert (
            found.probabilities.shape == (3,) and predictor.class_names[found.classes] == "healthy"
        )
        assert found.total == pytest.approx(float(row["total"]), abs=1e-6)
    with pytest.raises(UserError, match="all transparent"):
        predictor.predict(np.zeros((9, 9, 4), np.uint8))


def test_a_bad_photo_is_named_and_the_others_are_classified(classifier, root, tmp_path):
    folder = shutil.copytree(root / "val/healthy", tmp_path / "in")
    (folder / "0.jpg").write_bytes(b"")
    assert "0.jpg" in tiny.cli("predict", classifier, folder, "--out", tmp_path, expect=2).err
    assert [row["class"] for row in tiny.read_csv(tmp_path / "predictions.csv")] == 2 * ["healthy"]


def test_other_photos_need_not_have_every_class(classifier, tmp_path):
    tiny.save(tmp_path / "new/Healthy/a.png", tiny.draw_photo(1, 0, (300, 200)))
    tiny.cli("evaluate", classifier, "--out", tmp_path, "--set", f"data.root={tmp_path / 'new'}")
    assert tiny.read_json(tmp_path / "metrics.json")["f1"]["healthy"] == 1
