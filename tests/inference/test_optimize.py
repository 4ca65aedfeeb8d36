import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch import nn

import agriuq
from agriuq import UserError, hardware
from agriuq.calibration import fast_paths
from agriuq.config.schema import ModelConfig
from agriuq.demo.field import draw_field
from agriuq.inference import optimize
from agriuq.inference.ensemble import Ensemble
from agriuq.models.families import build_model
from agriuq.models.smp import FoldedBlock
from agriuq.run.manifest import Agreement
from agriuq.run.networks import load_members
from agriuq.run.saved_run import Run
from agriuq.training.train import train
from tests import tiny
from tests.inference.members import member_probabilities

IMAGE = draw_field(64, 150, 7)[0]
AVX = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="x86 only")


@pytest.mark.parametrize("targets", ["mlp,decoder", "decoder"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_fast_path_equals_adapters_run_in_turn(
    family, targets, data, models, tmp_path, monkeypatch
):
    monkeypatch.setattr("agriuq.models.segformer._AT_ONCE", 12)
    more = f"method.targets={targets}", "method.blocks=1", "train.lr=0.01"
    run = train(tiny.config(data, models[family], *more), tmp_path)
    fast, rough = (
        agriuq.load(tmp_path, precision=p, backend="torch").ensemble for p in ("fp32", "bf16")
    )
    for images in (torch.rand(2, 3, 64, 50), torch.rand(2, 3, 64, 50)):
        plain = torch.stack([member(images) for member in load_members(run, merge=False)]).exp()
        torch.testing.assert_close(member_probabilities(fast, images), plain, atol=1e-5, rtol=0)
    assert 0 < (member_probabilities(rough, images) - plain).abs().mean() < 0.01
    adapts_a_stage = "mlp" in targets and family != "eomt"  # Its last blocks are no stages.
    assert fast.shared_stages == len(fast.members[0].stages()) - adapts_a_stage
    assert not any(type(m) is nn.BatchNorm2d for m in fast.members[0].decoder.modules())


@pytest.mark.parametrize(
    ("options", "folded"),
    [
        ({}, 5),
        ({"output_stride": 16}, 5),
        ({"decoder_use_norm": False}, 5),
        ({"encoder_name": "tu-test_convnext"}, 5),
        ({"decoder_attention_type": "scse"}, 0),
        ({"decoder_interpolation": "bilinear"}, 0),
    ],
)
def test_a_folded_unet_equals_smps_own(options, folded):
    model = build_model(ModelConfig(family="smp", options=tiny.SMP | options), 3).eval()
    expected = model(images := torch.rand(2, 3, 64, 90))
    model.fold()
    assert sum(isinstance(block, FoldedBlock) for block in model.decoder.blocks) == folded
    torch.testing.assert_close(model(images), expected, atol=1e-5, rtol=0)


def test_attention_before_the_first_adapter_runs_once(run):
    ensemble, calls = agriuq.load(run).ensemble, []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: calls.append(type(m))):
        member_probabilities(ensemble, torch.rand(1, 3, 28, 28))
    names = [kind.__name__ for kind in calls]
    assert (names.count("Dinov2Attention"), names.count("Dinov2MLP")) == (3 + 3, 2 + 2 * 3)


@AVX
@pytest.mark.parametrize("most", [0, 10**6])
def test_plain_attention_equals_the_fused_kernel(most, monkeypatch):
    monkeypatch.setattr(optimize, "_MAX_SCORES", most)
    q, k, v = torch.randn(2, 3, 7, 4), torch.randn(2, 3, 5, 4), torch.randn(2, 3, 5, 4)
    found, _ = optimize._attend(nn.Identity(), q, k, v, None, scaling=0.3, is_causal=False)
    expected = nn.functional.scaled_dot_product_attention(q, k, v, scale=0.3)
    torch.testing.assert_close(found, expected.transpose(1, 2))
    dropped, _ = optimize._attend(nn.Identity(), q, k, v, None, scaling=0.3, dropout=0.5)
    assert not torch.allclose(dropped, found, atol=0.01)


@pytest.mark.parametrize(("room", "batches"), [(1, [3, 1, 1, 1]), (0, [3, 1])])
def test_a_batch_backs_off_when_memory_runs_out(room, batches, run, monkeypatch):
    predictor, trace, tried = agriuq.load(run, overlap=16), Ensemble.trace, []
    expected = predictor.predict(IMAGE).probabilities

    def scarce(self, images, members):
        tried.append(len(images))
        if len(images) > room:
            raise torch.OutOfMemoryError
        return trace(self, images, members)

    monkeypatch.setattr(Ensemble, "trace", scarce)
    if room:
        np.testing.assert_allclose(predictor.predict(IMAGE).probabilities, expected, atol=1e-6)
    else:
        with pytest.raises(UserError, match="smaller --tile"):
            predictor.predict(IMAGE)
    assert tried == batches


@pytest.mark.parametrize(
    ("figures", "passed"),
    [
        ((-0.003, 0.003, 0.96, 0.01), True),
        ((-0.004, 0, 1, 0), False),
        ((0, 0.004, 1, 0), False),
        ((0, 0, 0.95, 0), False),
        ((0, 0, 1, 0.02), False),
    ],
)
def test_bf16_must_keep_score_calibration_ranks_and_counts(figures, passed):
    assert Agreement(**dict(zip(Agreement.model_fields, figures, strict=True))).passed == passed


@pytest.mark.parametrize("passed", [True, False])
def test_auto_takes_bf16_only_after_a_trial_on_val(passed, data, models, tmp_path, monkeypatch):
    for module in (hardware, fast_paths):
        monkeypatch.setattr(module, "has_bf16", lambda _: True)
    monkeypatch.setattr(fast_paths, "MIN_BF16_PARAMETERS", 0)
    monkeypatch.setattr(Agreement, "passed", passed)
    train(tiny.config(data, models["vit"], "predict.tile=96"), tmp_path)
    assert agriuq.load(tmp_path).ensemble.hardware.precision == ("bf16" if passed else "fp32")
    photos = [np.asarray(tiny.Image.open(path)) for path in sorted(data.glob("images/val/*"))]
    maps = (
        np.ravel([agriuq.load(tmp_path, precision=p).predict(x).epistemic for x in photos])
        for p in ("fp32", "bf16")
    )
    found = Run.open(tmp_path).manifest.bf16.rank_correlation
    assert found == pytest.approx(spearmanr(*maps).statistic, abs=0.02) and found < 1
