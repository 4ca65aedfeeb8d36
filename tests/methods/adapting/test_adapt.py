import copy
import re

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file
from torch import nn

import agriuq
from agriuq import UserError
from agriuq.methods.adapters.core import Adapter
from agriuq.methods.table import METHODS

NAMES = [name for name in METHODS if name not in ("deep_ensemble", "ddu")]


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))


def distilbert():
    shape = hf.DistilBertConfig(vocab_size=50, dim=16, n_heads=2, n_layers=2, hidden_dim=32)
    return hf.DistilBertForSequenceClassification(shape)


MODULES = {
    "mlp": (mlp, lambda: torch.randn(12, 8)),
    "a lone layer": (lambda: nn.Linear(8, 3), lambda: torch.randn(12, 8)),
    "lstm": (lambda: nn.LSTM(8, 8, 2, bidirectional=True), lambda: torch.randn(5, 4, 8)),
    "torch's transformer": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        lambda: torch.randn(4, 5, 8),
    ),
    "convolutions": (
        lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.Flatten(2), nn.Conv1d(8, 4, 3)),
        lambda: torch.randn(4, 8, 5, 5),
    ),
    "distilbert": (distilbert, lambda: torch.randint(50, (4, 6))),
    "gpt-2": (
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2)),
        lambda: torch.randint(50, (4, 6)),
    ),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def trained(ensemble):
    names = [name for name, p in ensemble.named_parameters() if p.requires_grad]
    return {name.removeprefix("network.module.").rpartition(".")[0] for name in names}


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("name", NAMES)
def test_any_module_learns_saves_and_loads_and_stays_as_it_was(name, kind, tmp_path):
    make, example = MODULES[kind]
    module, x = make().eval(), example()
    before = copy.deepcopy(module.state_dict())
    ensemble = agriuq.adapt(module, name, members=3).train()
    rate = 0.01 * min(METHODS[name].lr, 1)
    optimizer = torch.optim.Adam(ensemble.parameters(), rate)
    errors = []
    for step in range(9):
        y = ensemble(x)
        errors.append((y - torch.linspace(-1, 1, y.shape[-1])).square().mean())
        optimizer.zero_grad()
        (errors[-1] + ensemble.extra_loss(10_000)).backward()
        optimizer.step()
        if name in ("st_lora", "snapshot", "full_rank") and step % 3 == 2:
            ensemble.snapshot()
    assert sum(errors[-3:]) < sum(errors[:3])

    with torch.no_grad():
        found = ensemble.eval()(x)
    assert found.shape[:2] == (METHODS[name].fixed.get("members", 3), len(x))
    assert len(found.unique(dim=0)) >= min(len(found), 2)
    ensemble.save(tmp_path / "adapters")
    again = agriuq.adapt(module, name, members=3)
    again.load(tmp_path / "adapters")
    torch.testing.assert_close(again(x), found, atol=1e-5, rtol=1e-4)

    assert all(torch.equal(tensor, before[key]) for key, tensor in module.state_dict().items())
    assert all(p.requires_grad and p.grad is None for p in module.parameters())
    assert not any(isinstance(part, Adapter) or part.training for part in module.modules())


@pytest.mark.parametrize("name", ["st_lora", "lora_ensemble", "euler_lora"])
def test_every_member_starts_as_the_module(name):
    module, tokens = distilbert().eval(), torch.randint(50, (4, 6))
    mask = torch.ones_like(tokens).tril(2)
    found = agriuq.adapt(module, name, 2)(input_ids=tokens, attention_mask=mask)
    torch.testing.assert_close(found, module(tokens, mask).logits.expand(2, -1, -1))


def test_a_known_transformer_has_roles_and_a_head():
    found = trained(agriuq.adapt(distilbert(), "lora_ensemble", blocks=1))
    block = "distilbert.transformer.layer.1.attention"
    expected = {f"{block}.{name}_lin" for name in ("q", "k", "v", "out")}
    assert found == expected | {"pre_classifier", "classifier"}
    found = trained(agriuq.adapt(timm.create_model("test_vit"), "st_lora", blocks=1))
    assert found == {"blocks.5.mlp.fc1", "blocks.5.mlp.fc2", "head"}
    mine = nn.Sequential(timm.create_model("test_vit", num_classes=0), nn.Linear(64, 2))
    found = trained(agriuq.adapt(mine, "euler_lora", blocks=1))
    assert found == {"0.blocks.5.attn.qkv", "0.blocks.5.attn.proj", "1"}


