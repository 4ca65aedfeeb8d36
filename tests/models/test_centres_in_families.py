"""Every family and kind of method can learn centres, also those with queries and a user's own."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import agriuq
from agriuq.hardware import CPU
from agriuq.inference.compiled.compiler import compile_graph, quantise
from agriuq.inference.compiled.runtime import CompiledBackend
from agriuq.inference.ensemble import Ensemble
from agriuq.inference.optimize import optimize_for_inference
from agriuq.methods.members import member_tensors, restore, select
from agriuq.methods.objective import data_loss, stack_inputs
from agriuq.models.base import whole_batch
from agriuq.models.families import build_model
from agriuq.training.building import apply_method
from tests import clicks, tiny
from tests.plugins.conftest import forget_plugins

WITH_QUERIES = ["mask2former", "eomt"]


def batch():
    targets = {"classes": torch.randint(3, (2, 40, 56)), "centres": torch.rand(2, 1, 40, 56)}
    return torch.rand(2, 3, 40, 56), targets


def prepared(section, method, heads=()):
    config = tiny.config("unused", section, f"method.name={method}")
    return apply_method(build_model(config.model, 3, heads=heads, centres=[3]), config), config


def assert_all_learn(model, images, targets):
    data_loss(model, images, targets).backward()
    tensors = member_tensors(model)
    assert not [key for key, x in tensors.items() if x.requires_grad and x.grad is None]
    assert all(x.grad.any() for key, x in tensors.items() if key.startswith("head.conv"))
    assert any(key.startswith("head.conv") for key in tensors)


@pytest.mark.parametrize("method", ["st_lora", "lora_ensemble", "single"])
@pytest.mark.parametrize("family", WITH_QUERIES)
def test_every_trained_parameter_gets_a_gradient_even_without_class_labels(family, method, models):
    model, _ = prepared(models[family], method)
    images, targets = batch()
    assert_all_learn(model, images, targets)
    model.zero_grad()
    assert_all_learn(model, images, targets | {"classes": torch.full((2, 40, 56), 255)})


@pytest.mark.parametrize("family", WITH_QUERIES)
def test_a_student_with_queries_learns_soft_labels(family, models):
    model, _ = prepared(models[family], "single", heads=["uncertainty"])
    widths = {"soft_labels": 3, "uncertainty": 2, "centres": 1, "centres_variance": 1}
    targets = {name: torch.rand(2, width, 40, 56) for name, width in widths.items()}
    assert_all_learn(model, batch()[0], targets)


@pytest.mark.parametrize("family", WITH_QUERIES)
def test_the_loss_is_the_set_loss_plus_that_of_the_predicted_centres(family, models):
    config = tiny.config("unused", models[family]).model
    model, plain = build_model(config, 3, centres=[3]).eval(), build_model(config, 3).eval()
    plain.head["classes"] = model.head["classes"]
    images, targets = batch()
    torch.testing.assert_close(model(images), plain(images))
    losses = []
    for each in (model, plain):
        torch.manual_seed(0)
        losses.append(each.loss(images, targets))
    of_centres = model.heads[1].loss(model.outputs(images), targets, 1, whole_batch)
    torch.testing.assert_close(losses[0], losses[1] + of_centres)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_stacked_members_give_the_centres_of_saved_members_run_in_turn(family, models):
    config = tiny.config("unused", models[family], "method.name=lora_ensemble")
    backbone = build_model(config.model, 3, centres=[3])
    model, (images, _) = apply_method(copy.deepcopy(backbone), config), batch()
    saved = restore(backbone, config.method, member_tensors(model))
    with torch.no_grad():
        stacked = model.eval().outputs(*stack_inputs(model, images, 2))["centres"]
        in_turn = [select(saved, place).outputs(images)["centres"] for place in (0, 1)]
    torch.testing.assert_close(stacked, torch.cat(in_turn), atol=1e-5, rtol=1e-4)
    assert not torch.allclose(*in_turn)


def assert_counts(settings, out):
    image, points = clicks.draw_stand(64, 150, 500)
    prediction = agriuq.load(agriuq.train(settings, out)).predict(image)
    assert abs(prediction.counts["plant"] - len(points)) <= 1
    assert prediction.centres[0, *points.astype(int).T[::-1]].min() > 5 * prediction.centres.mean()


@pytest.mark.slow
@pytest.mark.parametrize("family", WITH_QUERIES)
def test_a_model_with_queries_learns_to_count(family, clicked, models, tmp_path):
    """It is trained in full, since a random EoMT's frozen upscaling would hide the plants."""
    more = "method={name: single}", "train.steps=100", "train.head_lr=0.003", "train.lr=0.001"
    more += ("predict.tile=64",)
    assert_counts(clicks.settings(clicked, models[family], *more), tmp_path)


def test_a_users_network_is_asked_for_a_further_channel_and_learns_to_count(
    clicked, tmp_path, request
):
    asked = set()

    def build(bands, classes):
        asked.add(classes)
        layers = nn.Conv2d(bands, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU()
        layers += nn.Conv2d(8, 8, 5, padding=2), nn.BatchNorm2d(8), nn.ReLU()
        return nn.Sequential(*layers, nn.Conv2d(8, classes, 3, padding=1))

    request.addfinalizer(forget_plugins)
    agriuq.register_model("mine", build)
    assert_counts(clicks.settings(clicked, {"family": "mine"}, "train.steps=80"), tmp_path)
    assert asked == {2 + 1}


def as_ensemble(section):
    """A random network whose centre map has much contrast, with that map before any folding."""
    model = build_model(tiny.config("unused", section).model, 3, centres=[3]).eval()
    images = torch.rand(1, 3, 40, 56)
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter.normal_()
        expected = model.outputs(images)["centres"].numpy()
    optimize_for_inference([model], CPU)
    return Ensemble([model], CPU), images.permute(0, 2, 3, 1).numpy(), expected


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_folding_keeps_the_centres(family, models):
    ensemble, tiles, expected = as_ensemble(models[family])
    np.testing.assert_allclose(ensemble.run(tiles)["centres"], expected, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("family", ["vit", pytest.param("segformer", marks=pytest.mark.slow)])
def test_a_graph_in_int8_nearly_keeps_the_centres(family, models):
    ensemble, tiles, expected = as_ensemble(models[family])
    found = CompiledBackend(quantise(compile_graph(ensemble, 56)), 56).run(tiles)["centres"]
    assert 0 < np.abs(found - expected).sum() < 0.05 * expected.sum()
