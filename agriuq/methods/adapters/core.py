"""What every adapter shares: standing in for a layer, and merging back into it."""

from abc import ABC, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from agriuq.methods.adapters.noise import Noise

Layer = nn.Linear | nn.Conv2d
_SHAPE = {*nn.Linear.__constants__, *nn.Conv2d.__constants__}


class Adapter(nn.Module, ABC):
    """A frozen linear or convolution layer whose weight is a function of a member's tensors.

    A method writes its equation once, in `adapt`, for a weight seen as a matrix. That is enough
    to train, stack, save and merge it on any layer. It may override `forward` with a cheaper form.
    A member's tensors are the adapter's own parameters and persistent buffers.

    Members that train together are `sets` of tensors along a first axis. While `place` is None
    they are *stacked*: the input holds a copy of the batch for each, one after the other.
    """

    replaces: tuple[str, ...] = ()
    """The wrapped layer's tensors that the adapter never reads, so that nothing must keep them."""
    head_lr_parameters: tuple[str, ...] = ()
    """Parameters of order 1, such as gains, which the rate of pretrained weights would not move."""

    def __init__(self, base: Layer, sets: int = 1) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        self.sets = sets
        self.place = None if sets > 1 else 0
        self.batch_axis = 0

    @abstractmethod
    def adapt(self, W0: Tensor) -> Tensor:
        """The member's weight from the frozen one, both `(outputs, inputs × kernel)`."""

    def draw(self, noise: Noise | None) -> None:
        """A random layer takes the values that hold until the next draw, or with None its mean."""

    def penalty(self) -> Tensor | float:
        """The KL term, which the training loss takes with a weight."""
        return 0.0

    @property
    def weight(self) -> Tensor:
        """The adapted weight, also for modules that read a layer's weight without calling it."""
        return self.adapt(self.base.weight.flatten(1)).reshape(self.base.weight.shape)

    @property
    def bias(self) -> Tensor | None:
        return self.base.bias

    def forward(self, x: Tensor) -> Tensor:
        if self.place is not None:
            y: Tensor = functional_call(self.base, self._weight_and_bias(), (x,))
            return y
        outputs = []
        for place, batch in enumerate(x.chunk(self.sets, self.batch_axis)):
            self.place = place
            outputs.append(self.forward(batch))
        self.place = None
        return torch.cat(outputs, self.batch_axis)

    def merged(self) -> Layer:
        """The wrapped layer with the member's weight. The frozen tensor itself is not written."""
        for name, tensor in self._weight_and_bias().items():
            if tensor is not getattr(self.base, name):
                setattr(self.base, name, nn.Parameter(tensor.detach(), requires_grad=False))
        return self.base

    def own(self, tensor: Tensor) -> Tensor:
        """The member's part of a tensor `(sets, ...)`, or all of it while members are stacked."""
        return tensor if self.place is None else tensor[self.place]

    @property
    def factorable(self) -> bool:
        """Groups do not factor, and a subclass may pad or rescale: those go through the weight."""
        base = self.base
        return type(base) is nn.Linear or (type(base) is nn.Conv2d and base.groups == 1)

    def down(self, x: Tensor, A: Tensor) -> Tensor:
        """The layer with the rows of `A` for its weight, and no bias."""
        if not isinstance(self.base, nn.Conv2d):
            return F.linear(x, A)
        y: Tensor = self.base._conv_forward(x, A.reshape(-1, *self.base.weight.shape[1:]), None)
        return y

    def up(self, x: Tensor, B: Tensor) -> Tensor:
        """`B` times the channels at each position."""
        linear = isinstance(self.base, nn.Linear)
        return F.linear(x, B) if linear else F.conv2d(x, B[..., None, None])

    def spread(self, values: Tensor, x: Tensor) -> Tensor:
        """`(channels)`, or `(n, channels)` for n equal parts of the batch, to broadcast with x."""
        shape = [1] * x.ndim
        if values.ndim == 2:
            shape[self.batch_axis] = x.shape[self.batch_axis]
            values = values.repeat_interleave(x.shape[self.batch_axis] // len(values), 0)
        shape[-1 if isinstance(self.base, nn.Linear) else -3] = values.shape[-1]
        return values.view(shape)

    def add_bias(self, y: Tensor) -> Tensor:
        return y if self.bias is None else y + self.spread(self.bias, y)

    def _weight_and_bias(self) -> dict[str, Tensor]:
        return {"weight": self.weight} | ({} if self.bias is None else {"bias": self.bias})

    def __getattr__(self, name: str) -> Any:
        # Models ask their layers for `stride`, `in_features` and the like.
        return getattr(self.base, name) if name in _SHAPE else super().__getattr__(name)


def adapters_in(module: nn.Module) -> list[Adapter]:
    return [layer for layer in module.modules() if isinstance(layer, Adapter)]


def count_inputs(layer: Layer) -> int:
    return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels


def scale_inputs(layer: Layer, W: Tensor, gains: Tensor) -> Tensor:
    """The matrix that multiplies each input channel by its gain before it applies W."""
    groups = getattr(layer, "groups", 1)
    blocks = W.reshape(groups, len(W) // groups, len(gains) // groups, -1)
    return (blocks * gains.view(groups, 1, -1, 1)).reshape(W.shape)
