"""A user's methods, losses, policies and shifts, and the rules of registering."""

import albumentations as A
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import agriuq
from agriuq import UserError
from agriuq.datasets.base import Example
from agriuq.models.heads import CLASSES, LOSSES
from agriuq.run.networks import load_members, read_tensors
from agriuq.run.saved_run import Run
from agriuq.shifts.table import apply_shift
from agriuq.training.augmentation import build_policy
from agriuq.training.building import new_model
from agriuq.training.loop import TrainingLoop
from agriuq.training.train import train
from tests import tiny

MINE = {"family": "mine"}


def network(bands, classes):
    return nn.Sequential(nn.Conv2d(bands, 8, 2, 2), nn.ReLU(), nn.Conv2d(8, classes, 1))


class Gains(nn.Module):
    def __init__(self, weight, sigma):
        super().__init__()
        self.inner = nn.ParameterDict({"g": 1 + sigma * torch.randn(len(weight), 1)})

    def forward(self, weight):
        return self.inner["g"] * weight


@pytest.mark.parametrize("members", ["snapshots", "independent", "together"])
def test_each_member_has_the_weight_that_the_users_module_gives(members, data, tmp_path):
    agriuq.register_model("mine", network)
    agriuq.register_method("gains", Gains, members=members, defaults={"method.sigma": 0.5})
    run = train(tiny.config(data, MINE, "method.name=gains"), tmp_path / "run", device="cpu")
    frozen = read_tensors(run, run.manifest.shared)["encoder.conv0.weight"]
    gains = [read_tensors(run, m)["encoder.conv0.own_inner_g"][m.place] for m in run.members()]
    assert not gains[0].equal(gains[1]) and gains[0].std() > 0.2
    for member, own in zip(load_members(run), gains, strict=True):
        torch.testing.assert_close(member.network[0].weight, own[..., None, None] * frozen)


def test_independent_runs_of_adapters_share_their_random_frozen_weights(data):
    agriuq.register_model("mine", network)
    agriuq.register_method("gains", Gains, members="independent")
    config = tiny.config(data, MINE, "method.name=gains")
    report = tiny.check_dataset(config)
    one, other = (new_model(config, report, index).network[0].weight for index in (0, 1))
    assert one.equal(other)


def test_independent_runs_all_continue_on_their_parents_frozen_weights(data, tmp_path, monkeypatch):
    agriuq.register_model("mine", network)
    agriuq.register_method("gains", Gains, members="independent")
    settings = tiny.settings(data, MINE, "method.name=gains", "train.steps=2")
    parent = Run.open(agriuq.train(settings, tmp_path / "a"))
    frozen, run = [], TrainingLoop.run

    def recording(self, model, *arguments):
        frozen.append(model.network[0].base.weight)
        run(self, model, *arguments)

    monkeypatch.setattr(TrainingLoop, "run", recording)
    agriuq.train(settings, tmp_path / "b", overrides={"seed": 5}, from_run=parent.path)
    saved = read_tensors(parent, parent.manifest.shared)["encoder.conv0.weight"]
    assert len(frozen) == 2 and all(weight.equal(saved) for weight in frozen)


def test_draws_of_a_random_module_on_a_built_in_family(data, models, tmp_path, forget):
    agriuq.register_method("drop", lambda _: nn.Dropout(0.5), members="draws", trains_all=True)
    run = train(tiny.config(data, models["vit"], "method.name=drop"), tmp_path / "run")
    one, other, again, _ = (m.tensors() for _ in range(2) for m in load_members(run))
    (mean,) = (m.tensors() for m in load_members(run, deterministic=True))
    key = next(key for key in one if not one[key].equal(other[key]))
    assert one[key].equal(again[key]) and 0.4 < (one[key] == 0).float().mean() < 0.6
    torch.testing.assert_close(one[key], 2 * mean[key] * (one[key] != 0))
    forget()
    with pytest.raises(UserError, match="needs the method drop"):
        agriuq.load(run.path)


def test_a_run_predicts_without_its_loss_its_policy_and_a_method_of_no_adapters(
    data, models, tmp_path, forget
):
    agriuq.register_method("plain", members="independent")
    agriuq.register_loss("mine", nn.CrossEntropyLoss(ignore_index=255))
    agriuq.register_policy("sharp", [A.Sharpen()])
    own = "method.name=plain", "train.loss=mine", "method.policies=sharp", "train.steps=2"
    run = train(tiny.config(data, models["vit"], *own, "train.workers=1"), tmp_path / "run")
    assert [plugin.kind for plugin in run.manifest.plugins] == ["method", "loss", "policy"]
    forget()
    assert agriuq.load(run.path).predict(np.zeros((40, 40, 3), np.uint8)).classes.shape == (40, 40)


