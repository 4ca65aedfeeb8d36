"""DDU's score (Mukhoti et al., 2021): a Gaussian for each class on the last features."""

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


@contextmanager
def last_features(model: Model) -> Iterator[list[Tensor]]:
    """A list that gains the features before the classifier, each time that the model runs."""
    seen: list[Tensor] = []
    caller = threading.get_ident()

    def note(_: object, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == caller:  # The threads of a Dask worker share one model.
            seen.append(inputs[0])

    with model.last_layer().register_forward_pre_hook(note):
        yield seen


@dataclass(frozen=True)
class Density:
    means: Tensor
    """`(classes, width)`, of the classes that training had."""
    whiteners: Tensor
    """The inverse Cholesky factor of each covariance."""
    log_weights: Tensor
    """Each class's share, times its Gaussian's normalising constant."""

    def to(self, device: torch.device) -> "Density":
        return Density(*(tensor.to(device) for tensor in vars(self).values()))

    def score(self, features: Tensor) -> Tensor:
        """−log Σ_c π_c·N(z; μ_c, Σ_c), from `(batch, width, ...)` to `(batch, 1, ...)`."""
        terms = self.log_weights - self.squared_distances(features) / 2
        return -terms.logsumexp(-1)[:, None]

    def squared_distances(self, features: Tensor) -> Tensor:
        """Mahalanobis's, from `(batch, width, ...)` to `(batch, ..., classes)`."""
        z, gaussians = features.float().movedim(1, -1), zip(self.means, self.whiteners, strict=True)
        return torch.stack([F.linear(z - mean, W).square().sum(-1) for mean, W in gaussians], -1)


class GaussianStatistics:
    """Gathers what a `Density` is fitted from."""

    def __init__(self) -> None:
        self.moments: dict[int, Tensor] = {}

    def update(self, features: Tensor, labels: Tensor) -> None:
        """`(n, width)` and `(n)`. The label 255 is left out."""
        # With a 1 in front, one product holds the count, the sums and the second moments.
        rows = F.pad(features.cpu().double(), (1, 0), value=1)
        for label in labels[labels != IGNORE].unique().tolist():
            here = rows[labels.cpu() == label]
            self.moments[label] = self.moments.get(label, 0) + here.T @ here

    def compute(self) -> Density:
        """A class of n examples has its covariance shrunk towards a sphere by width / (n + width).

        A few hundred photos cannot fill a matrix of that width.
        """
        pooled = torch.stack(list(self.moments.values())).sum(0)
        width, total = len(pooled) - 1, pooled[0, 0]
        identity = torch.eye(width, dtype=torch.float64)
        sphere = _mean_and_covariance(pooled)[1].diagonal().mean().clamp(min=1e-6) * identity
        fitted = []
        for _, moment in sorted(self.moments.items()):
            n, (mean, covariance) = moment[0, 0], _mean_and_covariance(moment)
            factor = torch.linalg.cholesky(covariance.lerp(sphere, width / (n + width)))
            whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
            log_volume = factor.diagonal().log().sum() + width / 2 * math.log(2 * math.pi)
            fitted.append((mean, whitener, (n / total).log() - log_volume))
        return Density(*(torch.stack(parts).float() for parts in zip(*fitted, strict=True)))


def labelled_rows(model: Model, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Rows for `GaussianStatistics`: a feature map has the label at the middle of each of its cells."""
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
