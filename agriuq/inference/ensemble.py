"""Running the members on a batch."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agriuq.errors import UserError
from agriuq.hardware import Hardware
from agriuq.methods.adapters.core import adapters_in
from agriuq.models.base import Model, own_tensors
from agriuq.models.density import Density, last_features
from agriuq.models.novelty import Novelty
from agriuq.models.student import UNCERTAINTY_OUTPUTS, uncertainty_outputs
from agriuq.run.manifest import Calibration
from agriuq.uncertainty import Floats, Prediction, apply_temperature, summarise, unpack


@dataclass(frozen=True, eq=False)
class DetailedPrediction:
    prediction: Prediction
    members: Floats
    """Each member's probabilities `(members, classes, ...)`; empty unless asked for."""
    uncalibrated: Floats | None
    """Of a calibrated ensemble, the mean as it was before."""


class Ensemble:
    """Members with merged weights, of which the leading stages that they share run only once.

    The density and the novelty score read the features of the first member's own pass.
    """

    def __init__(
        self,
        members: Sequence[Model],
        hardware: Hardware,
        density: Density | None = None,
        novelty: Novelty | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.shared_stages = count_shared_stages(members)
        self.members = [member.to(hardware.device) for member in members]
        self.hardware, self.density = hardware, density
        self.novelty, self.calibration = novelty, calibration
        self.largest_batch = sys.maxsize

    @property
    def scores(self) -> list[str]:
        """The bands that come from features, and not from probabilities."""
        return [name for name, has in (("ddu", self.density), ("novelty", self.novelty)) if has]

    @property
    def has_epistemic(self) -> bool:
        """Whether epistemic and variance can be above 0."""
        return len(self.members) > 1 or self.members[0].is_student

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        """Images in 0–1 to the members' own log p `(members, batch, classes, ...)`."""
        return self._run(self.hardware.receive(images))[0]

    @torch.inference_mode()
    def layers(self, pixels: Floats, members: bool) -> Floats:
        """`(batch, height, width, bands)` in 0–1 to each image's layers for `unpack`.

        If a GPU's memory runs out, this batch and all later ones are taken in smaller parts.
        """
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        while True:
            size = min(len(images), self.largest_batch)
            try:
                parts = [self.trace(self.hardware.receive(x), members) for x in images.split(size)]
                return (parts[0] if len(parts) == 1 else torch.cat(parts)).cpu().numpy()
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise UserError(
                        f"One tile is too much for the memory of {self.hardware.device}. "
                        "Give a smaller --tile, or --device cpu."
                    ) from error
                self.largest_batch = size // 2

    def trace(self, images: Tensor, members: bool = False) -> Tensor:
        """`layers` in tensors alone, so that it can be exported."""
        first, more = self.members[0], []
        log_p, log_shares, features, last = self._run(images)
        if self.calibration:
            more.append(log_p.exp().mean(0))
            log_p = apply_temperature(log_p, self.calibration.temperature)
        if self.density:
            more.append(first.align(self.density.score(last), images))
        if self.novelty:
            more.append(self.novelty.score(first, features, images, maps=log_p.ndim > 3))
        guessed = uncertainty_outputs(log_p[0], log_shares) if first.is_student else None
        return torch.cat([*summarise(log_p, members, guessed), *more], dim=1)

    def count_layers(self, classes: int, members: bool) -> int:
        means = 1 + (self.calibration is not None)
        return classes * (means + members * len(self.members)) + 2 + len(self.scores)

    def unpack(self, layers: Floats, classes: int) -> DetailedPrediction:
        layers, scores = np.split(layers, [len(layers) - len(self.scores)])
        found, details = unpack(layers, classes)
        threshold = self.calibration.review_threshold if self.calibration else None
        named = dict(zip(self.scores, scores, strict=True))
        members, uncalibrated = (details[:-1], details[-1]) if self.calibration else (details, None)
        return DetailedPrediction(
            replace(found, review_threshold=threshold, **named), members, uncalibrated
        )

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor, list[Any], Tensor]:
        """Also returns a student's shares, and the first member's features: all, and its last."""
        first, *others = self.members
        with self.hardware.autocast():
            shared = first.features(images, self.shared_stages)
            features = first.all_features(images, shared)
            with last_features(first) as seen:
                output = first(images, features)
            classes = output.shape[1] - UNCERTAINTY_OUTPUTS * first.is_student
            log_p = [output[:, :classes], *(member(images, shared) for member in others)]
        return torch.stack(log_p), output[:, classes:], features, seen[0]


def identities(part: nn.Module) -> list[int]:
    """Equal for two members' parts if those are one and the same function."""
    tensors = [tensor for layer in part.modules() for tensor in own_tensors(layer).values()]
    # Unmerged adapters can hold the same tensors and still be different members.
    return [id(item) for item in [*tensors, *adapters_in(part)]]


def count_shared_stages(members: Sequence[Model]) -> int:
    if any(identities(member.mixer) != identities(members[0].mixer) for member in members):
        return 0
    count = 0
    for first, *others in zip(*(member.stages() for member in members), strict=True):
        if any(identities(other) != identities(first) for other in others):
            break
        count += 1
    return count
