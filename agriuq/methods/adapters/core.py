"""What every method builds on: the base class of adapters, their noise, and members' own heads."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

Layer = nn.Linear | nn.Conv2d
_LAYER_ATTRIBUTES = {*nn.Linear.__constants__, *nn.Conv2d.__constants__}


class Noise:
    """The source of random numbers for one draw of a network's random layers.

    With a seed they are drawn on the CPU, so that a saved member is the same on every device.
    Without one they come from torch's global generators.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self.shared: dict[Hashable, Tensor] = {}
        """The values that several layers share in this draw."""

    def normal(self, like: Tensor) -> Tensor:
        """Return standard normal values with the shape, dtype and device of `like`."""
        if self._generator is None:
            return torch.randn_like(like)
        return torch.randn(like.shape, generator=self._generator, dtype=torch.float32).to(like)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Return uniform values in [0, 1), as float32 on the CPU."""
        return torch.rand(shape, generator=self._generator, dtype=torch.float32)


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
    """The parameters that train at `train.head_lr`.

    They are of order 1, as gains are, so the learning rate of pretrained weights would not move
    them.
    """

    def __init__(self, base: Layer, sets: int = 1) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        self.sets = sets
        self.place = None if sets > 1 else 0
        """The index of the active member's set of tensors, or None while members are stacked."""
        self.batch_axis = 0

    @abstractmethod
    def adapt(self, W0: Tensor) -> Tensor:
        """Return the member's weight from the frozen one, both `(outputs, inputs × kernel)`."""

    def draw(self, noise: Noise | None) -> None:
        """Sample the layer's random values, which hold until the next draw.

        With None, the layer takes its mean. A deterministic adapter does nothing.
        """

    def penalty(self) -> Tensor | float:
        """Return the KL term, which is weighted and added to the training loss."""
        return 0.0

    @property
    def weight(self) -> Tensor:
        """The adapted weight, also for modules that read a layer's weight without calling it."""
        return self.adapt(self.base.weight.flatten(1)).reshape(self.base.weight.shape)

    @property
    def bias(self) -> Tensor | None:
        """The member's bias, which by default is the wrapped layer's."""
        return self.base.bias

    def forward(self, x: Tensor) -> Tensor:
        """Apply the active member's layer, or each stacked member's to its part of the batch."""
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
        """Give the wrapped layer the member's weight and bias, and return that layer.

        It gets new parameters, so the frozen tensors that other members share are not overwritten.
        """
        for name, tensor in self._weight_and_bias().items():
            if tensor is not getattr(self.base, name):
                setattr(self.base, name, nn.Parameter(tensor.detach(), requires_grad=False))
        return self.base

    def own(self, tensor: Tensor) -> Tensor:
        """Return the member's slice of a tensor `(sets, ...)`, or all of it while stacked."""
        return tensor if self.place is None else tensor[self.place]

    @property
    def factorable(self) -> bool:
        """Whether the layer can be applied as a product of factors, with `down` and `up`.

        Grouped convolutions do not factor, and a subclass may pad or rescale. Those layers are
        applied through the whole adapted weight.
        """
        base = self.base
        return type(base) is nn.Linear or (type(base) is nn.Conv2d and base.groups == 1)

    def down(self, x: Tensor, A: Tensor) -> Tensor:
        """Apply the layer with `A` `(rows, inputs × kernel)` as its weight, and without a bias."""
        if not isinstance(self.base, nn.Conv2d):
            return F.linear(x, A)
        y: Tensor = self.base._conv_forward(x, A.reshape(-1, *self.base.weight.shape[1:]), None)
        return y

    def up(self, x: Tensor, B: Tensor) -> Tensor:
        """Multiply the channels at each position by `B` `(outputs, channels)`."""
        linear = isinstance(self.base, nn.Linear)
        return F.linear(x, B) if linear else F.conv2d(x, B[..., None, None])

    def spread(self, values: Tensor, x: Tensor) -> Tensor:
        """Reshape values for each channel so that they broadcast with `x`.

        `values` is `(channels)`, or `(n, channels)` for n equal parts of the batch.
        """
        shape = [1] * x.ndim
        if values.ndim == 2:
            shape[self.batch_axis] = x.shape[self.batch_axis]
            values = values.repeat_interleave(x.shape[self.batch_axis] // len(values), 0)
        channel_axis = -1 if isinstance(self.base, nn.Linear) else -3
        shape[channel_axis] = values.shape[-1]
        return values.view(shape)

    def add_bias(self, y: Tensor) -> Tensor:
        """Add the member's bias, if it has one, to the layer's output."""
        return y if self.bias is None else y + self.spread(self.bias, y)

    def _weight_and_bias(self) -> dict[str, Tensor]:
        tensors = {"weight": self.weight}
        if self.bias is not None:
            tensors["bias"] = self.bias
        return tensors

    def __getattr__(self, name: str) -> Any:
        # Models ask their layers for `stride`, `in_features` and the like.
        return getattr(self.base, name) if name in _LAYER_ATTRIBUTES else super().__getattr__(name)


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


def adapters_in(module: nn.Module) -> list[Adapter]:
    """Return every adapter in a module, at any depth."""
    return [layer for layer in module.modules() if isinstance(layer, Adapter)]


def count_inputs(layer: Layer) -> int:
    """Return the number of a layer's input features or channels."""
    return layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels


def scale_inputs(layer: Layer, W: Tensor, gains: Tensor) -> Tensor:
    """Return the matrix that multiplies each input channel by its gain before it applies W.

    `W` and the result are `(outputs, inputs × kernel)`, and `gains` is `(input channels)`.
    """
    groups = getattr(layer, "groups", 1)
    blocks = W.reshape(groups, len(W) // groups, len(gains) // groups, -1)
    return (blocks * gains.view(groups, 1, -1, 1)).reshape(W.shape)
