"""Every row of the table goes through the one loop, run format and predictor."""

import itertools

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import agriuq
from agriuq.adapters.core import Adapter
from agriuq.demo.field import draw_field
from agriuq.methods import METHODS, Method
from agriuq.methods.cycles import snapshots
from agriuq.training.train import train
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
