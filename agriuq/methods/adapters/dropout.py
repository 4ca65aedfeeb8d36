"""Monte Carlo dropout (Gal and Ghahramani, 2016)."""

import torch
from torch import Tensor

from agriuq.methods.adapters.core import Adapter, Layer, count_inputs, scale_inputs
from agriuq.methods.adapters.noise import Noise

# A layer with fewer inputs gets no dropout. It reads the data itself, and dropping one of three
# colours would be far too much noise.
_MIN_INPUTS = 8


class ChannelDropout(Adapter):
    """Dropout of whole input channels: W·diag(z)/(1 − p), with z ~ Bernoulli(1 − p).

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
