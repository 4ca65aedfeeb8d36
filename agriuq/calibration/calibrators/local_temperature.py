"""Local temperature scaling (LTS; Ding et al. 2021), which gives each pixel its own temperature.

The temperature comes from the paper's tree of nine dilated 5 × 5 convolutions. Four leaves see the
logits and one sees the image, and four gates on the logits mix them. No pixel changes its class.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from agriuq.calibration.calibrators.inputs import DILATION, KERNEL, CalibratorInput, FittingPixels
from agriuq.calibration.calibrators.scaling import TemperatureScaling
from agriuq.uncertainty import Floats

_LEAVES, _GATES = 5, 4
_IMAGE_LEAF = 4
_LOGIT_SCALE = 0.1
"""The factor that brings the logits to the size of the image's bands, so that one rate suits."""
_LOWEST_TEMPERATURE, _SOFTPLUS_BETA = 0.05, 3
_STEPS, _BATCH_SIZE, _LEARNING_RATE = 500, 4096, 0.03


@dataclass(frozen=True, eq=False)
class LocalTemperatureScaling:
    """The convolutions from which each pixel's temperature follows."""

    kernels: Tensor
    """The leaves' and then the gates' kernels, `(9, classes + bands, KERNEL, KERNEL)`."""
    biases: Tensor
    """Their biases, `(9)`."""

    @classmethod
    def fit(cls, pixels: FittingPixels) -> Self:
        """Minimise the NLL with Adam on seeded batches, starting from the best one temperature."""
        neighbours = torch.from_numpy(pixels.neighbours)
        log_p = torch.from_numpy(pixels.log_p.T.copy())
        labels = torch.from_numpy(pixels.labels).long()
        classes = log_p.shape[1]
        random = torch.Generator().manual_seed(0)
        # Leaves whose gates start alike would stay alike.
        shape = _LEAVES + _GATES, neighbours.shape[1], KERNEL, KERNEL
        weights = 0.01 * torch.randn(shape, generator=random)
        weights[:_LEAVES] = 0
        biases = torch.zeros(_LEAVES + _GATES)
        above_lowest = TemperatureScaling.fit(pixels).temperature - _LOWEST_TEMPERATURE
        biases[:_LEAVES] = math.log(math.expm1(_SOFTPLUS_BETA * above_lowest)) / _SOFTPLUS_BETA - 1

        optimizer = torch.optim.Adam(
            [weights.requires_grad_(), biases.requires_grad_()], _LEARNING_RATE
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
        for _ in range(0 if pixels.are_all_right else _STEPS):
            batch = torch.randint(len(labels), (_BATCH_SIZE,), generator=random)
            kernels = _as_kernels(weights, classes).flatten(1)
            nodes = functional.linear(neighbours[batch].flatten(1), kernels, biases)
            logits = log_p[batch] / _tree(nodes.T)[:, None]
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(logits, labels[batch]))
            optimizer.step()
            schedule.step()
        return cls(_as_kernels(weights, classes).detach(), biases.detach())

    def temperatures(self, given: CalibratorInput) -> Floats:
        """Return each pixel's temperature, `(height, width)`."""
        surroundings = torch.from_numpy(given.surroundings)
        nodes = functional.conv2d(surroundings, self.kernels, self.biases, dilation=DILATION)
        return _tree(nodes).numpy()

    def __call__(self, given: CalibratorInput) -> Floats:
        """Return the calibrated probabilities, `(classes, height, width)`."""
        return np.asarray(softmax(given.log_p / self.temperatures(given), axis=0))


def _tree(nodes: Tensor) -> Tensor:
    """Return the temperatures `(...)`, from the nine convolutions' outputs `(9, ...)`.

    The paper keeps a temperature positive with a ReLU. This takes a softplus, since a wrong pixel
    whose temperature has fallen below a ReLU's edge gets no gradient, and stays overconfident.
    """
    first, second, third, fourth, image = nodes[:_LEAVES] + 1
    gates = nodes[_LEAVES:].sigmoid()
    left = torch.lerp(first, second, gates[0])
    right = torch.lerp(third, fourth, gates[1])
    from_logits = torch.lerp(left, right, gates[2])
    root = torch.lerp(from_logits, image, gates[3])
    return _LOWEST_TEMPERATURE + functional.softplus(root, _SOFTPLUS_BETA)


def _as_kernels(weights: Tensor, classes: int) -> Tensor:
    """Return the kernels for free weights, such that each sees either the logits or the image.

    A kernel sums to 0 over the classes, which turns log-probabilities into centred logits.
    """
    on_logits, on_image = weights[:, :classes], weights[:, classes:]
    centred = _LOGIT_SCALE * (on_logits - on_logits.mean(1, keepdim=True))
    sees_image = (torch.arange(len(weights)) == _IMAGE_LEAF).view(-1, 1, 1, 1)
    return torch.cat([centred * ~sees_image, on_image * sees_image], dim=1)
