"""Out-of-distribution (OOD) scores from Gaussians on a model's features: `ddu` and `novelty`.

Deep Deterministic Uncertainty (DDU; Mukhoti et al., 2021) fits a Gaussian for each class to the
features before the class layer, and a low density marks an out-of-distribution input. Novelty is
the Mahalanobis distance of the encoder's features from those of the training images.
"""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.models.base import Model
from agriuq.models.layers import channels_first, channels_last, normalise

_MAX_CHANNELS = 512


@contextmanager
def last_features(model: Model) -> Iterator[list[Tensor]]:
    """Yield a list to which each forward pass appends the input of `model.last_layer()`."""
    captured: list[Tensor] = []
    caller = threading.get_ident()

    def capture(_: object, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == caller:  # The threads of a Dask worker share one model.
            captured.append(inputs[0])

    with model.last_layer().register_forward_pre_hook(capture):
        yield captured


@dataclass(frozen=True)
class Density:
    """A Gaussian mixture over features, with one component for each class."""

    means: Tensor
    """The mean of each class that occurred in training, `(classes, width)`."""
    whiteners: Tensor
    """The inverse Cholesky factor of each covariance, `(classes, width, width)`."""
    log_weights: Tensor
    """The logarithm of each class's share times its normalising constant, `(classes)`."""

    def to(self, device: torch.device) -> "Density":
        """Return this density with its tensors on a device."""
        return Density(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def score(self, features: Tensor) -> Tensor:
        """Return the negative log density −log Σ_c π_c·N(z; μ_c, Σ_c) of each feature vector.

        The features are `(batch, width, ...)`, and the result is `(batch, 1, ...)`.
        """
        terms = self.log_weights - self.squared_distances(features) / 2
        return -terms.logsumexp(-1)[:, None]

    def squared_distances(self, features: Tensor) -> Tensor:
        """Return the squared Mahalanobis distance to each class's mean.

        The features are `(batch, width, ...)`, and the result is `(batch, ..., classes)`.
        """
        z = channels_last(features.float())
        gaussians = zip(self.means, self.whiteners, strict=True)
        return torch.stack([F.linear(z - mean, W).square().sum(-1) for mean, W in gaussians], -1)


class GaussianStatistics:
    """An accumulator of each class's feature moments, from which a `Density` is fitted."""

    def __init__(self) -> None:
        self.moments: dict[int, Tensor] = {}

    def update(self, features: Tensor, labels: Tensor) -> None:
        """Add features `(n, width)` with labels `(n)`. The ignore label 255 is left out."""
        # With a 1 in front, one product holds the count, the sums and the second moments.
        rows = F.pad(features.cpu().double(), (1, 0), value=1)
        for label in labels[labels != IGNORE].unique().tolist():
            class_rows = rows[labels.cpu() == label]
            self.moments[label] = self.moments.get(label, 0) + class_rows.T @ class_rows

    def compute(self) -> Density:
        """Fit a Gaussian to each class, and return their mixture.

        The covariance of a class with n examples is shrunk towards an isotropic one by width / (n +
        width), since a few hundred photos cannot determine a matrix of that width.
        """
        pooled = torch.stack(list(self.moments.values())).sum(0)
        width = len(pooled) - 1
        total = pooled[0, 0]
        identity = torch.eye(width, dtype=torch.float64)
        _, pooled_covariance = _mean_and_covariance(pooled)
        isotropic = pooled_covariance.diagonal().mean().clamp(min=1e-6) * identity
        means, whiteners, log_weights = [], [], []
        for _, moment in sorted(self.moments.items()):
            n = moment[0, 0]
            mean, covariance = _mean_and_covariance(moment)
            factor = torch.linalg.cholesky(covariance.lerp(isotropic, width / (n + width)))
            whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
            log_volume = factor.diagonal().log().sum() + width / 2 * math.log(2 * math.pi)
            means.append(mean)
            whiteners.append(whitener)
            log_weights.append((n / total).log() - log_volume)
        return Density(
            means=torch.stack(means).float(),
            whiteners=torch.stack(whiteners).float(),
            log_weights=torch.stack(log_weights).float(),
        )


def labelled_rows(model: Model, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Flatten features `(batch, width, ...)` to rows `(n, width)`, and return their labels too.

    The labels are `(n)`, as `GaussianStatistics.update` takes them. In segmentation, each cell of a
    feature map gets the label at its centre. In classification, it gets its image's label.
    """
    if model.task == "segmentation":
        height, width = model.padded_size(*labels.shape[1:])
        padding = (0, width - labels.shape[2], 0, height - labels.shape[1])
        padded = F.pad(labels, padding, value=IGNORE)[:, None].float()
        cells = features.shape[2:] or (1, 1)
        labels = F.interpolate(padded, cells, mode="nearest-exact").long()
    rows = features.movedim(1, -1).flatten(0, -2)
    return rows, labels.flatten().repeat_interleave(len(rows) // labels.numel())


def _mean_and_covariance(moment: Tensor) -> tuple[Tensor, Tensor]:
    mean = moment[0, 1:] / moment[0, 0]
    return mean, moment[1:, 1:] / moment[0, 0] - mean.outer(mean)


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
            distance = distance.view(len(z), 1, *cells) / (len(self.gaussians) * self.threshold)
            if model.task == "classification":
                scores.append(distance.mean((2, 3)))
            else:
                scores.append(model.align(distance, images))
        return reduce(torch.add, scores)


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
