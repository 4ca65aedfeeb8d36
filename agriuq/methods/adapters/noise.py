"""The randomness of one draw of a whole network."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor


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
