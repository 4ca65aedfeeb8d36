"""Separate weights for each member, for the class layer of members that train together."""

import copy

import torch
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer


class OwnWeights(Adapter):
    """A layer of which each member has a whole weight and bias of its own.

    With `fresh`, each member starts from its own random weights, and otherwise from the layer's.
    """

    replaces = ("weight", "bias")

    def __init__(self, base: Layer, sets: int, fresh: bool) -> None:
        super().__init__(base, sets)
        layers = [copy.deepcopy(base) for _ in range(sets)]
        if fresh:
            for layer in layers:
                layer.reset_parameters()
        self.W = nn.Parameter(torch.stack([layer.weight.flatten(1) for layer in layers]))
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self.b = nn.Parameter(torch.stack(biases)) if biases else None

    @property
    def bias(self) -> Tensor | None:
        """The member's own bias, or None if the layer has none."""
        return None if self.b is None else self.own(self.b)

    def adapt(self, W0: Tensor) -> Tensor:
        """Return the member's own weight, whatever the frozen one is."""
        return self.own(self.W)
