"""The adapter of a user's own method, which is a module from a frozen weight to a member's."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call

from agriuq.methods.adapters.core import Adapter, Layer, Noise


class Parametrized(Adapter):
    """A layer whose weight is `module(W₀)`, with the tensors of one module for each set.

    `build` makes a module for W₀ `(outputs, inputs × kernel)`. With `is_random`, a draw is the
    module's result in training mode under one seed, and its result in evaluation mode is the mean.
    """

    is_random: Tensor

    def __init__(
        self, base: Layer, build: Callable[[Tensor], nn.Module], sets: int, is_random: bool
    ) -> None:
        super().__init__(base, sets)
        modules = [build(base.weight.detach().flatten(1).clone()) for _ in range(sets)]
        self.formula = (modules[0],)  # In a tuple, its own tensors are neither trained nor saved.
        self.seed: int | None = None
        # A saved tensor is what marks a layer as adapted, and the module may have none.
        self.register_buffer("is_random", torch.tensor(is_random))
        states = [dict([*m.named_parameters(), *m.named_buffers()]) for m in modules]
        self.names = {name: f"own_{name.replace('.', '_')}" for name in states[0]}
        for name, own_name in self.names.items():
            stacked = torch.stack([state[name].detach() for state in states])
            if states[0][name].requires_grad:
                self.register_parameter(own_name, nn.Parameter(stacked))
            else:
                self.register_buffer(own_name, stacked)

    def draw(self, noise: Noise | None) -> None:
        """Choose the seed of the module's random numbers, or with None take its mean."""
        self.seed = int(2**31 * noise.uniform(())) if noise and self.is_random else None

    def adapt(self, W0: Tensor) -> Tensor:
        """Return what the module makes of the frozen weight, with the member's tensors."""
        tensors = {name: self.own(getattr(self, own)) for name, own in self.names.items()}
        module = self.formula[0].train(self.training or self.seed is not None)
        devices = [] if W0.is_cpu else [W0.device.index or 0]
        with torch.random.fork_rng(devices, self.seed is not None, device_type=W0.device.type):
            if self.seed is not None:
                generators = torch.default_generator if W0.is_cpu else torch
                generators.manual_seed(self.seed)
            W: Tensor = functional_call(module, tensors, (W0,))
        return W