def test_from_scratch_an_embedding_that_is_tied_to_a_target_still_trains():
    ensemble = agriuq.adapt(MODULES["gpt-2"][0](), "singular_bnn", from_scratch=True)
    assert {"transformer.wte", "lm_head"} <= trained(ensemble)


@pytest.mark.parametrize(
    ("targets", "count"),
    [
        ("mlp", 4),
        (["q_lin", "v_lin"], 4),
        ("layer.0", 6),
        ("*.1.*.lin?", 2),
        (re.compile(r"[qk]_lin$"), 4),
    ],
)
def test_targets_are_roles_names_or_patterns(targets, count):
    assert len(trained(agriuq.adapt(distilbert(), targets=targets, head=[]))) == count


def test_a_full_name_means_that_layer_alone_and_a_shared_layer_stays_one():
    shared = nn.Linear(4, 4)
    module = nn.Sequential(shared, nn.Sequential(nn.Linear(4, 4), shared))
    adapted = agriuq.adapt(module, targets="0").network.module
    assert adapted[0] is adapted[1][1] and not isinstance(adapted[1][0], Adapter)


def test_the_file_holds_the_adapters_alone_and_fits_nothing_else(tmp_path):
    module, path = mlp(), tmp_path / "a.safetensors"
    agriuq.adapt(module, "lora_ensemble").save(path)
    assert not [key for key in load_file(path) if key.endswith((".weight", ".bias"))]
    for other, message in [
        (agriuq.adapt(mlp(), "lora_ensemble"), "frozen weights"),
        (agriuq.adapt(module, "sve"), "settings"),
        (agriuq.adapt(module, "lora_ensemble", 3), "does not fit"),
        (agriuq.adapt(module, "lora_ensemble", targets="0"), "does not fit"),
    ]:
        with pytest.raises(UserError, match=message):
            other.load(path)


def test_an_lstm_has_one_draw_for_a_whole_sequence(tmp_path):
    ensemble = agriuq.adapt(nn.LSTM(3, 8), "singular_bnn", 1, from_scratch=True, rank=2)
    x = torch.randn(7, 2, 3)
    found, plain = ensemble(x)[0], copy.deepcopy(ensemble).network.module
    plain.weight_ih_l0.data, plain.weight_hh_l0.data = (m.weight for m in ensemble.network.matrices)
    torch.testing.assert_close(found, plain(x)[0])
    assert not torch.equal(found, ensemble(x)[0])

    ensemble.save(tmp_path / "a")
    anew = agriuq.adapt(nn.LSTM(3, 8), "singular_bnn", 1, from_scratch=True, rank=2)
    anew.load(tmp_path / "a")
    assert torch.equal(anew.eval()(x, draws=5), ensemble.eval()(x, draws=5))


def test_no_draws_give_each_adapters_mean():
    ensemble, x = agriuq.adapt(nn.Linear(8, 8), "euler_lora", 4, adapters=2), torch.randn(3, 8)
    layer = ensemble.network.module
    nn.init.normal_(layer.B)
    expected = [F.linear(x, layer.base.weight + W, layer.base.bias) for W in layer.B @ layer.A]
    torch.testing.assert_close(ensemble(x, draws=0), torch.stack(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "deep_ensemble"}, "Train copies"),
        ({"method": "ddu"}, "Use agriuq train"),
        ({"method": "lora_ensembel"}, "Did you mean lora_ensemble"),
        ({"targets": "fc"}, "no linear or convolution layer matches 'fc'. The module has 0, 3"),
        ({"rnak": 3}, "Did you mean rank"),
        ({"members": 0}, "greater than or equal to 1"),
        ({"method": "sve", "from_scratch": True}, "no form from scratch"),
    ],
)
def test_a_mistake_names_its_fix(options, message):
    with pytest.raises(UserError, match=message):
        agriuq.adapt(mlp(), **options)
