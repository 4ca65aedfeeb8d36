"""The Singular Value Ensemble: members rescale the singular directions of one shared weight."""

import torch
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer


def unique_svd(W: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, s and Vᵀ of an SVD whose products u_k·v_kᵀ are the same on every machine.

    So a run need not store U and V. Where singular values are equal or zero, any rotation of their
    vectors is an SVD too. A fixed perturbation as small as float32's rounding separates them, and
    float64 then tells them apart.
    """
    exact = W.detach().cpu().double()
    pattern = torch.rand(W.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    exact = exact + 2e-7 * exact.abs().max().clamp(min=1e-6) * (pattern - 0.5)
    U, s, Vh = torch.linalg.svd(exact, full_matrices=False)
    return U.to(W).contiguous(), s.to(W).contiguous(), Vh.to(W).contiguous()


class SingularValues(Adapter):
    """A layer with each member's own singular values and bias: W_m = U·diag(max(s_m, 0))·Vᵀ.

    They start at s_m = s·(1 + σε) and b_m = b + σε. U and V are frozen and shared.
    """

    U: Tensor
    Vh: Tensor

    def __init__(self, base: Layer, sets: int, sigma: float) -> None:
        super().__init__(base, sets)
        U, s, Vh = unique_svd(base.weight.flatten(1))
        self.register_buffer("U", U, persistent=False)
        self.register_buffer("Vh", Vh, persistent=False)
        self.s = nn.Parameter(s * (1 + sigma * s.new_empty(sets, len(s)).normal_()))
        self.b = None
        if base.bias is not None:
            self.b = nn.Parameter(base.bias + sigma * s.new_empty(sets, len(U)).normal_())

    @property
    def bias(self) -> Tensor | None:
        """The member's own bias, or None if the layer has none."""
        return None if self.b is None else self.own(self.b)

    def adapt(self, W0: Tensor) -> Tensor:
        """Return U·diag(max(s_m, 0))·Vᵀ."""
        return self.U * self.own(self.s).clamp(min=0) @ self.Vh

    def forward(self, x: Tensor) -> Tensor:
        """Apply Vᵀ, the member's singular values and U in turn, where the layer factors."""
        if not self.factorable:
            return super().forward(x)
        z = self.down(x, self.Vh)
        return self.add_bias(self.up(z * self.spread(self.own(self.s).clamp(min=0), z), self.U))
