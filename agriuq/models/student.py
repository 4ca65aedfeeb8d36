"""What a distilled student predicts beside its classes, and the loss that teaches it.

Epistemic cannot exceed the entropy of p̄, nor the variance 1 − Σp̄². The student gives each as a
share of that bound, so its bands fit together as an ensemble's do, at any temperature.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

UNCERTAINTY_OUTPUTS = 2
"""Its outputs beyond the classes: epistemic and variance."""
FLOOR = 1e-7
"""Below this, a teacher's values are rounding."""
_EPISTEMIC_WEIGHT, _VARIANCE_WEIGHT = 0.1, 0.01


def activate(scores: Tensor) -> Tensor:
    """To log p, followed by the logarithms of the two shares."""
    return torch.cat(
        [
            scores[:, :-UNCERTAINTY_OUTPUTS].log_softmax(1),
            F.logsigmoid(scores[:, -UNCERTAINTY_OUTPUTS:]),
        ],
        1,
    )


def uncertainty_outputs(log_p: Tensor, log_shares: Tensor) -> Tensor:
    """Epistemic and variance, `(batch, 2, ...)`."""
    p = log_p.exp()
    return torch.stack([-(p * log_p).sum(1), (p * (1 - p)).sum(1)], 1) * log_shares.exp()


def distillation_loss(output: Tensor, taught: Tensor) -> Tensor:
    """`taught` is the logarithm of the teacher's p̄, epistemic and variance, and NaN on nodata.

    The last two span many decades, so they are compared as logarithms.
    """
    valid, taught = ~taught[:, 0].isnan(), taught.nan_to_num(math.log(FLOOR))
    log_p, log_teacher = output[:, :-UNCERTAINTY_OUTPUTS], taught[:, :-UNCERTAINTY_OUTPUTS]
    losses = F.kl_div(log_p, log_teacher.log_softmax(1), reduction="none", log_target=True).sum(1)
    guessed = (uncertainty_outputs(log_p, output[:, -UNCERTAINTY_OUTPUTS:]) + FLOOR).log()
    misses = F.smooth_l1_loss(guessed, taught[:, -UNCERTAINTY_OUTPUTS:], reduction="none")
    losses = losses + _EPISTEMIC_WEIGHT * misses[:, 0] + _VARIANCE_WEIGHT * misses[:, 1]
    return (losses * valid).sum() / valid.sum().clamp(min=1)
