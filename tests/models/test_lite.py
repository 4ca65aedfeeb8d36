import pytest
import timm
import torch

from agriuq import UserError
from agriuq.config.schema import ModelConfig
from agriuq.models import lite
from agriuq.models.families import build_model


def test_a_pixel_depends_only_on_those_near_it():
    model = build_model(ModelConfig(family="lite"), 3)
    images = torch.rand(2, 3, 32, 640)
    model.train()(images)  # Gives BatchNorm statistics through which a signal passes.
    changed = images.clone()
    changed[..., 400:] *= 0.2
    with torch.no_grad():
        before, after = model.eval()(images), model(changed)
    assert torch.equal(before[..., :160], after[..., :160]) and not torch.equal(before, after)


def test_the_fixed_gate_is_the_one_that_an_average_image_gets():
    block = timm.create_model("mobilenetv3_large_100").blocks[2][1].eval()
    torch.nn.init.normal_(block.bn2.bias)
    torch.nn.init.uniform_(block.bn2.weight, 0.5, 2)
    activations = block.bn2(torch.randn(1, 120, 100, 100))
    with torch.no_grad():
        expected = block.conv_pwl(block.se(activations))
        lite._fix_gate(block)
        error = block.conv_pwl(block.se(activations)) - expected
    assert error.norm() < 0.01 * expected.norm()


def test_a_backbone_of_another_kind_is_refused():
    with pytest.raises(UserError, match="MobileNet or an EfficientNet"):
        build_model(ModelConfig(family="lite", architecture="test_resnet"), 3)
