"""Monte Carlo dropout (Gal and Ghahramani, 2016)."""

import torch
from torch import Tensor

from agriuq.methods.adapters.core import Adapter, Layer, count_inputs, scale_inputs
from agriuq.methods.adapters.noise import Noise

# A layer with fewer reads the data itself, and dropping one of three colours is no small noise.
_MIN_INPUTS = 8


class ChannelDropout(Adapter):
    """W·diag(z)/(1 − p), with z ~ Bernoulli(1 − p) for each input channel.

    In training each example has a z of its own. A drawn member keeps one z for every position, so
    that it is one network, and a pixel's result does not depend on its tile or its batch.
    """

    p: Tensor
    z: Tensor | None

    def __init__(self, base: Layer, p: float) -> None:
        super().__init__(base)
        self.channels = count_inputs(base)
        self.register_buffer("p", base.weight.new_tensor(p * (self.channels >= _MIN_INPUTS)))
        self.register_buffer("z", None, persistent=False)

    def draw(self, noise: Noise | None) -> None:
        self.z = self._mask(noise.uniform([self.channels]).to(self.p)) if noise else None

    def adapt(self, W0: Tensor) -> Tensor:
        return W0 if self.z is None else scale_inputs(self.base, W0, self.z)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or x.ndim < self.base.weight.ndim:
            return super().forward(x)
        z = self._mask(torch.rand(x.shape[self.batch_axis], self.channels, device=x.device))
        y: Tensor = self.base(x * self.spread(z, x).to(x.dtype))
        return y

    def _mask(self, uniform: Tensor) -> Tensor:
        return (uniform >= self.p) / (1 - self.p)
