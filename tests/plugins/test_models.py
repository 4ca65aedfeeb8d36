"""A user's plain network, under every method."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import agriuq
from agriuq import UserError
from agriuq.demo.field import draw_field
from agriuq.methods.adapters.core import adapters_in
from agriuq.methods.members import member_tensors, select
from agriuq.methods.objective import mean_prediction
from agriuq.methods.table import METHODS
from agriuq.models.families import build_model
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from agriuq.training import loop
from agriuq.training.building import apply_method
from agriuq.training.train import train
from tests import tiny

MINE = {"family": "mine"}
PHOTO, LABELS = draw_field(70, 90, 502)


def block(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def chain(bands, classes):
    return nn.Sequential(block(bands, 8, 2), block(8, 8, 2), nn.Conv2d(8, classes, 1))


class UNet(nn.Module):
    """It has a skip, dropout, a random buffer, a view, and a second output after the first."""

    def __init__(self, bands, classes):
        super().__init__()
        self.down, self.deep = block(bands, 8, 2), block(8, 8, 2)
        self.up, self.fuse = nn.ConvTranspose2d(8, 8, 2, 2), block(16, 8)
        self.drop, self.out = nn.Dropout2d(0.1), nn.Conv2d(8, classes, 1)
        self.aux = nn.Conv2d(8, classes, 1)
        self.register_buffer("gains", 0.5 + torch.rand(8, 1, 1))

    def forward(self, x):
        skip = self.down(x) * self.gains
        deep = self.deep(skip)
        deep = deep.view(len(x), -1).view(deep.shape)
        fused = self.fuse(torch.cat([self.up(deep), skip], 1))
        return {"aux": self.aux(deep), "out": self.out(self.drop(fused)), "late": self.aux(skip)}


class Lambda(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def after(function):
    return lambda b, c: Lambda(lambda m, x: function(m.net(x)), net=chain(b, c))


def tokens(m, x):
    cells = m.embed(x)
    mixed = m.mix(cells.flatten(2).mT).mT.unflatten(2, cells.shape[2:])
    return m.out(mixed.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def transformer(bands, classes):
    mix = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return Lambda(tokens, embed=nn.Conv2d(bands, 8, 14, 14), mix=mix, out=nn.Linear(8, classes))


def deep(bands, classes):
    """Its skip fits only sides that are multiples of 64."""
    return Lambda(
        lambda m, x: m.out(m.a(x) + F.interpolate(m.b(F.avg_pool2d(x, 64)), scale_factor=64)),
        a=nn.Conv2d(bands, 4, 1),
        b=nn.Conv2d(bands, 4, 1),
        out=nn.Conv2d(4, classes, 1),
    )


def functional(bands, classes):
    return Lambda(
        lambda m, x: m.out(F.conv2d(x, m.a.weight, m.a.bias).relu()),
        a=nn.Conv2d(bands, 8, 1),
        out=nn.Conv2d(8, classes, 1),
    )


def unusual(bands, classes):
    """It has a lazy layer, a parametrised one, and one that it calls twice."""
    twice, bounded = nn.Conv2d(8, 8, 1), nn.utils.parametrizations.spectral_norm(nn.Conv2d(8, 8, 1))
    layers = nn.LazyConv2d(8, 4, 4), bounded, twice, nn.ReLU(), twice
    return nn.Sequential(*layers, nn.ConvTranspose2d(8, classes, 2, 2))


def prepared(build, *assignments, **options):
    agriuq.register_model("mine", build, **options)
    config = tiny.config("data", MINE, *assignments)
    return apply_method(build_model(config.model, 3, config.task), config)


@pytest.fixture
def trained_models(monkeypatch):
    """The networks as training left them, which never went through a file."""
    models, run = [], loop.TrainingLoop.run

    def keep(self, model, *arguments):
        run(self, model, *arguments)
        models.append(copy.deepcopy(model).eval())

    monkeypatch.setattr(loop.TrainingLoop, "run", keep)
    return models


@pytest.mark.parametrize(
    ("build", "method"),
    [
        *((UNet, method) for method in METHODS),
        (transformer, "lora_ensemble"),
        (functional, "st_lora"),
        (unusual, "deep_ensemble"),
        (unusual, "st_lora"),
    ],
)
def test_a_loaded_run_is_the_network_that_was_trained(
    build, method, data, tmp_path, trained_models
):
    agriuq.register_model("mine", build)
    config = tiny.config(data, MINE, f"method.name={method}", "train.steps=4")
    run = train(config, tmp_path / "run", device="cpu")
    members = load_members(run)
    images = torch.rand(2, 3, 50, 70)
    last = run.manifest.members[-1]
    with torch.no_grad():
        expected = select(trained_models[-1], last.place, last.seed, merge=False)(images)
        torch.testing.assert_close(members[-1](images), expected, atol=1e-4, rtol=1e-4)
    prediction = agriuq.load(run.path).predict(PHOTO)
    assert prediction.classes.shape == LABELS.shape and np.isfinite(prediction.novelty).all()
    assert len(members) == 1 or prediction.epistemic.max() > 0


@pytest.mark.parametrize(
    "build",
    [
        chain,
        deep,
        after(lambda logits: (logits, logits.mean())),
        after(lambda logits: SimpleNamespace(logits=logits)),
    ],
)
def test_the_logits_are_the_networks_own_on_images_of_any_size(build):
    model = prepared(build, "method.name=single").eval()
    images = torch.rand(2, 3, 64, 128)
    output = model.network(images)
    logits = output[0] if isinstance(output, tuple) else getattr(output, "logits", output)
    expected = F.interpolate(logits, (64, 128), mode="bilinear").log_softmax(1)
    torch.testing.assert_close(model(images), expected)
    assert model(images[..., :33, :70]).shape == (2, 3, 33, 70)


def test_the_default_method_learns_and_the_run_is_calibrated_and_mapped(data, tmp_path):
    agriuq.register_model("mine", UNet)
    config = tiny.config(data, MINE, "train.steps=80", "train.exposure=0", "method.policies=basic")
    run = train(config, tmp_path / "run", device="cpu").path
    classes = agriuq.load(run).predict(PHOTO).classes
    found, true = classes > 0, LABELS > 0
    assert (found & true).sum() / (found | true).sum() > 0.7
    tiny.write_raster(tmp_path / "field.tif", PHOTO)
    tiny.cli("calibrate", run)
    tiny.cli("predict", run, tmp_path / "field.tif", "--out", tmp_path)
    cover = tiny.read_json(tmp_path / "field_summary.json")["cover"]
    assert cover["soil"] == pytest.approx(1 - true.mean(), abs=0.06)


def test_a_network_can_be_a_student(run, tmp_path):
    agriuq.register_model("mine", chain)
    own = {"model.family": "mine", "train.steps": 2, "train.crop": 64, "predict.tile": 64}
    agriuq.distill(run, out=tmp_path / "student", overrides=own)
    assert agriuq.load(tmp_path / "student").predict(PHOTO).epistemic.max() > 0


def with_backbone(file):
    def build(bands, classes):
        network = chain(bands, classes)
        if file.exists():
            network[0].load_state_dict(torch.load(file, weights_only=True))
        return network

    return build


def save_backbone(file):
    backbone = block(3, 8, 2)
    nn.init.normal_(backbone[1].weight, 1, 0.1)
    torch.save(backbone.state_dict(), file)


def test_loaded_weights_are_adapted_and_stored_and_new_ones_train_in_full(data, tmp_path):
    save_backbone(file := tmp_path / "backbone.pt")
    model = prepared(with_backbone(file))
    assert adapters_in(model) == [model.network[0][0]]
    trained = {key for key, tensor in member_tensors(model).items() if tensor.requires_grad}
    assert {key for key in trained if not model.is_new(key)} == {
        "encoder.conv0.A",
        "encoder.conv0.B",
    }
    assert {"encoder.conv1.weight", "encoder.norm1.weight", "head.conv0.weight"} <= trained
    run = train(tiny.config(data, MINE), tmp_path / "run", device="cpu").path
    before = agriuq.load(run).predict(PHOTO).probabilities
    file.unlink()
    np.testing.assert_array_equal(agriuq.load(run).predict(PHOTO).probabilities, before)


def test_eval_mode_holds_the_loaded_layers_alone(tmp_path):
    save_backbone(file := tmp_path / "backbone.pt")
    loaded, new, _ = prepared(with_backbone(file), "method.eval_mode=true").network
    assert not (loaded[1].training or loaded[2].training)
    assert loaded[0].training and new[1].training  # The first is the adapter.


def test_what_the_user_freezes_is_the_same_in_every_member(data, tmp_path, trained_models):
    def build(bands, classes):
        network = chain(bands, classes)
        network[0][0].requires_grad_(False)
        return network

    agriuq.register_model("mine", build)
    run = train(tiny.config(data, MINE, "method.name=deep_ensemble"), tmp_path / "run")
    first, *others = (m.network[0][0].weight for m in [*trained_models, *load_members(run)])
    assert len(others) == 3 and all(first.equal(other) for other in others)
    assert not trained_models[0].network[1][0].weight.equal(trained_models[1].network[1][0].weight)


def test_training_changes_no_module_of_the_users(data, tmp_path):
    network = chain(3, 3)
    before = copy.deepcopy(network.state_dict())
    agriuq.register_model("mine", lambda bands, classes: network)
    train(tiny.config(data, MINE, "method.name=single"), tmp_path / "run", device="cpu")
    torch.testing.assert_close(network.state_dict(), before)


def test_resuming_is_exact_and_refuses_other_loaded_weights(data, tmp_path, monkeypatch):
    save_backbone(file := tmp_path / "backbone.pt")
    agriuq.register_model("mine", with_backbone(file))
    config = tiny.config(data, MINE)
    whole = train(config, tmp_path / "whole", device="cpu")
    step = loop.TrainingLoop._step

    def interrupted(self, objective, optimizer, number, *arguments):
        if number == 5:
            raise KeyboardInterrupt
        return step(self, objective, optimizer, number, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.TrainingLoop, "_step", interrupted)
        train(config, tmp_path / "run", device="cpu")
    original = file.read_bytes()
    save_backbone(file)
    with pytest.raises(UserError, match=r"family mine has changed .* frozen weights"):
        train(config, tmp_path / "run", resume=True, device="cpu")
    file.write_bytes(original)
    assert train(config, tmp_path / "run", resume=True, device="cpu").files == whole.files


def test_a_classifier_of_one_size(photos, tmp_path):
    def build(bands, classes):
        layers = nn.Flatten(), nn.Linear(8 * 10 * 10, 8), nn.ReLU(), nn.Linear(8, classes)
        return nn.Sequential(block(bands, 8, 4), *layers)

    config = [*tiny.CLASSIFY, "train.steps=40", "train.batch_size=6", "train.colour_cast=0"]
    agriuq.register_model("mine", build)
    with pytest.raises(UserError, match="one size only, give that to register_model as side"):
        train(tiny.config(photos, MINE, *config), tmp_path / "run", device="cpu")
    agriuq.register_model("mine", build, side=40)
    run = train(tiny.config(photos, MINE, *config), tmp_path / "run", device="cpu")
    predictor = agriuq.load(run.path)
    found = [int(predictor.predict(tiny.draw_photo(label, 99)).classes) for label in range(3)]
    assert len(set(found)) == 3


def test_a_missing_or_changed_network_is_named(data, tmp_path, forget):
    agriuq.register_model("mine", chain)
    run = train(tiny.config(data, MINE), tmp_path / "run", device="cpu").path
    agriuq.register_model("mine", after(lambda logits: 2 * logits))
    with pytest.raises(UserError, match=r"family mine has changed .* other outputs"):
        agriuq.load(run)
    agriuq.register_model("mine", UNet)
    with pytest.raises(UserError, match=r"family mine has changed .* do not fit"):
        agriuq.load(run)
    forget()
    assert [str(p) for p in Run.open(run).manifest.plugins] == [f"family mine, from {__name__}"]
    assert "not installed here" in " ".join(tiny.cli("info", run).out.split())
    with pytest.raises(UserError, match=f"needs the family mine.* import {__name__} first"):
        agriuq.load(run)


def tied(bands, classes):
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1))
    network[1].weight = network[0].weight
    return network


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, c: None, "is a NoneType"),
        (lambda b, c: 1 / 0, r"could not be built .*ZeroDivisionError"),
        (lambda b, c: chain(b, 1), r"returns \(2, 1, 24, 40\) .* needs \(2, 3, rows, columns\)"),
        (lambda b, c: chain(5, c), r"fails on images \(2, 3, 96, 160\)"),
        (lambda b, c: nn.Conv2d(b, c, 3), "does not cover them evenly"),
        (lambda b, c: chain(b, c).requires_grad_(False), "no parameter to train"),
        (after(lambda x: x.mean((2, 3))), r"returns \(2, 3\) .* segmentation"),
        (after(lambda x: x.softmax(1)), "returns probabilities"),
        (after(torch.sigmoid), "returns probabilities"),
        (after(lambda x: x.argmax(1)), r"returns torch\.int64"),
        (after(torch.Tensor.detach), "without a gradient"),
        (after(lambda x: x * torch.inf), "NaN or infinity"),
        (after(lambda x: {"a": x, "b": x}), "Name its logits"),
        (after(F.dropout), "other logits each time"),
        (
            lambda b, c: Lambda(lambda m, x: m.a(x) * m.t, a=chain(b, c), t=torch.rand(())),
            "register_buffer",
        ),
        (tied, "one parameter in two layers"),
    ],
)
def test_a_network_that_breaks_the_contract_is_refused(build, message):
    with pytest.raises(UserError, match=f"model.family: the network mine .*{message}"):
        prepared(build)


def listed(bands, classes):
    first = nn.Conv2d(bands, 8, 1)
    return Lambda(
        lambda m, x: m.out(m.all[0](x)), a=first, all=[first], out=nn.Conv2d(8, classes, 1)
    )


@pytest.mark.parametrize(
    ("build", "method", "cause", "suits"),
    [
        (lambda b, c: nn.Conv2d(b, c, 1), "st_lora", "finds none", "deep_ensemble"),
        (functional, "sve", "without calling them", "st_lora"),
        (listed, "lora", "plain list", "single"),
    ],
)
def test_a_method_that_does_not_suit_is_refused_with_those_that_do(build, method, cause, suits):
    with pytest.raises(UserError, match=f"{method} does not suit .*{cause}") as refusal:
        prepared(build, f"method.name={method}")
    others = str(refusal.value).partition("suit it: ")[2].rstrip(".").split(", ")
    assert suits in others and not {method, "lora_ensemble"} & {*others}
    model = prepared(build, f"method.name={suits}")
    assert mean_prediction(model, torch.rand(1, 3, 32, 32)).shape == (1, 3, 32, 32)


def test_options_reach_the_function_and_weights_are_refused():
    def build(bands, classes, width):
        return nn.Sequential(nn.Conv2d(bands, width, 1), nn.Conv2d(width, classes, 1))

    assert prepared(build, "model.options.width=5").network[0].out_channels == 5
    with pytest.raises(UserError, match=r"model\.weights .* mean nothing"):
        prepared(chain, "model.weights=resnet18")
