"""Every adapter on every kind of layer: its cheap paths against its merged weight."""

import copy

import pytest
import torch
from timm.layers import Conv2dSame, StdConv2d
from torch import nn

from agriuq.config.schema import MethodConfig
from agriuq.methods.adapters.core import Noise
from agriuq.methods.table import METHODS, LayerSite

LAYERS = {
    "linear": (lambda: nn.Linear(12, 10), (2, 5, 12)),
    "sequence first": (lambda: nn.Linear(12, 10, bias=False), (5, 2, 12)),
    "strided": (lambda: nn.Conv2d(8, 10, 3, stride=2, padding=1), (2, 8, 9, 9)),
    "dilated": (lambda: nn.Conv2d(8, 10, 3, padding=2, dilation=2, bias=False), (2, 8, 9, 9)),
    "mirrored": (lambda: nn.Conv2d(8, 10, 3, padding=1, padding_mode="reflect"), (2, 8, 9, 9)),
    "grouped": (lambda: nn.Conv2d(8, 12, 3, groups=4), (2, 8, 9, 9)),
    "pads itself": (lambda: Conv2dSame(8, 10, 3, stride=2), (2, 8, 8, 8)),
    "standardises its weight": (lambda: StdConv2d(8, 10, 3), (2, 8, 8, 8)),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.adapter])
def test_stacked_alone_and_merged_agree(name, kind):
    torch.manual_seed(0)
    make, shape = LAYERS[kind]
    base, axis = make(), int(kind == "sequence first")
    frozen, before = base.weight, base.weight.detach().clone()
    config = MethodConfig(members=3, adapters=3, rank=4, gain=1, dropout=0.5, spectral_bound=1)
    layer = METHODS[name].adapter(base, config, LayerSite()).eval()
    layer.batch_axis = axis
    with torch.no_grad():
        for parameter in layer.parameters(recurse=False):
            parameter += 0.3 * torch.randn_like(parameter)
    layer.draw(Noise(0))
    inputs = [torch.randn(shape) for _ in range(layer.sets)]
    stacked = layer(torch.cat(inputs, axis)).chunk(layer.sets, axis)
    for place, x in enumerate(inputs):
        member = copy.deepcopy(layer, {id(frozen): frozen})
        member.place = place
        torch.testing.assert_close(member(x), stacked[place], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(member.merged()(x), stacked[place], atol=1e-4, rtol=1e-4)
    assert torch.equal(frozen, before)
