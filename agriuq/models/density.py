"""The feature density of Deep Deterministic Uncertainty (DDU; Mukhoti et al., 2021).

A Gaussian for each class is fitted to the features before the class layer. A low density marks an
out-of-distribution input. The novelty score reuses these Gaussians on the encoder's features.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.models.base import Model
from agriuq.models.layers import channels_last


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
