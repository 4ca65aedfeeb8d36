"""Applying a method to a model: which tensors make a member, and a model from those tensors."""

import copy
from collections.abc import Mapping
from itertools import chain

import torch
from torch import Tensor, nn

from agriuq.adapters.core import Adapter
from agriuq.config import MethodConfig
from agriuq.errors import UserError, first_line
from agriuq.methods import find_method
from agriuq.models.base import STATISTICS, Model
from agriuq.models.roles import find_roles


def prepare(model: Model, config: MethodConfig, example: Tensor) -> None:
    """Put the method's adapters in, and leave trainable just what a member is made of.

    The class layer and a decoder without pretrained weights are trained in full, since frozen
    random weights there would only be in the way.
    """
    method = find_method(config.name)
    unused = _unused_parameters(model, example)
    if method.adapter is not None:
        model.encoder.requires_grad_(False)
        model.decoder.requires_grad_("decoder" not in model.pretrained)
        layers = model.layers()
        for key in _targets(model, config):
            layer = layers[key]
            assert isinstance(layer, nn.Linear | nn.Conv2d)
            if not layer.weight.requires_grad and layer.weight not in unused:
                model.replace_layer(key, method.adapter(layer, config))
    for parameter in unused:
        parameter.requires_grad_(False)
    # What has nothing to learn stays in evaluation mode: its BatchNorm statistics then stay as
    # they were, and all members can share it.
    model.train()
    for part in [*model.stages(), model.decoder]:
        part.train(any(parameter.requires_grad for parameter in part.parameters()))


def member_tensors(model: Model) -> dict[str, Tensor]:
    """Of a prepared model, all that training changes: parameters and BatchNorm statistics."""
    layers = model.layers()
    return {
        key: tensor
        for key, tensor in model.tensors().items()
        for layer, _, name in [key.rpartition(".")]
        if tensor.requires_grad or (name in STATISTICS and layers[layer].training)
    }


def penalty(model: Model) -> Tensor | float:
    return sum(layer.penalty() for layer in model.modules() if isinstance(layer, Adapter))


def restore(
    backbone: Model,
    config: MethodConfig,
    tensors: Mapping[str, Tensor],
    place: int = 0,
    seed: int = 0,
    merge: bool = True,
) -> Model:
    """A model with these tensors, which shares the memory of all others with `backbone`.

    The keys say which layers were adapted, so a saved run does not depend on how roles are found.
    """
    method = find_method(config.name)
    shared = {id(tensor): tensor for tensor in chain(backbone.parameters(), backbone.buffers())}
    model = copy.deepcopy(backbone, shared)
    layers = model.layers()
    for key, tensor in tensors.items():
        layer_key, _, name = key.rpartition(".")
        layer = layers[layer_key]
        if method.adapter and isinstance(layer, nn.Linear | nn.Conv2d) and not hasattr(layer, name):
            layer = layers[layer_key] = method.adapter(layer, config)
        if (old := getattr(layer, name)).shape != tensor.shape:
            raise KeyError(f"{key} is {tuple(tensor.shape)}, not {tuple(old.shape)}")
        setattr(layer, name, nn.Parameter(tensor) if isinstance(old, nn.Parameter) else tensor)
    generator = torch.Generator().manual_seed(seed)
    for key, layer in layers.items():
        if isinstance(layer, Adapter):
            layer.select(place, generator)
            model.replace_layer(key, layer.merged() if merge else layer)
    return model.eval().requires_grad_(False)


def _targets(model: Model, config: MethodConfig) -> list[str]:
    roles = find_roles(model, config.blocks)
    for role in config.targets:
        if not roles[role]:
            present = ", ".join(name for name, keys in roles.items() if keys)
            raise UserError(
                f"method.targets: this model has no {role} layers. Choose from: {present}."
            )
    return [key for role, keys in roles.items() if role in config.targets for key in keys]


def _unused_parameters(model: Model, example: Tensor) -> set[Tensor]:
    """Networks carry layers that segmentation never reaches, such as a classifier's last norm."""
    trial = copy.deepcopy(model, {id(p): p for p in model.parameters()}).train()
    parameters = list(model.requires_grad_().parameters())
    try:
        total = trial(example).sum()
    except (RuntimeError, ValueError, AssertionError) as error:
        raise UserError(
            f"This model cannot train on such batches ({first_line(error)}). "
            "Raise train.batch_size, or change train.crop or model.options."
        ) from error
    gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    return {p for p, gradient in zip(parameters, gradients, strict=True) if gradient is None}
