"""Every row of the table goes through the one loop, run format and predictor."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import agriuq
from agriuq.adapters.core import Adapter
from agriuq.config import MethodConfig
from agriuq.demo.field import draw_field
from agriuq.hardware import choose_hardware
from agriuq.inference.ensemble import Ensemble
from agriuq.methods import METHODS, Method
from agriuq.methods.cycles import draws, joint, snapshots
from agriuq.methods.members import member_tensors, prepare, restore
from agriuq.metrics.scores import Scorer
from agriuq.models.base import Model, Origin
from agriuq.training.train import train
from agriuq.uncertainty import summarise, unpack
from tests import tiny


@pytest.mark.parametrize("name", METHODS)
def test_a_method_needs_only_its_name(name, data, models, tmp_path):
    run = train(tiny.config(data, models["segformer"], f"method.name={name}"), tmp_path)
    members = [load_file(tmp_path / member.file) for member in run.manifest.members]
    assert len(members) == (1 if name in ("single", "lora") else 2)
    for one, other in itertools.combinations(members, 2):
        assert not any(torch.equal(one[key], other[key]) for key in one if key.startswith("head"))
    assert any(key.endswith(".A") for key in members[0]) == name.endswith("lora")
    epistemic = agriuq.load(tmp_path).predict(draw_field(40, 50, 0)[0]).epistemic
    assert epistemic.any() == (len(members) > 1)


class Shrunk(Adapter):
    """Each row of the weight has a gain, which a penalty pulls towards 0."""

    def __init__(self, base, config):
        super().__init__(base)
        self.gain = nn.Parameter(torch.ones(len(base.weight), 1))

    def adapt(self, W0):
        return self.gain * W0

    def penalty(self):
        return 100 * self.gain.sum()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_new_adapter_is_one_class_and_one_row(family, data, models, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "shrunk", Method(Shrunk, snapshots))
    run = train(tiny.config(data, models[family], "method.name=shrunk"), tmp_path)
    tensors = load_file(tmp_path / run.manifest.members[-1].file)
    gains = torch.cat([tensor for key, tensor in tensors.items() if key.endswith(".gain")])
    assert (gains < 1).all()
    images = torch.rand(1, 3, 64, 64)
    merged, wrapped = (run.load_members(merge=merge)[-1](images) for merge in (True, False))
    torch.testing.assert_close(merged, wrapped)


class Noisy(Adapter):
    """A Gaussian around each weight."""

    def __init__(self, base, config):
        super().__init__(base)
        self.spread, self.noise = nn.Parameter(torch.tensor(0.05)), None

    def adapt(self, W0):
        return W0 + self.spread * (torch.randn_like(W0) if self.noise is None else self.noise)

    def select(self, place, generator):
        self.noise = torch.randn(self.base.weight.flatten(1).shape, generator=generator)


class Stacked(Adapter):
    """A gain for each member and row; while they train, the members lie along the batch."""

    def __init__(self, base, config):
        super().__init__(base)
        self.gains = nn.Parameter(1 + torch.randn(config.members, len(base.weight)))

    def forward(self, x):
        y = F.linear(x, self.base.weight).unflatten(0, (len(self.gains), -1))
        return (y * self.gains[:, None, None]).flatten(0, 1) + self.base.bias

    def adapt(self, W0):
        return self.gains[self.place, :, None] * W0

    def select(self, place, generator):
        self.place = place


@pytest.mark.parametrize(
    "row", [Method(Noisy, draws), Method(Stacked, joint)], ids=["draws", "joint"]
)
def test_one_set_of_tensors_can_stand_for_several_members(row, data, models, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "new", row)
    run = train(tiny.config(data, models["vit"], "method.name=new", "method.members=3"), tmp_path)
    assert len(list(tmp_path.glob("members/*"))) == 1
    images = torch.rand(1, 3, 28, 28)
    first, again = (torch.cat([member(images) for member in run.load_members()]) for _ in range(2))
    assert torch.equal(first, again) and len(first.unique(dim=0)) == 3
    if row.adapter is Stacked:
        together = run.load_members(merge=False)[0](images.expand(3, -1, -1, -1))
        torch.testing.assert_close(together, first)


def test_a_model_without_spatial_axes_goes_through_the_same_layers():
    class Classifier(Model):
        def decode(self, features):
            return self.head(features[1].mean((2, 3)))

    backbone = Classifier(nn.Conv2d(3, 8, 3), nn.Identity(), nn.Linear(8, 3), Origin(), multiple=1)
    model, config = copy.deepcopy(backbone), MethodConfig(targets=["mlp"])
    images, labels = torch.eye(3)[..., None, None].expand(3, 3, 8, 8), torch.arange(3)
    prepare(model, config, images)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        model.loss(images, labels).backward()
        optimizer.step()
    member = restore(backbone, config, member_tensors(model))
    layers = summarise(Ensemble([member], choose_hardware("cpu", training=False))(images))
    scorer = Scorer(3)
    scorer.update(unpack(layers.T.numpy(), 3)[0].probabilities, labels.numpy())
    assert scorer.compute().overlap.accuracy == 1
