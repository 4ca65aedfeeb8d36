"""Combining the members' log-probabilities into a mean, an epistemic uncertainty and a variance.

The members are taken one at a time, since a tile with many classes is large.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from agriuq.models.layers import log_softmax, sum_classes


class EnsembleSummary(NamedTuple):
    """The statistics of the members' predictions that may be blended across tiles.

    The entropies are not among them. If they were blended, disagreement between tiles would count
    as disagreement between members.
    """

    probabilities: Tensor
    """The members' mean probabilities p̄, `(batch, classes, ...)`."""
    epistemic: Tensor
    """The epistemic uncertainty (mutual information), `(batch, ...)`."""
    variance: Tensor
    """The members' variance summed over the classes, `(batch, ...)`."""


def apply_temperature(log_p: Tensor, temperature: float | Tensor) -> Tensor:
    """Apply temperature scaling to one member's log p `(batch, classes, ...)`.

    The result is the logarithm of softmax(log p / T).
    """
    return log_softmax(log_p / temperature)


def mean_probabilities(log_p: Sequence[Tensor]) -> Tensor:
    """Return p̄ from each member's log-probabilities, all `(batch, classes, ...)`."""
    return _mean((member.exp() for member in log_p), len(log_p))


def summarise(log_p: Sequence[Tensor]) -> EnsembleSummary:
    """Turn each member's log-probabilities `(batch, classes, ...)` into uncertainty."""
    mean = mean_probabilities(log_p)
    if len(log_p) == 1:
        return EnsembleSummary(mean, torch.zeros_like(mean[:, 0]), torch.zeros_like(mean[:, 0]))
    log_mean = mean.clamp(min=1e-30).log()
    # H(p̄) − mean H(p_m), written as mean KL(p_m ‖ p̄), which stays precise near zero.
    divergences = (sum_classes(member.exp() * (member - log_mean)) for member in log_p)
    deviations = (sum_classes((member.exp() - mean).square()) for member in log_p)
    epistemic = _mean(divergences, len(log_p)).clamp(min=0)
    return EnsembleSummary(mean, epistemic, variance=_mean(deviations, len(log_p)))


def _mean(terms: Iterable[Tensor], count: int) -> Tensor:
    total = reduce(torch.add, terms)
    return total / count if count > 1 else total
