"""DDU's score (Mukhoti et al., 2021): a Gaussian for each class on the last features."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.config import IGNORE
from agriuq.models.base import Model


@contextmanager
def last_features(model: Model) -> Iterator[list[Tensor]]:
    """A list that gains the features before the classifier, each time that the model runs."""
    seen: list[Tensor] = []
    with model.last_layer().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen


@dataclass(frozen=True)
class Density:
    means: Tensor
    """`(classes, width)`, of the classes that training had."""
    whiteners: Tensor
    """The inverse Cholesky factor of each covariance."""
    log_weights: Tensor
    """Each class's share, times its Gaussian's normalising constant."""

    def score(self, features: Tensor) -> Tensor:
        """−log Σ_c π_c·N(z; μ_c, Σ_c), from `(batch, width, ...)` to `(batch, 1, ...)`."""
        z = features.float().movedim(1, -1)
        terms = [
            log_weight - F.linear(z - mean, whitener).square().sum(-1) / 2
            for mean, whitener, log_weight in zip(
                self.means, self.whiteners, self.log_weights, strict=True
            )
        ]
        return -torch.stack(terms, dim=1).logsumexp(1, keepdim=True)


def fit_gaussians(batches: Iterable[tuple[Tensor, Tensor]]) -> Density:
    """From features `(n, width)` with their labels `(n)`.

    A class of n examples has its covariance shrunk towards a sphere by width / (n + width), since
    a few hundred photos cannot fill a matrix of that width.
    """
    moments: dict[int, Tensor] = {}
    for features, labels in batches:
        # With a 1 in front, one product holds the count, the sums and the second moments.
        rows = F.pad(features.cpu().double(), (1, 0), value=1)
        for label in labels[labels != IGNORE].unique().tolist():
            here = rows[labels.cpu() == label]
            moments[label] = moments.get(label, 0) + here.T @ here
    pooled = torch.stack(list(moments.values())).sum(0)
    width, total = len(pooled) - 1, pooled[0, 0]
    identity = torch.eye(width, dtype=torch.float64)
    sphere = _mean_and_covariance(pooled)[1].diagonal().mean().clamp(min=1e-6) * identity
    fitted = []
    for _, moment in sorted(moments.items()):
        n, (mean, covariance) = moment[0, 0], _mean_and_covariance(moment)
        factor = torch.linalg.cholesky(covariance.lerp(sphere, width / (n + width)))
        whitener = torch.linalg.solve_triangular(factor, identity, upper=False)
        log_volume = factor.diagonal().log().sum() + width / 2 * math.log(2 * math.pi)
        fitted.append((mean.float(), whitener.float(), ((n / total).log() - log_volume).float()))
    return Density(*(torch.stack(parts) for parts in zip(*fitted, strict=True)))


@torch.no_grad()
def labelled_features(model: Model, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Rows for `fit_gaussians`: a feature map has the label at the middle of each of its cells."""
    with last_features(model) as seen:
        model(images)
    features = seen[0]
    if labels.ndim > 1:
        height, width = model.padded_size(*labels.shape[1:])
        padding = (0, width - labels.shape[2], 0, height - labels.shape[1])
        padded = F.pad(labels, padding, value=IGNORE)[:, None].float()
        labels = F.interpolate(padded, features.shape[-2:], mode="nearest-exact").long()
    return features.movedim(1, -1).flatten(0, -2), labels.flatten()


def _mean_and_covariance(moment: Tensor) -> tuple[Tensor, Tensor]:
    mean = moment[0, 1:] / moment[0, 0]
    return mean, moment[1:, 1:] / moment[0, 0] - mean.outer(mean)