def test_a_module_of_the_wrong_shape_is_refused(data, tmp_path):
    agriuq.register_model("mine", network)
    agriuq.register_method("flat", lambda _: nn.Flatten(0))
    with pytest.raises(UserError, match=r"flat does not suit .* of the shape \(8, 12\)"):
        train(tiny.config(data, MINE, "method.name=flat"), tmp_path / "run")


@pytest.fixture
def with_loss(data):
    def build(loss, *assignments, model=MINE):
        agriuq.register_model("mine", network)
        agriuq.register_loss("mine", loss)
        config = tiny.config(data, model, "train.loss=mine", *assignments)
        return new_model(config, tiny.check_dataset(config), 0)

    return build


def test_a_loss_takes_the_place_of_cross_entropy(with_loss):
    def smooth(logits, labels, class_weights=None):
        return F.cross_entropy(logits, labels, class_weights, ignore_index=255, label_smoothing=0.3)

    model = with_loss(smooth, "train.class_weights={weed: 3}", "train.dice=0")
    images, labels = torch.rand(2, 3, 32, 32), torch.randint(3, (2, 32, 32))
    weights = model.class_head.class_weights
    assert weights[2] == pytest.approx(3 * weights[0])
    expected = smooth(model(images), labels, weights)
    torch.testing.assert_close(model.loss(images, {CLASSES: labels}), expected)
    assert model.loss(images, {CLASSES: labels * 0 + 255}) == 0


def test_stacked_members_each_get_their_own_loss():
    agriuq.register_loss("worst", lambda logits, labels: logits.max())
    log_p = torch.tensor([[1.0], [2], [3], [8]])
    assert LOSSES["worst"](log_p, torch.zeros(4), None, 2) == (2 + 8) / 2


@pytest.mark.parametrize(
    ("loss", "assignment", "message"),
    [
        (F.cross_entropy, "seed=0", "ignore_index=255"),
        (lambda logits, labels: logits, "seed=0", "one number"),
        (lambda logits, labels: logits.log().sum(), "seed=0", "no finite gradient"),
        (lambda logits, labels: logits.sum(), "train.class_weights=balanced", "cannot reach"),
        (lambda logits, labels: logits.sum(), "train.loss=mien", "no loss mien"),
    ],
)
def test_a_loss_that_would_fail_is_refused_before_training(loss, assignment, message, with_loss):
    with pytest.raises(UserError, match=message):
        with_loss(loss, assignment)


def test_a_family_with_its_own_loss_refuses_another(with_loss, models):
    with pytest.raises(UserError, match="mask2former has a loss of its own"):
        with_loss(lambda logits, labels: logits.sum(), model=models["mask2former"])


@pytest.mark.parametrize(
    "given", [[A.InvertImg(p=1)], A.InvertImg(p=1), lambda _: A.InvertImg(p=1)]
)
def test_a_policy_changes_the_crops(given):
    agriuq.register_policy("invert", given)
    changed = build_policy("invert")(image=np.full((8, 8, 3), 0.25, np.float32), keypoints=[])
    assert (changed["image"] == 0.75).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [([A.Normalize()], "range"), ([A.Resize(64, 64)], "shape"), ([np.flip], "other things")],
)
def test_a_policy_that_would_spoil_the_crops_is_refused(given, message):
    agriuq.register_policy("bad", given)
    with pytest.raises(UserError, match=f"policy bad .*{message}"):
        build_policy("bad")


def test_a_shift_gets_its_level_and_a_generator_if_it_asks():
    agriuq.register_shift("dim", lambda image, level: image / level, [2, 4])
    agriuq.register_shift("flicker", lambda image, _, random: image * random.random())
    grey = Example(np.full((4, 4, 3), 200, np.uint8), np.zeros((4, 4)), np.ones((4, 4), bool), None)
    assert (apply_shift(grey, "dim", 2, np.random.default_rng(1)).pixels == 50).all()
    flickered = apply_shift(grey, "flicker", 5, np.random.default_rng(1)).pixels
    assert (flickered == round(200 * np.random.default_rng(1).random())).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image, _: 255 * image, "values up to 255"),
        (lambda image, _: image[::2], r"returns float32 \(32, 96, 3\)"),
        (lambda image, _: image * np.random.rand(), "another image each time"),
        (lambda image: image, r"arguments of change\(image, level\)"),
    ],
)
def test_a_shift_that_would_spoil_the_scores_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        agriuq.register_shift("bad", change)


def test_a_name_is_spelt_as_in_a_config_and_only_ones_own_is_replaced():
    agriuq.register_loss("My-Loss", F.l1_loss)
    agriuq.register_loss("my_loss", F.mse_loss)
    assert LOSSES["my_loss"].function is F.mse_loss
    for name, message in ("Dice", "already a loss dice"), ("../x", "cannot name a loss"):
        with pytest.raises(UserError, match=message):
            agriuq.register_loss(name, F.l1_loss)
    with pytest.raises(UserError, match=r"function build\(bands, classes\), and not a Sequential"):
        agriuq.register_model("mine", network(3, 3))
