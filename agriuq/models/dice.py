"""The Dice loss, in which a rare class counts as much as a common one."""

import torch
from torch import Tensor

from agriuq.config.schema import IGNORE

_SMOOTHING = 100
"""The smoothing term in pixels, so that a class that is absent and not predicted costs nothing."""


def dice_loss(log_p: Tensor, labels: Tensor, sets: int = 1) -> Tensor:
    """Return the soft Dice loss, averaged over the classes and the `sets` stacked members.

    `log_p` is `(sets × batch, classes, height, width)`, and `labels` has no class axis. The
    probabilities are squared in the denominator. Without that the loss is least at 0 or 1, and the
    model learns to be overconfident.
    """
    classes = torch.arange(log_p.shape[1], device=labels.device).view(-1, 1, 1)
    truth = (labels[:, None] == classes).to(log_p.dtype)
    p = log_p.exp() * (labels != IGNORE)[:, None].to(log_p.dtype)
    product = p * truth
    squared = p.square()
    intersection = _sum_per_member(product, sets)
    predicted = _sum_per_member(squared, sets)
    labelled = _sum_per_member(truth, sets)
    scores: Tensor = (2 * intersection + _SMOOTHING) / (predicted + labelled + _SMOOTHING)
    return 1 - scores.mean()


def _sum_per_member(maps: Tensor, sets: int) -> Tensor:
    """Sum maps `(sets × batch, classes, height, width)` to `(sets, classes)`."""
    sums: Tensor = maps.sum((2, 3)).unflatten(0, (sets, -1)).sum(1)
    return sums
