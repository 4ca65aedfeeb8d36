"""Running the members on a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agriuq.hardware import Hardware
from agriuq.models.base import Model, own_tensors


class Ensemble:
    """Members with merged weights, of which the leading stages that they share run only once."""

    def __init__(self, members: Sequence[Model], hardware: Hardware) -> None:
        self.shared_stages = _count_shared_stages(members)
        self.members = [member.to(hardware.device) for member in members]
        self.hardware = hardware

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        """`(batch, 3, ...)` in 0–1 to log-probabilities `(members, batch, classes, ...)`."""
        images = images.to(self.hardware.device)
        with self.hardware.autocast():
            shared = self.members[0].features(images, self.shared_stages)
            return torch.stack([member(images, shared) for member in self.members])


def _count_shared_stages(members: Sequence[Model]) -> int:
    def identities(stage: nn.Module) -> list[int]:
        return [id(tensor) for layer in stage.modules() for tensor in own_tensors(layer).values()]

    count = 0
    for first, *others in zip(*(member.stages() for member in members), strict=True):
        if any(identities(other) != identities(first) for other in others):
            break
        count += 1
    return count
