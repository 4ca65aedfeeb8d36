"""Low-rank adapters: LoRA, LoRA-Ensemble and EulerLoRA.

LoRA is from Hu et al. (2021), and LoRA-Ensemble from Halbheer et al. (2024). EulerLoRA (Anumasa and
Liu, 2026) puts random masks on the rank-one components of the latter.
"""

import math
from abc import abstractmethod

import torch
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer, Noise


class _Dropout(nn.Dropout):
    """Dropout that is faster for large tensors on a CPU.

    It draws 16 random bits for each value, where torch draws 64.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu and x.numel() > 2**16):
            return super().forward(x)
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        kept = draws.ge_(int(self.p * 2**16) - 2**15).to(x.dtype)
        return x * kept.div_(1 - self.p)


class LowRank(Adapter):
    """The base of low-rank adapters, W = W₀ + B·A, where a subclass gives the two factors.

    A rank above the layer's own is clipped.
    """

    def __init__(self, base: Layer, rank: int, sets: int = 1, dropout: float = 0.0) -> None:
        super().__init__(base, sets)
        self.outputs, self.inputs = base.weight.flatten(1).shape
        self.rank = min(rank, self.outputs, self.inputs)
        self.dropout = _Dropout(dropout)

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor]:
        """Return the left factor `(outputs, r)` and the right factor `(r, inputs)`.

        While members are stacked, both have a leading axis of `sets`.
        """

    def adapt(self, W0: Tensor) -> Tensor:
        """Return W₀ + B·A, or B·A alone if the adapter replaces the weight."""
        B, A = self.factors()
        return B @ A if "weight" in self.replaces else W0 + B @ A

    def forward(self, x: Tensor) -> Tensor:
        """Return W₀x + B·(A·dropout(x)), without building the whole weight where possible."""
        if not self.factorable or (self.place is None and isinstance(self.base, nn.Conv2d)):
            return super().forward(x)
        B, A = self.factors()
        if self.place is None:
            rows = self.dropout(x).movedim(self.batch_axis, 0)
            update = rows.reshape(self.sets, -1, self.inputs) @ A.mT @ B.mT
            update = update.view(*rows.shape[:-1], self.outputs).movedim(0, self.batch_axis)
        else:
            update = self.up(self.down(self.dropout(x), A), B)
        y: Tensor = self.add_bias(update) if "weight" in self.replaces else self.base(x) + update
        return y


class LoRA(LowRank):
    """The LoRA layer y = W₀x + (α/r)·B·A·dropout(x), with B starting at 0.

    The scale α/r uses the rank that was asked for, even if the layer clips it.
    """

    def __init__(self, base: Layer, rank: int, alpha: float, dropout: float = 0.0) -> None:
        super().__init__(base, rank, dropout=dropout)
        A = base.weight.new_empty(self.rank, self.inputs)
        self.A = nn.Parameter(nn.init.kaiming_uniform_(A, 5**0.5))
        self.B = nn.Parameter(base.weight.new_zeros(self.outputs, self.rank))
        self.scale = alpha / rank

    def factors(self) -> tuple[Tensor, Tensor]:
        """Return (α/r)·B and A."""
        return self.scale * self.B, self.A


class LoRAEnsemble(LowRank):
    """The LoRA-Ensemble layer W_m = W₀ + B_m·A_m, without scaling.

    A starts Xavier-uniform with a gain, and B starts at 0.
    """

    def __init__(self, base: Layer, rank: int, sets: int, gain: float) -> None:
        super().__init__(base, rank, sets)
        A = [base.weight.new_empty(self.rank, self.inputs) for _ in range(sets)]
        self.A = nn.Parameter(torch.stack([nn.init.xavier_uniform_(A_m, gain) for A_m in A]))
        self.B = nn.Parameter(base.weight.new_zeros(sets, self.outputs, self.rank))

    def factors(self) -> tuple[Tensor, Tensor]:
        """Return the member's B_m and A_m, or those of all members while they are stacked."""
        return self.own(self.B), self.own(self.A)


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
