"""The training loss and the prediction of a prepared model, whatever its method."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from agriuq.methods.adapters.core import Noise, adapters_in
from agriuq.models.base import Model, whole_batch
from agriuq.models.heads import LossWeight, Tensors


def draw(module: nn.Module, noise: Noise | None) -> None:
    """Sample every random adapter in a module, or with None set each to its mean."""
    for adapter in adapters_in(module):
        adapter.draw(noise)


def penalty(module: nn.Module) -> Tensor | float:
    """Return the sum of the adapters' KL terms, which is 0 unless the method is Bayesian."""
    return sum(adapter.penalty() for adapter in adapters_in(module))


def data_loss(
    model: Model, images: Tensor, targets: Tensors, weight: LossWeight = whole_batch
) -> Tensor:
    """Return the mean of the members' losses, from one pass with a copy of the batch for each."""
    sets = _count_sets(model)
    if sets == 1:
        return model.loss(images, targets, weight=weight)
    images, shared = stack_inputs(model, images, sets)
    return model.loss(images, _repeat(targets, sets), shared, sets, weight)


def mean_prediction(model: Model, images: Tensor) -> Tensor:
    """Return the probabilities `(batch, classes, ...)`, averaged over members that are stacked."""
    sets = _count_sets(model)
    log_p: Tensor = model(*stack_inputs(model, images, sets)) if sets > 1 else model(images)
    return torch.unflatten(log_p.exp(), 0, (sets, -1)).mean(0)


def stack_inputs(model: Model, images: Tensor, sets: int) -> tuple[Tensor, list[Any]]:
    """Return the images and their early features, repeated `sets` times along the batch axis.

    The stages before the first adapter are the same for all members, so they run only once.
    """
    adapted = (index for index, stage in enumerate(model.stages()) if adapters_in(stage))
    first_adapted = next(adapted, None)
    return _repeat(images, sets), _repeat(model.features(images, first_adapted), sets)


def _count_sets(model: Model) -> int:
    return max((adapter.sets for adapter in adapters_in(model)), default=1)


def _repeat(value: Any, times: int) -> Any:
    """Repeat a tensor along its first axis, or each tensor in nested lists, tuples and dicts."""
    return tree_map_only(Tensor, lambda tensor: torch.cat(times * [tensor]), value)
