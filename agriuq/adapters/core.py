"""What every adapter shares: standing in for a layer, and merging back into it."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Generator, Tensor, nn
from torch.func import functional_call

Layer = nn.Linear | nn.Conv2d


class Adapter(nn.Module, ABC):
    """A frozen linear or convolution layer whose weight is a function of a member's tensors.

    A method writes its equation once, in `adapt`, for a weight seen as a matrix. That is enough
    to train, save and merge it on any layer. It may override `forward` with a cheaper form.
    A member's tensors are the adapter's own parameters.
    """

    def __init__(self, base: Layer) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)

    @abstractmethod
    def adapt(self, W0: Tensor) -> Tensor:
        """The member's weight from the frozen one, both `(outputs, inputs × kernel)`."""

    def penalty(self) -> Tensor | float:
        """What the adapter adds to the training loss, such as a KL term."""
        return 0.0

    def select(self, place: int, generator: Generator) -> None:
        """Become one member, where one set of tensors stands for several.

        Members that trained together take their `place`; random layers draw from `generator`.
        """

    @property
    def weight(self) -> Tensor:
        """The adapted weight, also for modules that read a layer's weight without calling it."""
        return self.adapt(self.base.weight.flatten(1)).reshape(self.base.weight.shape)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = functional_call(self.base, {"weight": self.weight}, (x,))
        return y

    def merged(self) -> Layer:
        """The wrapped layer with the member's weight. The frozen tensor itself is not written."""
        self.base.weight = nn.Parameter(self.weight.detach(), requires_grad=False)
        return self.base

    def __getattr__(self, name: str) -> Any:
        # Models ask their layers for `bias`, `stride` and the like.
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name in ("base", "weight"):
                raise
            return getattr(self.base, name)
