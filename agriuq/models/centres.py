"""The centre head, which learns where single plants stand from a point on each."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from agriuq.models.heads import Head, LossWeight, Tensors

CENTRES, CENTRES_VARIANCE = "centres", "centres_variance"
"""The names of the head's two maps and of their targets. The first is also the head's own."""
_FIRST_LOGIT = -3
"""What is added to the logits, so that a new head begins with few plants."""
_SUM_WINDOWS = 3.5, 10
"""The widths, in σ, of the Gaussian windows in which the sum of the density must be right."""
_WEIGHT = 0.4
"""The factor on the loss of one plant, beside the losses on the classes."""
_CELL = 4
_TINY = 1e-6


class CentreHead(Head):
    """A centre map for each counted class: a density with a Gaussian of height 1 on each plant.

    Its target is such a map `(batch, counted classes, height, width)`, with NaN where the plants
    are not known. A student's head also predicts the variance among its teacher's members.
    """

    name = CENTRES

    def __init__(self, sigmas: Sequence[float], is_student: bool = False) -> None:
        """Make the head for Gaussians of those σ, in pixels at the working scale."""
        self.sigmas, self.is_student = list(sigmas), is_student
        self.channels = len(sigmas) * (2 if is_student else 1)
        self.shapes = dict.fromkeys((CENTRES, CENTRES_VARIANCE), (len(sigmas),))

    def activate(self, logits: Tensor) -> Tensor:
        """Return the densities, followed by a student's standard deviations."""
        return F.softplus(logits + _FIRST_LOGIT)

    def loss(
        self, outputs: Tensors, targets: Tensors, sets: int, weight: LossWeight
    ) -> Tensor | float:
        """Return the Poisson deviance of the densities, plus the squared errors of their sums.

        The deviance is least where the density is the expected one, so a plant that is in doubt
        gets its share of a Gaussian. The sums make close neighbours add up to the right count.
        Each class's loss is divided by its plants, so that a sparse class is learnt as fast.
        """
        if CENTRES not in targets:
            return 0
        known = ~targets[CENTRES].isnan()
        wanted, count = targets[CENTRES].nan_to_num(0), len(self.sigmas)
        density = outputs[CENTRES][:, :count]
        losses = _deviance(density, wanted)
        if CENTRES_VARIANCE in targets:
            taught = targets[CENTRES_VARIANCE]
            errors = _deviance(outputs[CENTRES][:, count:], taught.nan_to_num(0).sqrt())
            losses = losses + errors * ~taught.isnan()
        total = density.new_zeros(())
        for index, sigma in enumerate(self.sigmas):
            own, one_plant = known[:, index], 2 * math.pi * sigma**2
            errors = (density[:, index] - wanted[:, index]) * own
            loss = (losses[:, index] * own).sum() + _errors_of_sums(errors, sigma)
            plants = (wanted[:, index].sum() / one_plant).clamp(min=len(errors))
            total = total + weight(plants) * loss / (plants * one_plant)
        return _WEIGHT * total

    def merge(self, members: Sequence[Tensors]) -> dict[str, Tensor]:
        """Return the members' mean density and its variance, or a student's own two."""
        if self.is_student:
            density, deviation = members[0][CENTRES].split(len(self.sigmas), 1)
            return {CENTRES: density, CENTRES_VARIANCE: deviation.square()}
        densities = torch.stack([member[CENTRES] for member in members])
        mean = densities.mean(0)
        return {CENTRES: mean, CENTRES_VARIANCE: (densities - mean).square().mean(0)}


def _deviance(found: Tensor, wanted: Tensor) -> Tensor:
    """Return half the Poisson deviance of each value, which is 0 where the two are equal."""
    return found - wanted + wanted * ((wanted + _TINY) / (found + _TINY)).log()


def _errors_of_sums(errors: Tensor, sigma: float) -> Tensor:
    """Return the summed squares of the errors in count, in windows around every pixel."""
    cells = F.avg_pool2d(errors[:, None], _CELL, ceil_mode=True, divisor_override=1)[:, 0]
    in_plants = cells / (2 * math.pi * sigma**2)
    squares = (
        _window_sums(in_plants, width * sigma / _CELL).square().sum() / width
        for width in _SUM_WINDOWS
    )
    return _CELL**2 * torch.stack(list(squares)).sum()


def _window_sums(maps: Tensor, width: float) -> Tensor:
    """Return the sums of `(batch, height, width)` under a Gaussian of height 1 on each pixel."""
    places = (torch.arange(side, device=maps.device) for side in maps.shape[1:])
    down, across = ((-((at[:, None] - at) / width).square() / 2).exp() for at in places)
    with torch.autocast(maps.device.type, enabled=False):
        return down @ maps @ across
