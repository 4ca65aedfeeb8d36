import pytest
import timm
import torch

from agriuq import UserError
from agriuq.config.schema import ModelConfig
from agriuq.models.families import build_model


def test_the_stages_are_timms_own_feature_maps():
    torch.manual_seed(0)
    model = build_model(ModelConfig(family="lite"), 3).eval()
    torch.manual_seed(0)
    oracle = timm.create_model("mobilenetv3_large_100", num_classes=0).eval()
    images = torch.rand(1, 3, 64, 96)
    pixels, *found = model.features(images)
    expected = oracle.forward_intermediates(pixels, intermediates_only=True)[:4]
    assert [maps.shape[1:] for maps in found] == [
        (16, 32, 48),
        (24, 16, 24),
        (40, 8, 12),
        (112, 4, 6),
    ]
    for maps, reference in zip(found, expected, strict=True):
        torch.testing.assert_close(
            maps, reference, atol=1e-3 * reference.abs().max().item(), rtol=0
        )


def test_a_backbone_of_another_kind_is_refused():
    with pytest.raises(UserError, match="MobileNet or an EfficientNet"):
        build_model(ModelConfig(family="lite", architecture="test_resnet"), 3)
