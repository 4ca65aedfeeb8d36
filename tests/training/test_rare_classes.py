import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.class_weight import compute_class_weight

from agriuq import UserError
from agriuq.datasets.survey import survey
from agriuq.models import build_model
from agriuq.training.batches import Batches, TrainingImages
from agriuq.training.train import train
from agriuq.training.weighting import class_weights
from tests import tiny


def test_balanced_weights_are_scikit_learn_s_and_named_ones_keep_their_ratio(data):
    found = survey(config := tiny.config(data, {}, "train.class_weights=Balanced"))
    labels = np.concatenate([sample.load().labels.ravel() for sample in found.splits["train"]])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(class_weights(config.train, found), expected, rtol=1e-5)
    weights = class_weights(tiny.config(data, {}, "train.class_weights={weed: 4}").train, found)
    assert (weights / weights[0]).tolist() == [1, 1, 4]
    with pytest.raises(UserError, match="Did you mean weed"):
        class_weights(tiny.config(data, {}, "train.class_weights={weeds: 4}").train, found)


def test_the_weighted_loss_is_torch_s(data, models):
    model = build_model(tiny.config(data, models["vit"]).model, 3).eval()
    images, labels = torch.rand(2, 3, 28, 28), torch.randint(3, (2, 28, 28))
    model.weigh_classes(weights := torch.tensor([0.5, 1, 4]))
    expected = F.nll_loss(model(images), labels, weights, reduction="sum") / labels.numel()
    torch.testing.assert_close(model.loss(images, labels), expected)


@pytest.mark.parametrize("family", ["vit", "mask2former"])
def test_weights_reach_training(family, data, models, tmp_path):
    def first_loss(weights):
        more = "method.name=single", "train.steps=1", f"train.class_weights={weights}"
        run = train(tiny.config(data, models[family], *more), tmp_path / weights, device="cpu")
        return tiny.read_csv(run.path / "log.csv")[0]["loss"]

    assert first_loss("none") != first_loss("balanced")


def test_sampling_shows_a_rare_class_often(tmp_path):
    for number in range(10):
        labels = np.zeros((128, 128), np.uint8)
        labels[40:60], labels[:3, :3] = 1, 2 * (number == 0)
        for split in ("train", "val")[: 1 + (number == 0)]:
            tiny.save(tmp_path / f"images/{split}/{number}.png", np.dstack([labels] * 3))
            tiny.save(tmp_path / f"masks/{split}/{number}.png", labels)

    def share(rare):
        config = tiny.config(tmp_path, {}, f"train.rare_sampling={rare}", "train.batch_size=300")
        _, labels = Batches(TrainingImages(survey(config), 32), config, "basic", 32)[0]
        return (labels == 2).flatten(1).any(1).float().mean()

    assert share(0) < 0.02 and share(0.6) == pytest.approx(0.6 / 3, abs=0.06)
