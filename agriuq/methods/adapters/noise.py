"""The randomness of one draw of a whole network."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor


class Noise:
    """With a seed it is drawn on the CPU, so that a saved member is the same on every device."""

    def __init__(self, seed: int | None = None) -> None:
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self.shared: dict[Hashable, Tensor] = {}
        """What several layers have in common in this draw."""

    def normal(self, like: Tensor) -> Tensor:
        if self._generator is None:
            return torch.randn_like(like)
        return torch.randn(like.shape, generator=self._generator, dtype=torch.float32).to(like)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """On the CPU."""
        return torch.rand(shape, generator=self._generator, dtype=torch.float32)
