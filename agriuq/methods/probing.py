"""Trial passes that find a network's unused parameters and the batch axis of its layers."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from agriuq.errors import UserError, first_line
from agriuq.hardware import is_out_of_memory
from agriuq.models.base import Model


def unused_parameters(model: Model, example: Tensor) -> set[Tensor]:
    """Return the parameters on which the model's output for `example` does not depend.

    Networks carry layers that a task never reaches, such as a classifier's last norm. As a side
    effect, every parameter of the model is made trainable.
    """
    # The copy shares the parameters but not the buffers, so BatchNorm's statistics stay unchanged.
    trial = copy.deepcopy(model, {id(p): p for p in model.parameters()}).train()
    parameters = list(model.requires_grad_().parameters())
    try:
        total = trial(example).sum()
    except (RuntimeError, ValueError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"This model cannot train on such batches ({first_line(error)}). "
            "Raise train.batch_size, or change train.crop or model.options."
        ) from error
    gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    return {p for p, gradient in zip(parameters, gradients, strict=True) if gradient is None}


@torch.no_grad()
def batch_axes(
    model: Model, layers: Iterable[nn.Module], example: Tensor
) -> dict[nn.Module, int | None]:
    """Return the axis of each layer's input that grows with the batch, or None if none does.

    A layer that is never called, because its parent reads its weight, is left out.
    """
    shapes: dict[nn.Module, list[torch.Size]] = {}

    def record_shape(layer: nn.Module, inputs: Any) -> None:
        shapes.setdefault(layer, []).append(inputs[0].shape)

    hooks = [layer.register_forward_pre_hook(record_shape) for layer in layers]
    for size in (2, 3):
        model.eval()(example[:1].expand(size, -1, -1, -1))
    for hook in hooks:
        hook.remove()
    axes = {}
    for layer, calls in shapes.items():
        # The first half of a layer's calls had a batch of two, and the second a batch of three.
        pairs = enumerate(zip(calls[0], calls[len(calls) // 2], strict=True))
        axes[layer] = next((axis for axis, (two, three) in pairs if two != three), None)
    return axes
