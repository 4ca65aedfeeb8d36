"""The torch back end, which runs an ensemble's members, or a student, on a batch."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agriuq.errors import UserError
from agriuq.hardware import Hardware, full_float32, is_out_of_memory
from agriuq.inference.backend import Backend, Output, Outputs
from agriuq.inference.member_statistics import apply_temperature, mean_probabilities, summarise
from agriuq.methods.adapters.core import adapters_in
from agriuq.models.base import Model, own_tensors
from agriuq.models.density import Density, last_features
from agriuq.models.novelty import Novelty
from agriuq.models.student import UNCERTAINTY_OUTPUTS, uncertainty_outputs
from agriuq.uncertainty import Floats

# A CPU is busy with one large tile, and slower once a batch outgrows its cache.
_PIXELS_PER_BATCH = {"cpu": 512**2, "mps": 4 * 512**2, "cuda": 8 * 512**2}


class _ForwardPass(NamedTuple):
    """The raw results of running every member on one batch."""

    log_p: list[Tensor]
    """Each member's log-probabilities, `(batch, classes, ...)`."""
    log_shares: Tensor
    """A student's two uncertainty outputs, `(batch, 2, ...)`. It is empty for other models."""
    features: list[Any]
    """The first member's features after each stage of its encoder."""
    last_features: Tensor
    """The first member's features before its class layer."""


class Ensemble(Backend):
    """The torch back end, which runs members whose adapters are merged into their weights.

    The leading stages that all members share run only once. A student is an ensemble of one that
    predicts its own uncertainty. The DDU density and the novelty score read the features of the
    first member's pass.
    """

    name = "torch"

    def __init__(
        self,
        members: Sequence[Model],
        hardware: Hardware,
        density: Density | None = None,
        novelty: Novelty | None = None,
        temperature: float | Tensor | None = None,
    ) -> None:
        self.shared_stages = count_shared_stages(members)
        try:
            self.members = [member.to(hardware.device) for member in members]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"The model is too much for the free memory of {hardware.device}. "
                "End the other programs that use it, or give --device cpu."
            ) from error
        self.hardware = hardware
        self.precision = hardware.precision
        self.temperature = temperature
        self.density = density
        self.novelty = novelty
        self.member_count = len(members)
        self.has_epistemic = len(members) > 1 or members[0].is_student
        self.pixels_per_batch = _PIXELS_PER_BATCH[hardware.device.type]
        self.overlap = members[0].overlap
        self.largest_batch = sys.maxsize

    @property
    def optional_outputs(self) -> list[Output]:
        """The outputs that its temperature, its density and its novelty score add."""
        sources: dict[Output, object] = {
            "uncalibrated": self.temperature,
            "ddu": self.density,
            "novelty": self.novelty,
        }
        return [name for name, source in sources.items() if source is not None]

    def fit_side(self, side: int) -> int:
        """Return the side of a tile, limited to what the networks take."""
        return self.members[0].fit_side(side)

    @full_float32
    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Tensor:
        """Return the members' own log p `(members, batch, classes, ...)` for images in 0–1."""
        return torch.stack(self._forward(self.hardware.to_device(images)).log_p)

    @full_float32
    @torch.inference_mode()
    def run(self, tiles: Floats, members: bool = False) -> Outputs:
        """Predict on a batch of tiles, as `Backend.run` describes.

        If a GPU's memory runs out, this batch and all later ones are taken in smaller parts.
        """
        images = torch.from_numpy(tiles).permute(0, 3, 1, 2)
        while True:
            size = min(len(images), self.largest_batch)
            try:
                parts = [
                    self.trace(self.hardware.to_device(x), members) for x in images.split(size)
                ]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise UserError(
                        f"One tile is too much for the memory of {self.hardware.device}. "
                        "Give a smaller --tile, or --device cpu."
                    ) from error
                self.largest_batch = size // 2
            else:
                return {name: _to_numpy([part[name] for part in parts]) for name in parts[0]}

    def trace(self, images: Tensor, members: bool = False) -> dict[Output, Tensor]:
        """Compute `run`'s outputs from `(batch, bands, height, width)` in tensors, for export."""
        first = self.members[0]
        log_p, log_shares, features, last = self._forward(images)
        outputs: dict[Output, Tensor] = {}
        if self.temperature is not None:
            outputs["uncalibrated"] = mean_probabilities(log_p)
            for index, member in enumerate(log_p):
                log_p[index] = apply_temperature(member, self.temperature)
        outputs["probabilities"], epistemic, variance = summarise(log_p)
        if first.is_student:
            epistemic, variance = uncertainty_outputs(log_p[0], log_shares).unbind(1)
        outputs["epistemic"], outputs["variance"] = epistemic, variance
        if members:
            outputs["members"] = torch.stack([member.exp() for member in log_p], 1)
        if self.density:
            outputs["ddu"] = first.align(self.density.score(last), images)[:, 0]
        if self.novelty:
            outputs["novelty"] = self.novelty.score(first, features, images)[:, 0]
        return outputs

    def _forward(self, images: Tensor) -> _ForwardPass:
        """Run every member on `(batch, bands, height, width)`, reusing the shared features."""
        first, *others = self.members
        with self.hardware.autocast():
            shared = first.features(images, self.shared_stages)
            features = first.all_features(images, shared)
            with last_features(first) as captured:
                output = first(images, features)
            classes = output.shape[1] - (UNCERTAINTY_OUTPUTS if first.is_student else 0)
            log_p = [output[:, :classes], *(member(images, shared) for member in others)]
        return _ForwardPass(log_p, output[:, classes:], features, captured[0])


def _to_numpy(parts: Sequence[Tensor]) -> Floats:
    arrays = [part.cpu().numpy() for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def identities(part: nn.Module) -> list[int]:
    """Return the ids of a module's tensors and adapters.

    Two members' modules have equal lists if they hold the very same objects, and so compute the
    same function.
    """
    tensors = [tensor for layer in part.modules() for tensor in own_tensors(layer).values()]
    # Unmerged adapters can hold the same tensors and still be different members.
    return [id(item) for item in [*tensors, *adapters_in(part)]]


def count_shared_stages(members: Sequence[Model]) -> int:
    """Return how many leading encoder stages are the same in all members."""
    if any(identities(member.mixer) != identities(members[0].mixer) for member in members):
        return 0
    count = 0
    for first, *others in zip(*(member.stages() for member in members), strict=True):
        if any(identities(other) != identities(first) for other in others):
            break
        count += 1
    return count
