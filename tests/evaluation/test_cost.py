import pytest
import torch

import agriuq
from agriuq.evaluation.compare.cost import measure_cost
from agriuq.evaluation.compare.intruder_dimensions import count_intruders, singular_vectors
from agriuq.run.networks import load_backbone
from agriuq.training.train import train
from tests import tiny


def cost(photos, models, out, *more):
    config = tiny.config(photos, models["vit"], *tiny.CLASSIFY, "train.crop=56", *more)
    run = train(config, out)
    return measure_cost(agriuq.load(out, device="cpu"), load_backbone(run)), run


def test_costs_agree_with_closed_forms(photos, models, tmp_path):
    d, tokens, head = 16, 17, 2 * 16 * 3 + 3
    block = 2 * tokens * 12 * d**2 + 4 * tokens**2 * d
    stem = 2 * (tokens - 1) * 3 * 14**2 * d
    novelty = 2 * 2 * (tokens - 1) * d**2  # Two whitenings, and no pass of its own.
    lora, run = cost(photos, models, tmp_path / "a", "method.members=3", "method.blocks=1")
    encoder = sum(p.numel() for p in load_backbone(run).encoder.parameters())
    assert lora.flops == stem + (3 + 3 * 1) * block + 3 * 2 * (head - 3) + novelty
    assert lora.trained_parameters == 3 * (2 * 8 * 5 * d + head)
    assert lora.total_parameters == encoder + lora.trained_parameters
    assert lora.disk_bytes == sum(path.stat().st_size for path in run.path.glob("members/*"))

    full, _ = cost(photos, models, tmp_path / "b", "method.members=3", "method.name=snapshot")
    assert full.flops == 3 * (stem + 4 * block + 2 * (head - 3)) + novelty
    assert full.total_parameters == pytest.approx(3 * (encoder + head), rel=0.01)
    extra_weights = 4 * 2 * (encoder - 8 * d**2)
    assert full.peak_memory_bytes - lora.peak_memory_bytes == pytest.approx(extra_weights, rel=0.25)


@pytest.mark.parametrize(("strength", "expected"), [(0.01, 0), (100, 3)])
def test_a_strong_update_of_rank_three_brings_three_intruders(strength, expected):
    torch.manual_seed(0)
    U, V = (torch.linalg.qr(torch.randn(200, 200)).Q for _ in range(2))
    W0 = U * 0.9 ** torch.arange(200) @ V
    W = W0 + strength / 200 * torch.randn(200, 3) @ torch.randn(3, 200)
    assert count_intruders(singular_vectors(W0), singular_vectors(W)) == expected
