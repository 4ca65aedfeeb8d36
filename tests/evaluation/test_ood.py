import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

import agriuq
from agriuq.config.schema import DataConfig
from agriuq.evaluation.ood.foreign import read_ood_images
from agriuq.training.train import train
from tests import tiny

SCORES = {"novelty", "ddu", "epistemic", "variance", "total", "aleatoric", "confidence"}


def ood(run, out, *options):
    tiny.cli("ood", run, "--out", out, *options)
    return tiny.read_json(out / "ood.json")


@pytest.fixture(scope="module")
def results(run, foreign, tmp_path_factory):
    return ood(run, tmp_path_factory.mktemp("ood"), "--foreign", foreign)


def test_image_scores_are_scikit_learns_on_each_images_mean(results, run, data, foreign):
    predictor, paths = agriuq.load(run), [*data.glob("images/test/*"), *foreign.glob("images/*")]
    found = [predictor.predict(Image.open(path)) for path in paths]
    assert results["image"].keys() == SCORES
    for name in SCORES - {"ddu"}:
        means = [getattr(one, name).mean() * (-1 if name == "confidence" else 1) for one in found]
        expected = [f([0] * 3 + [1] * 5, means) for f in (roc_auc_score, average_precision_score)]
        assert [results["image"][name][key] for key in ("auroc", "aupr")] == pytest.approx(expected)
    assert results["warned"]["foreign"] == 1 > results["warned"]["known"]


def test_pasted_plants_are_found_by_their_looks_and_not_by_the_paste(results, run, data, tmp_path):
    assert results["pixel"].keys() == SCORES
    novelty = results["pixel"]["novelty"]
    assert novelty["auroc"] > 0.7 and novelty["component_f1"] > 0
    familiar = ood(run, tmp_path, "--foreign", data)["pixel"]["novelty"]
    assert familiar["decoy_auroc"] < 0.7 < novelty["decoy_auroc"]


def test_plain_photos_give_the_image_level_alone(results, run, foreign, tmp_path):
    found = ood(run, tmp_path, "--foreign", foreign / "images")
    assert (found["image"], found["pixel"]) == (results["image"], {})
    assert "no plants were pasted" in found["notes"][-1]


@pytest.mark.usefixtures("real_figures")
@pytest.mark.slow
def test_a_held_out_class_is_scored_by_its_own_pixels(data, foreign, models, tmp_path, open_page):
    names = 'data.classes=[soil, "<b>weed</b>", crop]', 'data.held_out="<b>weed</b>"'
    run = train(tiny.config(data, models["vit"], *names), tmp_path / "run")
    assert run.class_names == ["soil", "crop"]
    found, predictor = ood(run.path, tmp_path, "--foreign", foreign), agriuq.load(run.path)
    photos, masks = (sorted(data.glob(f"{kind}/test/*")) for kind in ("images", "masks"))
    unknown = np.ravel([np.asarray(Image.open(path)) == 1 for path in masks])
    scores = np.ravel([predictor.predict(Image.open(path)).epistemic for path in photos])
    expected = roc_auc_score(unknown, scores)
    assert found["held_out"]["epistemic"]["auroc"] == pytest.approx(expected, abs=0.002)
    assert found["counts"]["held_out"]["unknown"] == unknown.sum()
    page = open_page(tmp_path / "report.html")
    assert "Held out: &lt;b&gt;weed&lt;/b&gt;" in page and "synthetic" in page


@pytest.mark.usefixtures("real_novelty")
def test_a_classifier_is_scored_on_foreign_and_on_held_out_photos(
    photos, foreign, models, tmp_path
):
    config = tiny.config(photos, models["vit"], *tiny.CLASSIFY, "data.held_out=rust")
    found = ood(train(config, tmp_path / "run").path, tmp_path, "--foreign", foreign)
    assert found["image"]["novelty"]["auroc"] == found["held_out"]["novelty"]["auroc"] == 1
    assert found["counts"]["held_out"] == {"known": 12, "unknown": 12}
    assert not found["pixel"]


def test_foreign_masks_are_read_however_they_are_saved(tmp_path):
    plants = np.tri(8, dtype=np.uint8)
    palette = Image.fromarray(plants)
    palette.putpalette([68, 1, 84, 253, 231, 36])
    colours = np.uint8([[0, 0, 0], [0, 255, 0]])[plants]
    masks = [plants, 255 * plants, plants > 0, np.uint16(300) * plants, colours, palette]
    for number, mask in enumerate(masks):
        tiny.save(tmp_path / f"Images/{number}.JPG", colours)
        tiny.save(tmp_path / f"Labels/{number}.png", mask)
    found = [s.read_labels() for s in read_ood_images(tmp_path, DataConfig(root=".")).masked]
    np.testing.assert_array_equal(found, [plants] * len(masks))


def test_bad_foreign_input_is_named(run, foreign, tmp_path):
    def refusal(*options):
        return tiny.cli("ood", run, "--out", tmp_path / "out", *options, expect=2).err

    assert "Give --foreign FOLDER" in refusal()
    assert "no folder" in refusal("--foreign", tmp_path / "nowhere")
    assert "holds no images" in refusal("--foreign", tmp_path)
    copy = shutil.copytree(foreign, tmp_path / "foreign")
    tiny.save(copy / "masks/3.png", np.zeros((5, 5), np.uint8))
    assert "3.png are 5×5" in refusal("--foreign", copy)
