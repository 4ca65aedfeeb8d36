"""A whole layer for each member, as the class layer of members that train together is."""

import copy

import torch
from torch import Tensor, nn

from agriuq.methods.adapters.core import Adapter, Layer


class OwnWeights(Adapter):
    """With `fresh`, each member starts from its own random weights, else from the layer's."""

    replaces = ("weight", "bias")

    def __init__(self, base: Layer, sets: int, fresh: bool) -> None:
        super().__init__(base, sets)
        layers = [copy.deepcopy(base) for _ in range(sets)]
        for layer in layers if fresh else []:
            layer.reset_parameters()
        self.W = nn.Parameter(torch.stack([layer.weight.flatten(1) for layer in layers]))
        biases = [layer.bias for layer in layers if layer.bias is not None]
        self.b = nn.Parameter(torch.stack(biases)) if biases else None

    @property
    def bias(self) -> Tensor | None:
        return None if self.b is None else self.own(self.b)

    def adapt(self, W0: Tensor) -> Tensor:
        return self.own(self.W)
