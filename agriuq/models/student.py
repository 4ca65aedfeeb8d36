"""The uncertainty outputs of a student, and the loss for knowledge distillation.

A student is one network that is trained to imitate an ensemble, uncertainty included.

The epistemic uncertainty cannot exceed the entropy of the mean probabilities p̄, and the variance
cannot exceed 1 − Σp̄². The student predicts each as a share of that bound, so its outputs are
consistent with each other as an ensemble's are, at any temperature.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.models.layers import log_softmax, sum_classes

UNCERTAINTY_OUTPUTS = 2
"""The number of a student's outputs after the classes: epistemic uncertainty and variance."""
LOG_OFFSET = 1e-7
"""The offset that is added before a logarithm. Below it, a teacher's values are rounding error."""
_EPISTEMIC_WEIGHT = 0.1
_VARIANCE_WEIGHT = 0.01


def log_outputs(scores: Tensor) -> Tensor:
    """Turn logits `(batch, classes + 2, ...)` into log p and the logarithms of the two shares."""
    return torch.cat(
        [
            log_softmax(scores[:, :-UNCERTAINTY_OUTPUTS]),
            F.logsigmoid(scores[:, -UNCERTAINTY_OUTPUTS:]),
        ],
        1,
    )


def uncertainty_outputs(log_p: Tensor, log_shares: Tensor) -> Tensor:
    """Return the epistemic uncertainty and the variance, `(batch, 2, ...)`.

    `log_p` is `(batch, classes, ...)`, and `log_shares` is `(batch, 2, ...)`.
    """
    p = log_p.exp()
    entropy = -sum_classes(p * log_p)
    variance_bound = sum_classes(p * (1 - p))
    return torch.stack([entropy, variance_bound], 1) * log_shares.exp()


def distillation_loss(output: Tensor, soft_labels: Tensor) -> Tensor:
    """Return the KL divergence from the teacher, plus the errors of the two uncertainties.

    `output` comes from `log_outputs`. Both tensors are `(batch, classes + 2, ...)`. The soft labels
    hold the logarithms of the teacher's p̄, epistemic uncertainty and variance, and NaN on nodata,
    which the mean leaves out. The uncertainties span many decades, so they are compared as
    logarithms.
    """
    valid = ~soft_labels[:, 0].isnan()
    soft_labels = soft_labels.nan_to_num(math.log(LOG_OFFSET))
    log_p = output[:, :-UNCERTAINTY_OUTPUTS]
    log_teacher = soft_labels[:, :-UNCERTAINTY_OUTPUTS]
    losses = F.kl_div(log_p, log_teacher.log_softmax(1), reduction="none", log_target=True).sum(1)
    log_uncertainty = (
        uncertainty_outputs(log_p, output[:, -UNCERTAINTY_OUTPUTS:]) + LOG_OFFSET
    ).log()
    errors = F.smooth_l1_loss(
        log_uncertainty, soft_labels[:, -UNCERTAINTY_OUTPUTS:], reduction="none"
    )
    losses = losses + _EPISTEMIC_WEIGHT * errors[:, 0] + _VARIANCE_WEIGHT * errors[:, 1]
    return (losses * valid).sum() / valid.sum().clamp(min=1)
