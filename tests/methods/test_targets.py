"""Choosing what is adapted and what trains in full, by finer roles and by the modules' names."""

import re

import pytest
import torch
from torch import nn

import agriuq
from agriuq import UserError
from agriuq.methods.adapters.core import Adapter, adapters_in
from agriuq.methods.members import member_tensors, prepare, restore, select
from agriuq.models.families import build_model
from agriuq.training.loop import TrainingLoop
from tests import tiny

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def prepared(section, *assignments):
    config = tiny.config("unused", section, *assignments)
    torch.manual_seed(0)
    model = build_model(config.model, 3)
    prepare(model, config.method, IMAGES)
    return model, config


def adapted(model):
    return {name for name, module in model.named_modules() if isinstance(module, Adapter)}


@pytest.mark.parametrize(
    ("targets", "modules", "ends"),
    [
        ("[decoder_attention]", "[]", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        ("[decoder_mlp]", "[]", ["fc1", "fc2"]),
        ("[]", "[decoder.*.q_proj, decoder.*.k_proj]", ["self_attn.q_proj", "self_attn.k_proj"]),
    ],
)
def test_parts_of_the_query_decoder_are_adapted_alone(models, targets, modules, ends):
    settings = f"method.targets={targets}", f"method.target_modules={modules}"
    model, _ = prepared(models["mask2former"], *settings)
    layers = [f"decoder.queries.decoder.layers.{number}" for number in range(2)]
    assert adapted(model) == {f"{layer}.{end}" for layer in layers for end in ends}


@pytest.mark.parametrize(
    ("family", "name"), [("segformer", "decoder"), ("mask2former", "decoder.queries.decoder")]
)
def test_a_full_module_trains_at_the_heads_rate_without_adapters(models, family, name):
    model, config = prepared(models[family], f"method.full_modules={name}")
    assert all(path.startswith("encoder.") for path in adapted(model))
    base, head = TrainingLoop(config, *9 * [None])._optimizer(model).param_groups
    assert set(head["params"]) == {
        *model.get_submodule(name).parameters(),
        *model.head.parameters(),
    }
    assert set(base["params"]) == {p for layer in adapters_in(model) for p in (layer.A, layer.B)}


def test_lora_on_the_head_freezes_its_own_weights(models):
    model, _ = prepared(models["mask2former"], "method.targets=[head]")
    assert set(member_tensors(model)) == {"head.linear0.A", "head.linear0.B"}


@pytest.mark.parametrize("family", ["segformer", "mask2former"])
def test_mc_dropout_before_the_head_drops_half_its_inputs_after_a_restore(models, family):
    settings = "method.name=mc_dropout", "method.targets=[head]", "method.dropout=0.5"
    model, config = prepared(models[family], *settings)
    path = "head.classes" if family == "mask2former" else "head"
    assert adapted(model) == {path}
    tensors = {key: tensor.detach() for key, tensor in member_tensors(model).items()}
    restored = restore(build_model(config.model, 3), config.method, tensors)
    heads = [select(restored, seed=seed).get_submodule(path).weight for seed in range(20)]
    gains = torch.stack(heads) / model.get_submodule(path).base.weight.detach()
    assert gains.unique().tolist() == [0, 2] and gains.mean() == pytest.approx(1, abs=0.1)


def test_ddu_can_normalise_every_layer_to_a_norm_of_one(models):
    settings = "method.name=ddu", "method.target_modules='*'", "method.spectral_bound=null"
    model, _ = prepared(models["segformer"], *settings)
    layers = [m for m in select(model).modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    norms = [torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() for layer in layers]
    assert norms == pytest.approx(len(layers) * [1], abs=1e-4)


@pytest.mark.parametrize("eval_mode", [False, True])
def test_evaluation_mode_stills_the_network_but_not_its_adapters(models, eval_mode):
    model, _ = prepared(models["segformer"], f"method.eval_mode={eval_mode}")
    (norm,) = (m for m in model.modules() if isinstance(m, nn.BatchNorm2d))
    assert torch.equal(model(IMAGES), model(IMAGES)) == eval_mode
    assert norm.running_mean.any() != eval_mode
    for adapter in adapters_in(model):
        nn.init.normal_(adapter.B)
    assert not torch.equal(model(IMAGES), model(IMAGES))


@pytest.mark.parametrize("key", ["target_modules", "full_modules"])
def test_a_name_that_matches_nothing_is_refused_with_the_nearest_names(models, key):
    message = f"method.{key}: nothing in the model matches decoder.querys. It has decoder"
    with pytest.raises(UserError, match=re.escape(message)):
        prepared(models["mask2former"], f"method.{key}=decoder.querys")
    with pytest.raises(UserError, match=f"adapt takes no {key}"):
        agriuq.adapt(nn.Linear(4, 4), **{key: ["0"]})
