import copy

import peft
import pytest
import torch
from torch import nn

from agriuq.methods.adapters.lora import LoRA

PLAIN = {
    "linear": (lambda: nn.Linear(12, 10), (2, 5, 12)),
    "linear without bias": (lambda: nn.Linear(12, 10, bias=False), (3, 12)),
    "1×1": (lambda: nn.Conv2d(6, 10, 1), (2, 6, 9, 9)),
    "strided": (lambda: nn.Conv2d(6, 10, 3, stride=2, padding=1), (2, 6, 9, 9)),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", PLAIN)
def test_outputs_gradients_and_merged_weights_agree_with_peft(kind, training):
    torch.manual_seed(0)
    make, shape = PLAIN[kind]
    base, x = make(), torch.randn(shape)
    ours = LoRA(copy.deepcopy(base), rank=4, alpha=12, dropout=0.3).train(training)
    nn.init.normal_(ours.B)
    settings = peft.LoraConfig(r=4, lora_alpha=12, lora_dropout=0.3, target_modules=["0"])
    theirs = peft.inject_adapter_in_model(settings, nn.Sequential(base))[0].train(training)
    A, B = theirs.lora_A.default.weight, theirs.lora_B.default.weight
    A.data, B.data = ours.A.data.view_as(A).clone(), ours.B.data.view_as(B).clone()

    outputs = []
    for layer in (ours, theirs):
        torch.manual_seed(1)
        outputs.append(layer(x))
        outputs[-1].square().mean().backward()

    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(ours.A.grad, A.grad.flatten(1))
    torch.testing.assert_close(ours.B.grad, B.grad.flatten(1))
    assert ours.base.weight.grad is None
    theirs.merge()
    torch.testing.assert_close(ours.merged().weight, theirs.base_layer.weight)


@pytest.mark.parametrize("kind", PLAIN)
def test_it_starts_as_the_frozen_layer(kind):
    make, shape = PLAIN[kind]
    base, x = make(), torch.randn(shape)
    torch.testing.assert_close(LoRA(base, rank=4, alpha=8)(x), base(x))


def test_a_rank_above_the_layers_size_is_clipped():
    layer = LoRA(nn.Linear(20, 3), rank=8, alpha=16)
    assert (layer.A.shape, layer.B.shape, layer.scale) == ((3, 20), (3, 3), 2)


def test_a_module_that_reads_the_weight_directly_still_trains_the_adapter():
    attention = nn.MultiheadAttention(8, 2)
    attention.out_proj = LoRA(attention.out_proj, rank=2, alpha=2)
    x = torch.randn(5, 1, 8)
    attention(x, x, x)[0].square().sum().backward()
    assert attention.out_proj.B.grad.abs().sum() > 0


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_on_a_large_input_drops_each_value_alone_and_keeps_the_mean(p):
    torch.manual_seed(0)
    dropout, ones = LoRA(nn.Linear(2, 2), 1, 1, p).dropout, torch.ones(501, 999)
    kept = (dropped := dropout(ones)).flatten() > 0
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    for start in range(4):  # Four values come from one random number.
        assert kept[start::4].float().mean() == pytest.approx(1 - p, abs=0.005)
    assert (kept[1:] & kept[:-1]).float().mean() == pytest.approx((1 - p) ** 2, abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)
