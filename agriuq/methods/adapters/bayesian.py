"""Gaussian weights: the Singular BNN's low-rank factors, and mean-field (Blundell et al., 2015)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer
from agriuq.methods.adapters.lora import LowRank
from agriuq.methods.adapters.noise import Noise

_LOG_NARROW = -6.0


def sample(mu: Tensor, rho: Tensor, eps: Tensor | None) -> Tensor:
    return mu if eps is None else mu + F.softplus(rho) * eps


def kl_estimate(mu: Tensor, rho: Tensor, eps: Tensor | None) -> Tensor:
    """log q(w) − log p(w) at one draw, with the prior ½N(0, 1) + ½N(0, e⁻¹²), in float32.

    Both densities leave out their ½·log 2π, which cancels.
    """
    mu, sigma = mu.float(), F.softplus(rho.float())
    eps = torch.randn_like(mu) if eps is None else eps.float()
    half_square = (mu + sigma * eps).square() / 2
    narrow = -half_square * math.exp(-2 * _LOG_NARROW) - _LOG_NARROW
    # Far from 0 the narrow part is nothing; bounded, it underflows into no slow subnormal numbers.
    log_p = math.log(0.5) - half_square + F.softplus((narrow + half_square).clamp(min=-30))
    log_q = -sigma.log() - eps.square() / 2
    return (log_q - log_p).sum()


def _rho(like: Tensor, sigma: float) -> nn.Parameter:
    return nn.Parameter(torch.full_like(like, math.log(math.expm1(max(sigma, 1e-8)))))


class SingularBNN(LowRank):
    """W = W₀ + A·Bᵀ, or from scratch W = A·Bᵀ, where each entry of A and B is μ + softplus(ρ)·ε.

    `sigma` is the entries' first spread, as a share of the size at which the factors start.
    """

    head_lr_parameters = ("A_rho", "B_rho")
    A_eps: Tensor | None
    B_eps: Tensor | None

    def __init__(self, base: Layer, rank: int, sigma: float, from_scratch: bool) -> None:
        super().__init__(base, rank)
        size = self.inputs**-0.5
        A = base.weight.new_zeros(self.outputs, self.rank)
        if from_scratch:
            self.replaces = ("weight",)
            size = (2 / (self.inputs + self.outputs) / self.rank) ** 0.25  # Glorot's variance in W.
            A.normal_(0, size)
        B = base.weight.new_empty(self.inputs, self.rank).normal_(0, size)
        self.A_mu, self.A_rho = nn.Parameter(A), _rho(A, sigma * size)
        self.B_mu, self.B_rho = nn.Parameter(B), _rho(B, sigma * size)
        self.register_buffer("A_eps", None, persistent=False)
        self.register_buffer("B_eps", None, persistent=False)

    def draw(self, noise: Noise | None) -> None:
        self.A_eps = noise.normal(self.A_mu) if noise else None
        self.B_eps = noise.normal(self.B_mu) if noise else None

    def factors(self) -> tuple[Tensor, Tensor]:
        A = sample(self.A_mu, self.A_rho, self.A_eps)
        B = sample(self.B_mu, self.B_rho, self.B_eps)
        return A, B.T

    def penalty(self) -> Tensor:
        of_A = kl_estimate(self.A_mu, self.A_rho, self.A_eps)
        return of_A + kl_estimate(self.B_mu, self.B_rho, self.B_eps)


class MeanField(Adapter):
    """W = W₀ + Δ, or from scratch W = Δ, where each entry of Δ is μ + softplus(ρ)·ε.

    `sigma` is the entries' first spread, as a share of the layer's typical weight.
    """

    head_lr_parameters = ("rho",)
    eps: Tensor | None

    def __init__(self, base: Layer, sigma: float, from_scratch: bool) -> None:
        super().__init__(base)
        W0 = base.weight.detach().flatten(1)
        self.replaces = ("weight",) if from_scratch else ()
        self.mu = nn.Parameter(W0.clone() if from_scratch else torch.zeros_like(W0))
        self.rho = _rho(W0, sigma * W0.square().mean().sqrt().item())
        self.register_buffer("eps", None, persistent=False)

    def draw(self, noise: Noise | None) -> None:
        self.eps = noise.normal(self.mu) if noise else None

    def adapt(self, W0: Tensor) -> Tensor:
        delta = sample(self.mu, self.rho, self.eps)
        return delta if self.replaces else W0 + delta

    def penalty(self) -> Tensor:
        return kl_estimate(self.mu, self.rho, self.eps)
