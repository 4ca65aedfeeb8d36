"""Novelty: how far the encoder's features lie from those of the training images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.models.base import Model
from agriuq.models.density import Density

NOVEL_SHARE = 0.01
"""Of the validation pixels, the share that lies beyond the threshold."""
_WIDEST = 512


def descriptors(model: Model, features: list[Any]) -> list[Tensor]:
    """The model's `appearance`, normalised at each position.

    Unnormalised, dull ground lies near the middle of anything, and passes for familiar.
    """
    maps = [
        x[:, :: math.ceil(x.shape[1] / _WIDEST)].float() for x in model.novelty_features(features)
    ]
    return [F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1) for x in maps]


@dataclass(frozen=True)
class Novelty:
    gaussians: Sequence[Density]
    """One for each of the descriptors."""
    threshold: float = 1

    def score(self, model: Model, features: list[Any], images: Tensor) -> Tensor:
        """The mean Mahalanobis distance per dimension, in thresholds: `(batch, 1, ...)`."""
        scores = []
        for gaussian, z in zip(self.gaussians, descriptors(model, features), strict=True):
            distance = (gaussian.squared_distances(z).movedim(-1, 1) / z.shape[1]).sqrt()
            distance = distance.view(len(z), 1, *z.shape[2:] or (1, 1))
            if model.task == "classification":
                scores.append(distance.mean((2, 3)))
            else:
                scores.append(model.align(distance, images))
        return torch.stack(scores).mean(0) / self.threshold


def pack_densities(densities: Sequence[Density]) -> dict[str, Tensor]:
    return {f"{n}.{key}": t for n, one in enumerate(densities) for key, t in vars(one).items()}


def unpack_densities(tensors: Mapping[str, Tensor]) -> list[Density]:
    keys = [field.name for field in fields(Density)]
    count = len(tensors) // len(keys)
    return [Density(*(tensors[f"{n}.{key}"] for key in keys)) for n in range(count)]
