"""Applying a method to a model: inserting adapters, and saving and restoring members."""

import copy
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError, first_line
from agriuq.hardware import is_out_of_memory
from agriuq.methods.adapters.core import Adapter, Layer, Noise, OwnWeights, adapters_in
from agriuq.methods.roles import (
    choose_roles,
    find_sites,
    full_modules,
    model_roles,
    modules_named,
    with_further_sites,
)
from agriuq.methods.table import LayerSite, count_sets, find_method
from agriuq.models.base import Model, own_tensors


def prepare(model: Model, config: MethodConfig, example: Tensor) -> None:
    """Insert the method's adapters, and freeze every tensor that is no part of a member.

    The class layer and a decoder without pretrained weights are trained in full, since frozen
    random weights there would only be in the way. So are the config's `full_modules`. `example` is
    a batch of images `(batch, bands, height, width)` for trial passes.
    """
    method = find_method(config.name)
    unused = _unused_parameters(model, example)
    if not (method.trains_all or config.from_scratch):
        model.encoder.requires_grad_(False)
        model.decoder.requires_grad_("decoder" not in model.pretrained)
    for module in full_modules(model, config):
        module.requires_grad_()
    for parameter in unused:
        parameter.requires_grad_(False)
    if method.adapter is not None:
        _insert_adapters(model, config, example, unused)
    # A frozen part stays in evaluation mode. Its BatchNorm statistics then do not change, so all
    # members can share it.
    model.train()
    for part in [*model.stages(), model.decoder]:
        part.train(any(parameter.requires_grad for parameter in part.parameters()))
    if config.eval_mode:
        for module in model.pretrained_modules():
            module.eval()
        for adapter in adapters_in(model):
            adapter.train()


def wrap(layer: Layer, config: MethodConfig, site: LayerSite) -> Adapter:
    """Wrap a layer in the method's adapter. The layer's trainable tensors stay trainable.

    Tensors that the adapter replaces are the exception: they are frozen.
    """
    trained = {name for name, p in layer.named_parameters() if p.requires_grad}
    make_adapter = find_method(config.name).adapter
    assert make_adapter is not None
    adapter = make_adapter(layer, config, site)
    for name in trained - set(adapter.replaces):
        layer.get_parameter(name).requires_grad_()
    return adapter


def member_tensors(model: Model) -> dict[str, Tensor]:
    """Return the tensors that make up a member of a prepared model, by their saved keys.

    They are all that training changes, and the adapters' own state.
    """
    tensors = {}
    for key, layer in model.layers().items():
        if isinstance(layer, Adapter):
            for name, tensor in layer.state_dict(keep_vars=True).items():
                if tensor.requires_grad or not name.startswith("base."):
                    tensors[f"{key}.{name.removeprefix('base.')}"] = tensor
        else:
            for name, tensor in own_tensors(layer).items():
                is_buffer = not isinstance(tensor, nn.Parameter)
                if tensor.requires_grad or (is_buffer and layer.training):
                    tensors[f"{key}.{name}"] = tensor
    return tensors


def replaced_keys(model: Model) -> set[str]:
    """Return the keys of the tensors that adapters replace entirely, and so never read."""
    adapters = {key: layer for key, layer in model.layers().items() if isinstance(layer, Adapter)}
    return {f"{key}.{name}" for key, layer in adapters.items() for name in layer.replaces}


