"""Spectral normalisation, which DDU needs to keep distant inputs apart in feature space."""

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.methods.adapters.core import Adapter, Layer


class SpectralBound(Adapter):
    """A layer with a bounded spectral norm: W·min(1, bound/‖W‖₂).

    The norm comes from one power iteration in each training step. A pretrained layer that starts
    above the bound is held to its own norm, since shrinking it at once would lose what it has
    learnt. Without a bound, it is plain spectral normalisation: W/‖W‖₂.
    """

    bound: Tensor
    u: Tensor

    def __init__(self, base: Layer, bound: float | None) -> None:
        super().__init__(base)
        U, s, _ = torch.linalg.svd(base.weight.flatten(1), full_matrices=False)
        self.only_shrinks = bound is not None
        self.register_buffer("bound", s.new_ones(()) if bound is None else s[0].clamp(min=bound))
        self.register_buffer("u", U[:, 0].clone())

    def adapt(self, W0: Tensor) -> Tensor:
        """Return the weight scaled to within the bound, after a power iteration in training."""
        with torch.autocast(W0.device.type, enabled=False):
            if self.training:
                with torch.no_grad():
                    # Adding a little of the old u keeps it from becoming 0 where W is all zeros.
                    self.u.copy_(F.normalize(W0 @ (self.u @ W0) + 1e-6 * self.u, dim=0))
            norm = (self.u.clone() @ W0).norm()
        bounded: Tensor = W0 / (norm / self.bound).clamp(min=1 if self.only_shrinks else 1e-6)
        return bounded
