"""A bound on a layer's spectral norm, which DDU needs to keep distant inputs apart."""

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.methods.adapters.core import Adapter, Layer


class SpectralBound(Adapter):
    """W·min(1, bound/‖W‖₂), with the norm from one power iteration each step.

    A pretrained layer that starts above the bound is held to its own norm: shrunk at once, it
    would lose what it has learnt.
    """

    bound: Tensor
    u: Tensor

    def __init__(self, base: Layer, bound: float) -> None:
        super().__init__(base)
        U, s, _ = torch.linalg.svd(base.weight.flatten(1), full_matrices=False)
        self.register_buffer("bound", s[0].clamp(min=bound))
        self.register_buffer("u", U[:, 0].clone())

    def adapt(self, W0: Tensor) -> Tensor:
        with torch.autocast(W0.device.type, enabled=False):
            if self.training:
                with torch.no_grad():
                    # The trace of the old u keeps it from dying where W is all zeros.
                    self.u.copy_(F.normalize(W0 @ (self.u @ W0) + 1e-6 * self.u, dim=0))
            norm = (self.u.clone() @ W0).norm()
        bounded: Tensor = W0 / (norm / self.bound).clamp(min=1)
        return bounded
