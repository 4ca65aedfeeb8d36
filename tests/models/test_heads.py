"""A new head needs no change to the loop, the back ends, the sliding window or export."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.inference.export import export
from agriuq.models.families import build_model
from agriuq.models.heads import HEADS, LOSSES, Head
from agriuq.training import train as training
from agriuq.training.batches import LabelledBatches
from tests import tiny

IMAGE = draw_field(70, 100, 77)[0]


def colour_shares(image):
    """The shares of red and of green in each pixel, `(2, height, width)`."""
    image = np.moveaxis(image, -1, 0) + np.float32(1e-3)
    return image[:2] / image.sum(0)


class Colours(Head):
    """It learns `colour_shares`, and gives the members' mean and the range of their green."""

    name, channels, shapes = "colours", 2, {"shares": (2,), "green_range": ()}

    def activate(self, logits):
        return logits.sigmoid()

    def loss(self, outputs, targets, sets, weight):
        return 100 * F.mse_loss(outputs["colours"], targets["true_shares"])

    def merge(self, members):
        shares = torch.stack([member["colours"] for member in members])
        green = shares[:, :, 1]
        return {"shares": shares.mean(0), "green_range": green.amax(0) - green.amin(0)}


@pytest.fixture(scope="module")
def trained(data, models, tmp_path_factory):
    """The test supplies the head, its target, and the wish for it, which no config key has yet."""
    view, new_model = LabelledBatches._view, training.new_model

    def with_shares(self, draw):
        image, targets = view(self, draw)
        return image, targets | {"true_shares": colour_shares(image)}

    def with_head(config, report, run_index, *_, **__):
        return new_model(config, report, run_index, heads=["colours"])

    with pytest.MonkeyPatch.context() as registry:
        registry.setattr(HEADS, "_entries", dict(HEADS))
        HEADS["colours"] = Colours()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LabelledBatches, "_view", with_shares)
            patch.setattr(training, "new_model", with_head)
            more = "train.steps=40", "train.head_lr=0.02", "method.blocks=1"
            config = tiny.config(data, models["vit"], *more)
            run = training.train(config, tmp_path_factory.mktemp("run"), device="cpu")
        yield run.path


def blended(run, backend, image):
    predictor = agriuq.load(run, backend=backend, precision="fp32").without_white_balance()
    (chunk,) = predictor.stream(predictor.input_spec.read_array(image))
    return chunk.outputs


def test_the_loop_teaches_it_and_the_sliding_window_blends_it(trained):
    found, truth = blended(trained, "torch", IMAGE), colour_shares(IMAGE)
    assert found["shares"].shape == (2, 70, 100) and found["green_range"].mean() > 0
    assert np.corrcoef(found["shares"][1].ravel(), truth[1].ravel())[0, 1] > 0.7
    assert np.abs(found["shares"] - truth).mean() < 0.04
    np.testing.assert_allclose(found["probabilities"].sum(0), 1, atol=1e-5)


def test_the_torch_back_end_merges_the_members_as_the_head_says(trained):
    ensemble = agriuq.load(trained, backend="torch", precision="fp32").ensemble
    tiles = IMAGE[None, :56, :56] / np.float32(255)
    images = torch.from_numpy(tiles).permute(0, 3, 1, 2)
    first, second = (member.outputs(images)["colours"].numpy() for member in ensemble.members)
    found = ensemble.run(tiles)
    np.testing.assert_allclose(found["shares"], (first + second) / 2, atol=1e-6)
    np.testing.assert_allclose(found["green_range"], abs(first - second)[:, 1], atol=1e-6)


def test_the_compiled_back_end_gives_it_too(trained):
    found, expected = (blended(trained, backend, IMAGE) for backend in ("onnx", "torch"))
    for name in Colours.shapes:
        np.testing.assert_allclose(found[name], expected[name], atol=2e-5)


@pytest.mark.slow
def test_an_exported_frame_of_several_tiles_gives_it_too(trained, tmp_path):
    predictor = agriuq.load(trained, backend="torch", precision="fp32")
    frame = export(predictor, tmp_path / "frame.onnx", IMAGE.shape[:2])
    session = onnxruntime.InferenceSession(tmp_path / "frame.onnx")
    names = "classes probabilities confidence total aleatoric epistemic variance"
    names += " shares green_range novelty"
    assert [output.name for output in session.get_outputs()] == names.split()
    assert len(frame.tiles) > 1
    expected = blended(trained, "torch", IMAGE)
    for name in Colours.shapes:
        ((found,),) = session.run([name], {"image": IMAGE[None]})
        np.testing.assert_allclose(found, expected[name], atol=1e-4)


def test_a_head_that_is_unknown_is_refused(models):
    with pytest.raises(UserError, match="there is no head centre"):
        build_model(tiny.config("unused", models["vit"]).model, 3, heads=["centre"])


def test_a_registered_loss_counts_by_its_factor(models, monkeypatch):
    monkeypatch.setattr(LOSSES, "_entries", dict(LOSSES))
    LOSSES["soil"] = lambda log_p, *_: log_p[:, 0].mean()
    model = build_model(tiny.config("unused", models["vit"]).model, 3).eval()
    model.class_head.losses["soil"] = 0.5
    images, labels = torch.rand(2, 3, 28, 28), torch.randint(3, (2, 28, 28))
    expected = F.nll_loss(model(images), labels) + 0.5 * model(images)[:, 0].mean()
    torch.testing.assert_close(model.loss(images, {"classes": labels}), expected)
