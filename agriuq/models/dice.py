"""The Dice loss, in which a rare class counts as much as a common one."""

import torch
from torch import Tensor

from agriuq.config.schema import IGNORE

_SMOOTHING = 100
"""In pixels. A class that is neither in a batch nor predicted there costs nothing."""


def dice_loss(log_p: Tensor, labels: Tensor, sets: int = 1) -> Tensor:
    """The mean over the classes, and over the `sets` members whose batches are stacked.

    The probabilities are squared below the line. Without that the loss is least at 0 or 1, and
    the model learns to be too sure.
    """
    classes = torch.arange(log_p.shape[1], device=labels.device).view(-1, 1, 1)
    truth = (labels[:, None] == classes).to(log_p.dtype)
    p = log_p.exp() * (labels != IGNORE)[:, None].to(log_p.dtype)
    both, predicted, labelled = (
        x.sum((2, 3)).unflatten(0, (sets, -1)).sum(1) for x in (p * truth, p.square(), truth)
    )
    scores: Tensor = (2 * both + _SMOOTHING) / (predicted + labelled + _SMOOTHING)
    return 1 - scores.mean()
