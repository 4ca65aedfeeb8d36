"""Each method's equation, against a closed form or another library."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from scipy import integrate, stats
from torch import nn

import agriuq
from agriuq.methods.adapters.batch_ensemble import RankOneScales
from agriuq.methods.adapters.bayesian import ChannelDropout, MeanField, SingularBNN, kl_estimate
from agriuq.methods.adapters.core import Noise
from agriuq.methods.adapters.lora import EulerLoRA, LoRAEnsemble, euler_coefficients, rank_masks
from agriuq.methods.adapters.spectral import SpectralBound
from agriuq.methods.adapters.sve import SingularValues, unique_svd


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def weights(layer):
    found = []
    for place in range(layer.sets):
        layer.place = place
        found.append(layer.weight.detach())
    return torch.stack(found)


def test_lora_ensemble_starts_at_the_weight_with_xavier_factors_and_has_no_scaling():
    layer = LoRAEnsemble(nn.Linear(384, 96), rank=8, sets=4, gain=10)
    assert torch.equal(weights(layer), layer.base.weight.expand(4, -1, -1))
    bound = 10 * math.sqrt(6 / (8 + 384))
    assert stats.kstest(layer.A.detach().flatten(), "uniform", (-bound, 2 * bound)).pvalue > 0.01
    nn.init.normal_(layer.B)
    expected = layer.base.weight + torch.einsum("mor,mri->moi", layer.B, layer.A)
    torch.testing.assert_close(weights(layer), expected)


def test_sve_starts_at_the_pretrained_weight():
    base = nn.Linear(200, 300)
    exact, noisy = (SingularValues(base, 4, sigma) for sigma in (0, 0.01))
    torch.testing.assert_close(weights(exact), base.weight.expand(4, -1, -1), atol=1e-6, rtol=0)
    assert (noisy.s / torch.linalg.svdvals(base.weight)).std().item() == pytest.approx(
        0.01, rel=0.1
    )
    assert (noisy.b - base.bias).std().item() == pytest.approx(0.01, rel=0.1)


def test_sve_cuts_a_negative_singular_value_to_zero():
    layer = SingularValues(nn.Linear(6, 5), 1, 0)
    layer.s.data[0] = torch.tensor([3, -1, 2, -4, 1])
    torch.testing.assert_close(torch.linalg.svdvals(layer.weight), torch.tensor([3.0, 2, 1, 0, 0]))


@pytest.mark.parametrize("kind", ["random", "orthogonal", "low rank", "zero"])
def test_sve_gives_the_same_weights_whichever_svd_a_machine_has(kind, monkeypatch):
    W = {
        "random": torch.randn(48, 32),
        "orthogonal": torch.eye(48, 32),
        "low rank": torch.ones(48, 1) @ torch.ones(1, 32),
        "zero": torch.zeros(48, 32),
    }[kind]
    s, svd = torch.rand(32), torch.linalg.svd

    def another_svd(W, full_matrices):
        """Of the same matrix in rotated axes, which leads LAPACK to other vectors."""
        P, Q = (torch.linalg.qr(torch.randn(n, n).double()).Q for n in W.shape)
        U, S, Vh = svd(P @ W @ Q, full_matrices=full_matrices)
        return P.T @ U, S, Vh @ Q.T

    U, _, Vh = unique_svd(W)
    monkeypatch.setattr(torch.linalg, "svd", another_svd)
    U2, _, Vh2 = unique_svd(W)
    torch.testing.assert_close(U * s @ Vh, U2 * s @ Vh2, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_sve_adds_under_one_percent_to_vit_b():
    """One block is adapted, and stands for the twelve."""
    with torch.device("meta"):
        whole = sum(p.numel() for p in hf.ViTModel(hf.ViTConfig(), False).parameters())
    ensemble = agriuq.adapt(hf.ViTModel(hf.ViTConfig(num_hidden_layers=1), False), "sve", members=4)
    added = 12 * sum(p.numel() for p in ensemble.parameters() if p.requires_grad)
    assert added == 12 * 4 * (6 * 768 + 5 * 768 + 3072)
    assert added / whole < 0.01


def test_a_rank_mask_keeps_k_components_with_k_uniform_from_half_the_rank():
    masks = rank_masks(110_000, 20, Noise(0))
    K = (masks > 0).sum(1)
    assert K.bincount()[:10].sum() == 0 and stats.chisquare(K.bincount()[10:]).pvalue > 0.01
    torch.testing.assert_close(masks.amax(1), 20 / K)
    torch.testing.assert_close(masks.mean(0), torch.ones(20), atol=0.01, rtol=0)


@pytest.mark.parametrize(("T", "sigma"), [(2, 1), (1, 1), (5, 0.5)])
def test_eulers_c_has_mean_one_and_the_stated_variance(T, sigma):
    of_a_mask = np.mean([20 / K for K in range(10, 21)]) - 1
    assert of_a_mask == pytest.approx(0.398, abs=5e-4)
    c = euler_coefficients(50_000, 20, T, sigma, Noise(0))
    torch.testing.assert_close(c.mean(0), torch.ones(20), atol=0.015, rtol=0)
    assert c.var().item() == pytest.approx(sigma**2 * of_a_mask, rel=0.02)


@pytest.mark.parametrize("steps", [0, 2])
def test_the_mean_of_a_projections_draws_is_its_deterministic_weight(steps):
    layer = EulerLoRA(nn.Linear(8, 8), 5, sets=1, gain=1, sigma=1, group=0, steps=steps)
    nn.init.normal_(layer.B)
    drawn = torch.stack([layer.draw(Noise(seed)) or layer.weight.detach() for seed in range(2000)])
    layer.draw(None)
    torch.testing.assert_close(layer.weight, layer.base.weight + layer.B[0] @ layer.A[0])
    assert (drawn.mean(0) - layer.weight).norm() < 0.05 * drawn.std(0).norm()


@pytest.mark.parametrize(
    ("mu", "sigma"), [(0, 0.001), (0, 0.01), (0.02, 0.005), (0.5, 0.1), (-2, 1)]
)
def test_the_kl_estimate_agrees_with_numerical_integration(mu, sigma):
    q, wide, narrow = stats.norm(mu, sigma), stats.norm(0, 1), stats.norm(0, math.exp(-6))
    w = np.linspace(mu - 8 * sigma, mu + 8 * sigma, 200_001)
    log_p = np.logaddexp(wide.logpdf(w), narrow.logpdf(w)) - math.log(2)
    expected = integrate.trapezoid(q.pdf(w) * (q.logpdf(w) - log_p), w)
    ones = torch.ones(400_000)
    found = kl_estimate(mu * ones, math.log(math.expm1(sigma)) * ones, torch.randn_like(ones))
    assert found.item() / len(ones) == pytest.approx(expected, abs=0.015)


def test_the_kl_is_float32_for_weights_that_are_not():
    layer = SingularBNN(nn.Linear(8, 8), 2, 0.1, from_scratch=False).bfloat16()
    assert layer.penalty().dtype == torch.float32


@pytest.mark.parametrize("from_scratch", [False, True])
@pytest.mark.parametrize("r", [1, 3, 8])
def test_each_draw_of_a_singular_bnn_has_rank_r(r, from_scratch):
    layer = SingularBNN(nn.Linear(30, 20).double(), r, 0.1, from_scratch)
    drawn = torch.stack([layer.draw(Noise(seed)) or layer.weight.detach() for seed in range(10)])
    products = drawn if from_scratch else drawn - layer.base.weight
    assert torch.linalg.matrix_rank(products, rtol=1e-9).tolist() == 10 * [r]
    assert len(drawn.unique(dim=0)) == 10


def test_mean_field_spreads_each_weight_by_softplus_of_rho():
    layer = MeanField(nn.Linear(100, 200), 0.1, from_scratch=False)
    nn.init.uniform_(layer.rho, -4, 1)
    nn.init.normal_(layer.mu)
    layer.draw(Noise(0))
    eps = (layer.weight - layer.base.weight - layer.mu) / F.softplus(layer.rho)
    assert stats.kstest(eps.detach().flatten(), "norm").pvalue > 0.01


def test_batch_ensemble_scales_the_weight_by_an_outer_product():
    layer = RankOneScales(nn.Linear(6, 5), 3, 0.1)
    expected = layer.base.weight * torch.einsum("mo,mi->moi", layer.r, layer.s)
    torch.testing.assert_close(weights(layer), expected)


def test_dropout_drops_whole_channels_at_its_rate_but_spares_the_colours():
    base = nn.Conv2d(400, 400, 1, bias=False)
    nn.init.dirac_(base.weight)
    layer, x = ChannelDropout(base, 0.2), torch.ones(8, 400, 2, 2)
    in_training = layer(x)
    layer.eval().draw(Noise(0))
    for y, masks in ((in_training, 8), (layer(x), 1)):
        assert y.unique().tolist() == [0, 1.25] and not y.std((2, 3)).any()
        assert (y == 0).float().mean().item() == pytest.approx(0.2, abs=0.05)
        assert len(y.unique(dim=0)) == masks
    first, image = ChannelDropout(nn.Conv2d(3, 8, 3), 0.5), torch.rand(4, 3, 5, 5)
    assert torch.equal(first(image), first.base(image))


@pytest.mark.parametrize(("start", "end", "expected"), [(1, 2, 2), (1, 9, 3), (5, 9, 5)])
def test_the_spectral_norm_stays_under_the_bound_or_where_it_started(start, end, expected):
    def with_norm(norm):
        W = torch.randn(20, 30)
        return nn.Parameter(W * norm / torch.linalg.matrix_norm(W, 2))

    base = nn.Linear(30, 20)
    base.weight = with_norm(start)
    layer = SpectralBound(base, 3)
    base.weight = with_norm(end)
    for _ in range(100):
        layer(torch.zeros(1, 30))
    found = torch.linalg.matrix_norm(layer.eval().weight, 2)
    assert found.item() == pytest.approx(expected, rel=0.01)
