"""Approximate Bayesian layers: the Singular BNN, mean-field, and Monte Carlo dropout.

The Singular BNN and mean-field (Blundell et al., 2015) have variational Gaussian weights. Monte
Carlo dropout is from Gal and Ghahramani (2016).
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer, Noise, count_inputs, scale_inputs
from agriuq.methods.adapters.lora import LowRank

_LOG_NARROW = -6.0
"""The logarithm of the standard deviation of the prior's narrow component."""
# A layer with fewer inputs gets no dropout. It reads the data itself, and dropping one of three
# colours would be far too much noise.
_MIN_INPUTS = 8


def sample(mu: Tensor, rho: Tensor, eps: Tensor | None) -> Tensor:
    """Return μ + softplus(ρ)·ε, or the mean μ if there is no ε."""
    return mu if eps is None else mu + F.softplus(rho) * eps


def kl_estimate(mu: Tensor, rho: Tensor, eps: Tensor | None) -> Tensor:
    """Return log q(w) − log p(w) at one draw: a Monte Carlo estimate of the KL divergence.

    The prior is ½N(0, 1) + ½N(0, e⁻¹²), and the sum is in float32. Both densities leave out their
    ½·log 2π, which cancels. Without `eps`, a new draw is made.
    """
    mu = mu.float()
    sigma = F.softplus(rho.float())
    eps = torch.randn_like(mu) if eps is None else eps.float()
    half_square = (mu + sigma * eps).square() / 2
    narrow = -half_square * math.exp(-2 * _LOG_NARROW) - _LOG_NARROW
    # Far from 0 the narrow component is negligible. The clamp avoids slow subnormal numbers there.
    log_p = math.log(0.5) - half_square + F.softplus((narrow + half_square).clamp(min=-30))
    log_q = -sigma.log() - eps.square() / 2
    return (log_q - log_p).sum()


def _rho(like: Tensor, sigma: float) -> nn.Parameter:
    """Return a parameter ρ with the shape of `like`, for which softplus(ρ) is `sigma`."""
    return nn.Parameter(torch.full_like(like, math.log(math.expm1(max(sigma, 1e-8)))))


class SingularBNN(LowRank):
    """A layer with Gaussian low-rank factors: W = W₀ + A·Bᵀ, or from scratch W = A·Bᵀ.

    Each entry of A and B is μ + softplus(ρ)·ε. `sigma` is the entries' initial standard deviation,
    as a share of the scale at which the factors start.
    """

    head_lr_parameters = ("A_rho", "B_rho")
    A_eps: Tensor | None
    B_eps: Tensor | None

    def __init__(self, base: Layer, rank: int, sigma: float, from_scratch: bool) -> None:
        super().__init__(base, rank)
        scale = self.inputs**-0.5
        A = base.weight.new_zeros(self.outputs, self.rank)
        if from_scratch:
            self.replaces = ("weight",)
            # This gives W the variance of Glorot's initialisation.
            scale = (2 / (self.inputs + self.outputs) / self.rank) ** 0.25
            A.normal_(0, scale)
        B = base.weight.new_empty(self.inputs, self.rank).normal_(0, scale)
        self.A_mu = nn.Parameter(A)
        self.A_rho = _rho(A, sigma * scale)
        self.B_mu = nn.Parameter(B)
        self.B_rho = _rho(B, sigma * scale)
        self.register_buffer("A_eps", None, persistent=False)
        self.register_buffer("B_eps", None, persistent=False)

    def draw(self, noise: Noise | None) -> None:
        """Sample ε for both factors, or with None use their means."""
        self.A_eps = noise.normal(self.A_mu) if noise else None
        self.B_eps = noise.normal(self.B_mu) if noise else None

    def factors(self) -> tuple[Tensor, Tensor]:
        """Return the current draw of A `(outputs, r)` and of Bᵀ `(r, inputs)`."""
        A = sample(self.A_mu, self.A_rho, self.A_eps)
        B = sample(self.B_mu, self.B_rho, self.B_eps)
        return A, B.T

    def penalty(self) -> Tensor:
        """Return the KL estimate of both factors at the current draw."""
        kl_A = kl_estimate(self.A_mu, self.A_rho, self.A_eps)
        kl_B = kl_estimate(self.B_mu, self.B_rho, self.B_eps)
        return kl_A + kl_B


class MeanField(Adapter):
    """A layer with independent Gaussian weights: W = W₀ + Δ, or from scratch W = Δ.

    Each entry of Δ is μ + softplus(ρ)·ε. `sigma` is the entries' initial standard deviation, as a
    share of the root mean square of the layer's weight.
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
        """Sample ε, or with None use the mean."""
        self.eps = noise.normal(self.mu) if noise else None

    def adapt(self, W0: Tensor) -> Tensor:
        """Return W₀ + Δ at the current draw, or from scratch Δ alone."""
        delta = sample(self.mu, self.rho, self.eps)
        return delta if self.replaces else W0 + delta

    def penalty(self) -> Tensor:
        """Return the KL estimate of Δ at the current draw."""
        return kl_estimate(self.mu, self.rho, self.eps)


class ChannelDropout(Adapter):
    """Monte Carlo dropout of whole input channels: W·diag(z)/(1 − p), with z ~ Bernoulli(1 − p).

    In training each example has a z of its own. A drawn member keeps one z for every position, so
    that it is one network, and a pixel's result does not depend on its tile or its batch.
    """

    p: Tensor
    z: Tensor | None

    def __init__(self, base: Layer, p: float) -> None:
        super().__init__(base)
        self.channels = count_inputs(base)
        rate = p if self.channels >= _MIN_INPUTS else 0.0
        self.register_buffer("p", base.weight.new_tensor(rate))
        self.register_buffer("z", None, persistent=False)

    def draw(self, noise: Noise | None) -> None:
        """Sample the member's channel mask, or with None drop nothing."""
        self.z = self._mask(noise.uniform([self.channels]).to(self.p)) if noise else None

    def adapt(self, W0: Tensor) -> Tensor:
        """Return the weight with the member's mask applied to its input channels."""
        return W0 if self.z is None else scale_inputs(self.base, W0, self.z)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer with a new mask for each training example, or else with the member's."""
        if not self.training or x.ndim < self.base.weight.ndim:
            return super().forward(x)
        z = self._mask(torch.rand(x.shape[self.batch_axis], self.channels, device=x.device))
        y: Tensor = self.base(x * self.spread(z, x).to(x.dtype))
        return y

    def _mask(self, uniform: Tensor) -> Tensor:
        """Turn uniform draws into a mask: 0 with probability p, and otherwise 1/(1 − p)."""
        return (uniform >= self.p) / (1 - self.p)
