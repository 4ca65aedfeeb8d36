"""The `novelty` band: an out-of-distribution (OOD) score on the encoder's features.

It is the Mahalanobis distance of the features from those of the training images.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from agriuq.models.base import Model
from agriuq.models.density import Density
from agriuq.models.layers import channels_first, channels_last, normalise

_MAX_CHANNELS = 512


def descriptors(model: Model, features: list[Any]) -> list[Tensor]:
    """Return the model's `novelty_features`, normalised at each position.

    Each is `(batch, width, ...)`, with its channels subsampled to at most 512. Without the
    normalisation, featureless ground lies near the mean of any data, and passes as in-distribution.
    """
    maps = []
    for x in model.novelty_features(features):
        channel_step = math.ceil(x.shape[1] / _MAX_CHANNELS)
        maps.append(x[:, ::channel_step].float())
    return [channels_first(normalise(channels_last(x))) for x in maps]


@dataclass(frozen=True)
class Novelty:
    """A fitted out-of-distribution detector."""

    gaussians: Sequence[Density]
    """For each map of `descriptors`, a Gaussian of sharp views and perhaps one of blurred views."""
    threshold: float = 1
    """The distance above which a pixel is out-of-distribution."""

    def score(self, model: Model, features: list[Any], images: Tensor) -> Tensor:
        """Return the out-of-distribution score `(batch, 1, ...)`, on which the threshold is 1.

        It is the Mahalanobis distance per dimension to the nearest Gaussian, averaged over the
        descriptors and divided by the threshold.
        """
        scores = []
        for gaussian, z in zip(self.gaussians, descriptors(model, features), strict=True):
            nearest = channels_first(gaussian.squared_distances(z)).amin(1)
            distance = (nearest / z.shape[1]).sqrt()
            cells = z.shape[2:] or (1, 1)
            distance = distance.view(len(z), 1, *cells)
            if model.task == "classification":
                scores.append(distance.mean((2, 3)))
            else:
                scores.append(model.align(distance, images))
        return torch.stack(scores).mean(0) / self.threshold


def pack_densities(densities: Sequence[Density]) -> dict[str, Tensor]:
    """Return the tensors of several densities for saving, by keys such as `0.means`."""
    return {
        f"{index}.{key}": tensor
        for index, density in enumerate(densities)
        for key, tensor in vars(density).items()
    }


def unpack_densities(tensors: Mapping[str, Tensor]) -> list[Density]:
    """Rebuild the densities from the tensors that `pack_densities` returned."""
    keys = [field.name for field in fields(Density)]
    count = len(tensors) // len(keys)
    return [Density(*(tensors[f"{n}.{key}"] for key in keys)) for n in range(count)]
