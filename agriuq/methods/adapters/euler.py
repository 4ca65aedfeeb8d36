"""EulerLoRA (Anumasa and Liu, 2026): random masks on the rank-one components of an adapter."""

import math

import torch
from torch import Tensor

from agriuq.methods.adapters.core import Layer
from agriuq.methods.adapters.lora import LoRAEnsemble
from agriuq.methods.adapters.noise import Noise


def rank_masks(count: int, r: int, noise: Noise) -> Tensor:
    """Return random masks m_k = (r/K)·1[k ∈ S] over the r components, `(count, r)`.

    K is uniform in r/2…r, and S is a random subset of K components.
    """
    fewest = math.ceil(r / 2)
    K = fewest + (noise.uniform((count, 1)) * (r - fewest + 1)).floor()
    return (r / K) * (noise.uniform((count, r)).argsort(stable=True) < K)


def euler_coefficients(count: int, r: int, T: int, sigma: float, noise: Noise) -> Tensor:
    """Return the coefficients c = 1 + (σ/√T)·Σ_t (m_t − 1) of T Euler steps, `(count, r)`.

    Subtracting 1 from each mask keeps the mean of c at 1.
    """
    m = rank_masks(T * count, r, noise).view(T, count, r)
    return 1 + sigma / math.sqrt(T) * (m - 1).sum(0)


class EulerLoRA(LoRAEnsemble):
    """A LoRA layer with random coefficients on its components: W = W₀ + B·diag(c)·A.

    If `steps` is 0, c is one mask. Otherwise it is the sum of that many Euler steps. Layers of one
    `group` get the same c. Group and steps are saved with the factors, so that a run draws the same
    members however a later library arranges its layers.
    """

    site: Tensor
    c: Tensor

    def __init__(
        self, base: Layer, rank: int, sets: int, gain: float, sigma: float, group: int, steps: int
    ) -> None:
        super().__init__(base, rank, sets, gain)
        self.sigma = sigma
        self.register_buffer("site", torch.tensor([group, steps], device=base.weight.device))
        self.register_buffer("c", base.weight.new_ones(sets, self.rank), persistent=False)

    def draw(self, noise: Noise | None) -> None:
        """Sample c `(sets, r)` once for the layer's group, or with None set it to its mean of 1."""
        if noise is None:
            self.c = torch.ones_like(self.c)
            return
        group, T = self.site.tolist()
        key = (group, self.rank)
        if key not in noise.shared:
            if T:
                noise.shared[key] = euler_coefficients(self.sets, self.rank, T, self.sigma, noise)
            else:
                noise.shared[key] = rank_masks(self.sets, self.rank, noise)
        self.c = noise.shared[key].to(self.c)

    def factors(self) -> tuple[Tensor, Tensor]:
        """Return B·diag(c) and A."""
        B, A = super().factors()
        return B * self.own(self.c)[..., None, :], A
