"""The torch back end, which runs an ensemble's members, or a student, on a batch."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from agriuq.errors import UserError
from agriuq.hardware import Hardware, full_float32, is_out_of_memory
from agriuq.inference.backend import Backend, Outputs, OutputShapes
from agriuq.inference.views import in_views
from agriuq.methods.adapters.core import adapters_in
from agriuq.models.base import Model, own_tensors
from agriuq.models.heads import CLASSES, apply_temperature, mean_probabilities
from agriuq.models.novelty import Density, Novelty, last_features
from agriuq.uncertainty import Floats

# A CPU is busy with one large tile, and slower once a batch outgrows its cache.
_PIXELS_PER_BATCH = {"cpu": 512**2, "mps": 4 * 512**2, "cuda": 8 * 512**2}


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
        temperature: float | None = None,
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
        self.is_on_cpu = hardware.device.type == "cpu"
        self.precision = hardware.precision
        self.temperature = temperature
        self.density = density
        self.novelty = novelty
        self.network_count = len(members)
        self.predicts_epistemic = any("epistemic" in head.shapes for head in members[0].heads[1:])
        self.pixels_per_batch = _PIXELS_PER_BATCH[hardware.device.type]
        self.overlap = members[0].overlap
        self.largest_batch = sys.maxsize

    @property
    def shapes(self) -> OutputShapes:
        """The maps of the members' heads, and the scores of the density and the novelty fit."""
        heads = self.members[0].heads
        maps = {name: shape for head in heads for name, shape in head.shapes.items()}
        detectors = {"ddu": self.density, "novelty": self.novelty}
        return maps | {name: () for name, detector in detectors.items() if detector}

    def fit_side(self, side: int) -> int:
        """Return the side of a tile, limited to what the networks take."""
        return self.members[0].fit_side(side)

    @full_float32
    @torch.inference_mode()
    def run(self, tiles: Floats, members: bool = False) -> Outputs:
        """Predict on a batch of tiles, as `Backend.run` describes.

        If a GPU's memory runs out, this batch and all later ones are taken in smaller parts.
        """
        # Convolutions are fastest with the bands innermost.
        images = torch.from_numpy(np.ascontiguousarray(tiles)).permute(0, 3, 1, 2)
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

    def trace(
        self, images: Tensor, members: bool = False, temperature: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Compute `run`'s outputs from `(batch, bands, height, width)` in tensors, for export.

        A `temperature` takes the place of the back end's own, as the input of a graph.
        """
        one_view = partial(self._trace_view, members=members, temperature=temperature)
        return in_views(one_view, images, self.views, torch)

    def _trace_view(
        self, images: Tensor, members: bool, temperature: Tensor | None
    ) -> dict[str, Tensor]:
        first, *others = self.members
        with self.hardware.autocast():
            shared = first.features(images, self.shared_stages)
            features = first.all_features(images, shared)
            with last_features(first) as last:
                by_member = [first.outputs(images, features)]
            by_member += [member.outputs(images, shared) for member in others]
        outputs = {}
        divisor = self.temperature if temperature is None else temperature
        if divisor is not None:
            outputs["uncalibrated"] = mean_probabilities(by_member)
            for member in by_member:
                member[CLASSES] = apply_temperature(member[CLASSES], divisor)
        for head in first.heads:
            outputs |= head.merge(by_member)
        if members:
            outputs["members"] = torch.stack([member[CLASSES].exp() for member in by_member], 1)
        if self.density:
            outputs["ddu"] = first.align(self.density.score(last[0]), images)[:, 0]
        if self.novelty:
            outputs["novelty"] = self.novelty.score(first, features, images)[:, 0]
        return outputs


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
