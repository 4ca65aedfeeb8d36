"""What every family that segments must do. A new row in `FAMILIES` is picked up here."""

import pytest
import torch

from agriuq.methods.members import member_tensors, prepare
from agriuq.methods.roles import model_roles
from agriuq.models.families import build_model
from agriuq.models.table import FAMILIES
from tests import tiny


@pytest.fixture(params=[name for name, family in FAMILIES.items() if family.segmentation])
def section(request, models):
    torch.manual_seed(0)
    return models[request.param]


def prepared(section, *assignments):
    config = tiny.config("unused", section, *assignments)
    model = build_model(config.model, 3)
    prepare(model, config.method, torch.rand(2, 3, 64, 64))
    return model, config


@pytest.mark.parametrize("size", [(1, 1), (15, 10), (64, 64), (45, 99)])
def test_log_probabilities_come_at_the_images_size(section, size):
    model = build_model(tiny.config("unused", section).model, 3).eval()
    log_p = model(torch.rand(2, 3, *size))
    assert log_p.shape == (2, 3, *size)
    torch.testing.assert_close(log_p.exp().sum(1), torch.ones(2, *size))


def test_an_image_does_not_depend_on_its_batch(section):
    model = build_model(tiny.config("unused", section).model, 3).eval()
    images = torch.rand(3, 3, 64, 64)
    torch.testing.assert_close(model(images)[1:2], model(images[1:2]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["st_lora", "full_rank"])
def test_every_trainable_parameter_gets_a_gradient(section, method):
    found = model_roles(prepared(section, "method.name=single")[0])
    roles = [role for role, blocks in found.items() if any(blocks)]
    model, _ = prepared(section, f"method.name={method}", f"method.targets={','.join(roles)}")
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    with torch.no_grad():  # Layers that start at zero would hold the gradient back at first.
        for parameter in trainable.values():
            parameter += 0.02 * torch.randn_like(parameter)
    model.loss(torch.rand(4, 3, 64, 64), {"classes": torch.randint(3, (4, 64, 64))}).backward()
    assert [name for name, p in trainable.items() if p.grad is None or not p.grad.any()] == []
    saved = {id(tensor) for tensor in member_tensors(model).values()}
    assert [name for name, p in trainable.items() if id(p) not in saved] == []


def test_a_batch_with_no_labelled_pixel_has_a_loss_of_zero(section):
    model, _ = prepared(section)
    loss = model.loss(torch.rand(2, 3, 64, 64), {"classes": torch.full((2, 64, 64), 255)})
    loss.backward()
    assert loss == 0
    assert all(not p.grad.any() for p in model.parameters() if p.grad is not None)


def test_it_trains_in_bf16(section):
    model, _ = prepared(section)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(torch.rand(2, 3, 64, 64), {"classes": torch.randint(3, (2, 64, 64))})
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
