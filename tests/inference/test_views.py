"""Test-time views, with the plain prediction of an image that was turned by hand as the oracle."""

import shutil

import numpy as np
import onnxruntime
import pytest
from scipy.stats import entropy

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.evaluation.compare.cost import measure_cost
from agriuq.inference.loading import LoadOptions
from agriuq.run.networks import load_backbone
from tests import tiny

SAVED = tiny.ROOT / "tests/runs/format_1"
IMAGE = draw_field(37, 51, 7)[0]
"""One tile that is not square, and that every network must pad."""
TURNS = [(False, turns) for turns in range(4)]
BY_HAND = {2: [(False, 0), (True, 0)], 4: TURNS, 8: TURNS + [(True, turns) for turns in range(4)]}


def load(run, **options):
    options = {"backend": "torch", "precision": "fp32"} | options
    return agriuq.load(run, **options).without_white_balance()


def outputs(predictor, image):
    (result,) = predictor.stream(predictor.input_spec.read_array(image), members=True)
    return result.outputs


def by_hand(predictor, image, views):
    """Each view's outputs from a predictor that knows of no views, turned back."""
    found = []
    for mirrored, turns in BY_HAND[views]:
        seen = outputs(predictor, np.rot90(np.fliplr(image) if mirrored else image, turns).copy())
        if predictor.task == "segmentation":
            seen = {name: np.rot90(x, -turns, (-2, -1)) for name, x in seen.items()}
            seen = {name: x[..., ::-1] if mirrored else x for name, x in seen.items()}
        found.append(seen)
    return found


def assert_pooled(found, by_view):
    p = np.concatenate([view["members"] for view in by_view]).astype(float)
    information = entropy(p.mean(0)) - entropy(p, axis=1).mean(0)
    np.testing.assert_allclose(found["members"], p, atol=2e-5)
    np.testing.assert_allclose(found["probabilities"], p.mean(0), atol=2e-5)
    np.testing.assert_allclose(found["epistemic"], information, atol=2e-6, rtol=1e-3)
    np.testing.assert_allclose(found["variance"], p.var(0).sum(0), atol=1e-7, rtol=1e-2)
    np.testing.assert_allclose(found["novelty"], by_view[0]["novelty"], rtol=1e-3)


@pytest.mark.parametrize(
    ("views", "backend"), [(2, "torch"), (4, "torch"), (8, "torch"), (8, "onnx")]
)
def test_each_member_in_each_view_is_a_member(run, views, backend):
    predictor = load(run, views=views, backend=backend)
    assert (predictor.settings.views, len(predictor.members)) == (views, 3 * views)
    assert_pooled(outputs(predictor, IMAGE), by_hand(load(run), IMAGE, views))


def test_a_classifier_sees_the_photo_turned(classifier):
    plain = load(classifier)
    photo = draw_field(plain.settings.tile, plain.settings.tile, 7)[0]  # So none is resized.
    assert_pooled(outputs(load(classifier, views=8), photo), by_hand(plain, photo, 8))


def test_a_student_adds_the_views_disagreement_to_its_own_uncertainty(monkeypatch):
    monkeypatch.chdir(SAVED / "student")
    image = IMAGE[:21, :29]
    by_view, found = by_hand(load("."), image, 4), outputs(load(".", views=4), image)
    p = np.stack([view["probabilities"] for view in by_view]).astype(float)
    own = np.mean([view["epistemic"] for view in by_view], 0)
    between = entropy(p.mean(0)) - entropy(p, axis=1).mean(0)
    np.testing.assert_allclose(found["epistemic"], own + between, atol=2e-6, rtol=1e-3)


def test_views_have_their_own_signature_and_settings_and_cost(run):
    plain, two, four = (load(run, views=views) for views in (1, 2, 4))
    assert len({plain.signature, two.signature, four.signature}) == 3
    assert plain.differences(four.settings) == ["views"]
    backbone = load_backbone(plain.run)
    assert measure_cost(two, backbone).flops == 2 * measure_cost(plain, backbone).flops
    with pytest.raises(UserError, match=r"predict\.views.*1, 2, 4 or 8"):
        load(run, views=3)


def test_one_network_is_scored_calibrated_and_mapped_as_an_ensemble(data, models, tmp_path):
    settings = tiny.settings(data, models["vit"], "method={name: lora}", "predict.views=2")
    run = tmp_path / "run"
    agriuq.train(settings, run)
    agriuq.calibrate(run)
    metrics = agriuq.evaluate(run, out=tmp_path / "scores")
    named = [(member["member"], member["view"]) for member in metrics["members"]]
    assert named == [(1, "as it is"), (1, "mirrored")]
    assert metrics["uncertainty"]["epistemic"] > 0 and metrics["calibration"]["views"] == 2
    assert not any("member" in note or "deterministic" in note for note in metrics["notes"])

    plain = agriuq.evaluate(run, out=tmp_path / "plain", overrides={"predict.views": 1})
    assert plain["uncertainty"]["epistemic"] == 0 and plain["calibration"] is None
    assert any("calibrated with predict.views=2" in note for note in plain["notes"])

    (summary,) = agriuq.predict(run, [tiny.save(tmp_path / "a.png", IMAGE)], tmp_path / "maps")
    assert summary["settings"]["views"] == 2 and summary["review_fraction"] is not None


def test_a_calibration_holds_for_its_own_views_alone(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    agriuq.calibrate(run, overrides={"predict.views": 2})
    plain, turned = load(run), load(run, views=2)
    assert plain.calibration is plain.backend.temperature is None and len(plain.notes) == 1
    assert turned.calibration.views == 2 and not turned.notes
    assert LoadOptions().as_calibrated(plain.run).load(run).calibration == turned.calibration

    found, uncalibrated = outputs(turned, IMAGE), load(run, views=2, calibrated=False)
    p = outputs(uncalibrated, IMAGE)["members"].astype(float)
    np.testing.assert_allclose(found["uncalibrated"], p.mean(0), atol=1e-5)
    p **= 1 / turned.calibration.temperature
    scaled = p / p.sum(1, keepdims=True)
    np.testing.assert_allclose(found["probabilities"], scaled.mean(0), atol=1e-5)


@pytest.mark.slow
def test_an_exported_graph_holds_the_views(data, models, tmp_path):
    settings = tiny.settings(data, models["lite"], "method={name: lora}", "predict.views=4")
    run, file = tmp_path / "run", tmp_path / "model.onnx"
    agriuq.train(settings, run)
    tiny.cli("export", run, "--out", file, "--size", "51x37")
    names = ["probabilities", "epistemic", "variance", "novelty"]
    arrays = onnxruntime.InferenceSession(file).run(names, {"image": IMAGE[None]})
    expected = outputs(load(run), IMAGE)
    assert expected["members"].shape[0] == 4
    for name, (found,) in zip(names, arrays, strict=True):
        np.testing.assert_allclose(found, expected[name], atol=1e-5, rtol=1e-3)

    tiny.cli("export", run, "--out", file, "--for", "deepness")
    tile = draw_field(64, 64, 3)[0]
    tiles = np.float32(tile / 255).transpose(2, 0, 1)[None]
    ((found,),) = onnxruntime.InferenceSession(file).run(None, {"image": tiles})
    np.testing.assert_allclose(found, outputs(load(run), tile)["probabilities"], atol=1e-5)
