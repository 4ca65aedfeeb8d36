import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from sklearn.utils.class_weight import compute_class_weight

from agriuq import UserError
from agriuq.models.families import build_model
from agriuq.models.heads import dice_loss
from agriuq.training.batches import LabelledBatches, TrainingImages
from agriuq.training.building import class_weights
from agriuq.training.image_cache import ImageCache
from agriuq.training.train import train
from tests import tiny


def test_balanced_weights_are_scikit_learn_s_and_named_ones_keep_their_ratio(data):
    found = tiny.check_dataset(config := tiny.config(data, {}, "train.class_weights=Balanced"))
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
    torch.testing.assert_close(model.loss(images, {"classes": labels}), expected)


def test_dice_on_sure_predictions_is_scikit_learn_s_f1_without_the_ignored():
    labels, said = torch.randint(3, (2, 2, 900, 900), generator=torch.Generator().manual_seed(0))
    said[0], labels[1, :300] = labels[0], 255
    kept = labels != 255
    f1 = f1_score(labels[kept], said[kept], average="macro")
    log_p = F.one_hot(said).movedim(-1, 1).float().log()
    assert dice_loss(log_p, labels).item() == pytest.approx(1 - f1, abs=1e-4)
    assert dice_loss(log_p, torch.full_like(labels, 255)) == 0


def test_dice_does_not_reward_being_sure_of_a_toss():
    labels = (torch.arange(1000) < 300).long().expand(1, 200, -1)
    guesses = torch.linspace(0.05, 0.95, 19)
    maps = (torch.stack([1 - p, p]).view(1, 2, 1, 1).expand(-1, -1, 200, 1000) for p in guesses)
    best = guesses[np.argmin([dice_loss(p.log(), labels) for p in maps])]
    assert 0.2 < best < 0.5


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
        images = TrainingImages(tiny.check_dataset(config), ImageCache(tmp_path, 32))
        labels = LabelledBatches(images, config, "basic", 32)[0][1]["classes"]
        return (labels == 2).flatten(1).any(1).float().mean()

    assert share(0) < 0.02 and share(0.6) == pytest.approx(0.6 / 3, abs=0.06)