def restore(backbone: Model, config: MethodConfig, tensors: Mapping[str, Tensor]) -> Model:
    """Return a frozen model with a member's tensors, which shares all others with `backbone`.

    The keys say which layers were adapted, so a saved run does not depend on how roles are found. A
    tensor that does not fit raises `KeyError`.
    """
    model = _copy_sharing_tensors(backbone)
    layers = model.layers()
    # A tensor that the plain layer does not have belongs to an adapter, which must be inserted.
    for full_key in tensors:
        key, _, name = full_key.rpartition(".")
        layer = layers[key]
        if isinstance(layer, Layer) and name not in own_tensors(layer):
            if find_method(config.name).adapter is None:
                raise KeyError(f"{key}.{name}")
            layers[key] = _make_adapter(key, layer, config, LayerSite())
            model.replace_layer(key, layers[key])
    for full_key, tensor in tensors.items():
        key, _, name = full_key.rpartition(".")
        layer = layers[key]
        if isinstance(layer, Adapter) and name in ("weight", "bias"):
            layer = layer.base
        old = getattr(layer, name)
        if old.shape != tensor.shape:
            raise KeyError(f"{full_key} is {tuple(tensor.shape)}, not {tuple(old.shape)}")
        setattr(layer, name, nn.Parameter(tensor) if isinstance(old, nn.Parameter) else tensor)
    return model.eval().requires_grad_(False)


def select(model: Model, place: int = 0, seed: int | None = None, merge: bool = True) -> Model:
    """Return one member of a model, as a new model that shares the unchanged tensors.

    `place` is the index of the member's set of tensors. A seed fixes one draw of the random layers,
    and None takes their means. With `merge`, each adapter is merged into a plain layer.
    """
    member = _copy_sharing_tensors(model)
    noise = None if seed is None else Noise(seed)
    for key, layer in member.layers().items():
        if isinstance(layer, Adapter):
            layer.place = place
            layer.draw(noise)
            member.replace_layer(key, layer.merged() if merge else layer)
    return member


def _insert_adapters(
    model: Model, config: MethodConfig, example: Tensor, unused: set[Tensor]
) -> None:
    """Wrap each target layer in an adapter, and the head too if members train together."""
    roles = model_roles(model, config.blocks)
    named = modules_named(model, config.target_modules, "method.target_modules", Layer)
    sites = with_further_sites(find_sites(roles, choose_roles(roles, config)), named)
    (head,) = roles["head"]
    stacked = count_sets(config) > 1
    if not find_method(config.name).trains_all:
        in_full = set(full_modules(model, config))
        if "decoder" not in model.pretrained:
            in_full.update(model.decoder.modules())
        sites = {layer: site for layer, site in sites.items() if layer not in in_full}
        if not config.from_scratch:
            for layer in sites.keys() & head:  # Its adapter trains in its place.
                layer.requires_grad_(False)
    if stacked:
        sites |= dict.fromkeys(head, LayerSite())
    axes = _batch_axes(model, sites, example) if stacked else dict.fromkeys(sites, 0)
    keys = {layer: key for key, layer in model.layers().items()}
    for layer, site in sites.items():
        assert isinstance(layer, Layer)
        if layer.weight in unused:
            continue
        if layer not in axes:
            raise UserError(
                f"{config.name} cannot train its members together here: the model reads the weight "
                f"of its {site.role} layers without calling them. Take that role out of "
                "method.targets, or choose a method with one set of tensors, such as st_lora."
            )
        # A layer whose input has no batch axis, such as one for position biases, stays shared.
        axis = axes[layer]
        if axis is not None:
            adapter = _make_adapter(keys[layer], layer, config, site)
            adapter.batch_axis = axis
            model.replace_layer(keys[layer], adapter)


def _make_adapter(key: str, layer: Layer, config: MethodConfig, site: LayerSite) -> Adapter:
    """Return a head layer's own weights for stacked members, or else the method's adapter."""
    if key.startswith("head.") and count_sets(config) > 1:
        return OwnWeights(layer, count_sets(config), fresh=True)
    return wrap(layer, config, site)


def _copy_sharing_tensors(model: Model) -> Model:
    """Return a copy of the model's modules that shares its parameters and buffers."""
    shared: dict[int, object] = {id(t): t for t in chain(model.parameters(), model.buffers())}
    # Each module has a dozen empty tables of hooks, which deepcopy would spend half of its time on.
    values = (value for module in model.modules() for value in vars(module).values())
    shared |= {id(v): type(v)() for v in values if isinstance(v, dict | set) and not v}
    return copy.deepcopy(model, shared)


def _unused_parameters(model: Model, example: Tensor) -> set[Tensor]:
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
def _batch_axes(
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
