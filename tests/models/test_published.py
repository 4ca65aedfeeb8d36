"""The published checkpoints that the docs list as run. These download on first use."""

import pytest

import agriuq
from agriuq.demo.field import draw_field
from agriuq.training.train import train
from tests import tiny


@pytest.mark.slow
@pytest.mark.parametrize(
    "section",
    [
        {"family": "vit"},
        {"family": "smp"},
        {"family": "mask2former", "weights": "microsoft/resnet-50", "options": tiny.MASK2FORMER},
    ],
    ids=lambda section: section["family"],
)
def test_a_checkpoint_trains_and_loads_again_by_name(section, data, tmp_path):
    train(tiny.config(data, section, "train.steps=2"), tmp_path)
    assert not (tmp_path / "shared.safetensors").exists()
    assert agriuq.load(tmp_path).predict(draw_field(40, 40, 0)[0]).epistemic.mean() > 0
