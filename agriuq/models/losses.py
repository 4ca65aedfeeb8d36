"""The table of losses on class labels."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.config.schema import IGNORE
from agriuq.registry import Registry

Loss = Callable[[Tensor, Tensor, Tensor | None, int], Tensor]
"""A mean over the labelled pixels or photos, from `log_p`, `labels`, `class_weights` and `sets`.

`log_p` is `(sets × batch, classes, ...)` for that many stacked members. `labels` has no class axis,
and is 255 where it is ignored.
"""
_SMOOTHING = 100
"""Dice's smoothing term in pixels, so that an absent class that is not predicted costs nothing."""


def cross_entropy(log_p: Tensor, labels: Tensor, class_weights: Tensor | None, sets: int) -> Tensor:
    """Return the weighted cross-entropy, which is 0 without a label."""
    losses = F.nll_loss(log_p, labels, class_weights, ignore_index=IGNORE, reduction="none")
    return losses.sum() / (labels != IGNORE).sum().clamp(min=1)


def dice_loss(
    log_p: Tensor, labels: Tensor, class_weights: Tensor | None = None, sets: int = 1
) -> Tensor:
    """Return the soft Dice loss of a segmentation, averaged over the classes and the members.

    A rare class counts as much as a common one, whatever the `class_weights`. The probabilities are
    squared in the denominator. Without that the loss is least at 0 or 1, and the model learns to be
    overconfident.
    """
    classes = torch.arange(log_p.shape[1], device=labels.device).view(-1, 1, 1)
    truth = (labels[:, None] == classes).to(log_p.dtype)
    p = log_p.exp() * (labels != IGNORE)[:, None].to(log_p.dtype)
    intersection, predicted, labelled = (
        maps.sum((2, 3)).unflatten(0, (sets, -1)).sum(1) for maps in (p * truth, p.square(), truth)
    )
    scores: Tensor = (2 * intersection + _SMOOTHING) / (predicted + labelled + _SMOOTHING)
    return 1 - scores.mean()


LOSSES = Registry[Loss]("loss", {"cross_entropy": cross_entropy, "dice": dice_loss})
