"""Running the members on a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agriuq.adapters.core import adapters_in
from agriuq.hardware import Hardware
from agriuq.models.base import Model, own_tensors
from agriuq.models.density import Density, last_features
from agriuq.uncertainty import Floats, Prediction, summarise, unpack


class Ensemble:
    """Members with merged weights, of which the leading stages that they share run only once."""

    def __init__(
        self, members: Sequence[Model], hardware: Hardware, density: Density | None = None
    ) -> None:
        self.shared_stages = _count_shared_stages(members)
        self.members = [member.to(hardware.device) for member in members]
        self.hardware, self.density = hardware, density

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        """`(batch, 3, ...)` in 0–1 to log-probabilities `(members, batch, classes, ...)`."""
        images = images.to(self.hardware.device)
        with self.hardware.autocast():
            shared = self.members[0].features(images, self.shared_stages)
            return torch.stack([member(images, shared) for member in self.members])

    @torch.inference_mode()
    def layers(self, pixels: Floats, members: bool) -> Floats:
        """`(batch, height, width, 3)` in 0–1 to the layers that `unpack` takes for each image."""
        images, first = torch.from_numpy(pixels).permute(0, 3, 1, 2), self.members[0]
        if self.density is None:
            return summarise(self(images), members).cpu().numpy()
        with last_features(first) as seen:
            layers = summarise(self(images), members)
        score = first.align(self.density.score(seen[0]), images)
        return torch.cat([layers, score], dim=1).cpu().numpy()

    def count_layers(self, classes: int, members: bool) -> int:
        return classes * (1 + members * len(self.members)) + 2 + (self.density is not None)

    def unpack(self, layers: Floats, classes: int) -> tuple[Prediction, Floats]:
        return unpack(layers, classes, ddu=self.density is not None)


def _count_shared_stages(members: Sequence[Model]) -> int:
    def identities(stage: nn.Module) -> list[int]:
        tensors = [tensor for layer in stage.modules() for tensor in own_tensors(layer).values()]
        # Unmerged adapters can hold the same tensors and still be different members.
        return [id(part) for part in [*tensors, *adapters_in(stage)]]

    count = 0
    for first, *others in zip(*(member.stages() for member in members), strict=True):
        if any(identities(other) != identities(first) for other in others):
            break
        count += 1
    return count
