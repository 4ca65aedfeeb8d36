"""The loss of a prepared model, whatever its method."""

from typing import Any

import torch
from torch import Tensor, nn

from agriuq.methods.adapters.core import adapters_in
from agriuq.methods.adapters.noise import Noise
from agriuq.models.base import Model


def draw(module: nn.Module, noise: Noise | None) -> None:
    for adapter in adapters_in(module):
        adapter.draw(noise)


def penalty(module: nn.Module) -> Tensor | float:
    return sum(adapter.penalty() for adapter in adapters_in(module))


def data_loss(model: Model, images: Tensor, labels: Tensor) -> Tensor:
    """The mean of the members' losses, from one pass with a copy of the batch for each."""
    sets = max((adapter.sets for adapter in adapters_in(model)), default=1)
    if sets == 1:
        return model.loss(images, labels)
    images, shared = stack_inputs(model, images, sets)
    return model.loss(images, _repeat(labels, sets), shared, sets)


def stack_inputs(model: Model, images: Tensor, sets: int) -> tuple[Tensor, list[Any]]:
    """The images and their early features, repeated. Stages before any adapter run only once."""
    adapted = (index for index, stage in enumerate(model.stages()) if adapters_in(stage))
    return _repeat(images, sets), _repeat(model.features(images, next(adapted, None)), sets)


def _repeat(value: Any, times: int) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_repeat(item, times) for item in value)
    return torch.cat(times * [value]) if isinstance(value, Tensor) else value
