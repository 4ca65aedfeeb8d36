"""From a module and a method's name to an ensemble."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from agriuq.config.parsing import validate
from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError
from agriuq.methods.adapters.core import Adapter, Layer
from agriuq.methods.adapters.heads import OwnWeights
from agriuq.methods.adapting.ensemble import AdaptedEnsemble
from agriuq.methods.adapting.layers import BareWeight, LinearLayers, Pattern
from agriuq.methods.adapting.network import AdaptedNetwork
from agriuq.methods.members import wrap
from agriuq.methods.schedules import independent_runs
from agriuq.methods.table import count_sets, find_method


def first_output(output: Any) -> Tensor:
    """A module's logits, or else the first tensor that it returns."""
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    return output if isinstance(output, Tensor) else first_output(output[0])


def adapt(
    module: nn.Module,
    method: str = "st_lora",
    members: int = 4,
    *,
    targets: Pattern | Sequence[Pattern] | None = None,
    head: Pattern | Sequence[Pattern] | None = None,
    output: Callable[[Any], Tensor] = first_output,
    **settings: Any,
) -> AdaptedEnsemble:
    """An ensemble made from a copy of any torch module, which itself stays as it is.

    `targets` are the layers to adapt, as roles, names, wildcards or compiled regular expressions.
    `head` names those that train in full. `output` picks a tensor from what the module returns.
    `settings` are keys of a config's `method` section, such as `rank`.
    """
    config = _configure(method, members, settings)
    if any(getattr(part, "gradient_checkpointing", False) for part in module.modules()):
        raise UserError("Gradient checkpointing would recompute the wrong member. Turn it off.")
    row, sets = find_method(config.name), count_sets(config)
    network = AdaptedNetwork(
        copy.deepcopy(module).requires_grad_(row.trains_all or config.from_scratch)
    )
    layers = LinearLayers(network.module)
    sites = layers.targets(_listed(targets), config)
    heads = layers.head(_listed(head))
    if head is None and targets is not None:
        heads = [layer for layer in heads if layer not in sites]
    adapters: dict[Layer, Adapter] = {}
    for layer in dict.fromkeys(layers.by_name.values()):  # A layer may have several names.
        if layer in heads and (sets > 1 or isinstance(layer, BareWeight)):
            adapters[layer] = OwnWeights(layer, sets, fresh=False)
        elif layer in heads:
            layer.requires_grad_()
        elif layer in sites and row.adapter:
            if config.from_scratch:  # Or an embedding that is tied to it would be frozen with it.
                layer.weight = nn.Parameter(layer.weight.detach())
            adapters[layer] = wrap(layer, config, sites[layer])
    for name, layer in layers.by_name.items():
        if layer in adapters:
            network.insert(name, adapters[layer])
    return AdaptedEnsemble(network, config, output).train(module.training)


def _configure(name: str, members: int, settings: Mapping[str, Any]) -> MethodConfig:
    def checked(keys: Mapping[str, Any]) -> MethodConfig:
        return validate({"data": {"root": ""}, "method": keys}, "adapt").method

    name = checked({"name": name}).name
    method = find_method(name)
    if method.cycles is independent_runs:
        raise UserError(f"{name} shares nothing between members. Train copies of the module.")
    if method.density:
        raise UserError(f"{name} fits a density to a model's features. Use agriuq train for it.")
    if settings.get("from_scratch") and not method.bayesian:
        raise UserError(f"{name} has no form from scratch. Use singular_bnn or mean_field.")
    defaults = method.defaults.get("method", {})
    return checked({**defaults, **settings, "name": name, "members": members, **method.fixed})


def _listed(patterns: Pattern | Sequence[Pattern] | None) -> Sequence[Pattern] | None:
    return [patterns] if isinstance(patterns, str | re.Pattern) else patterns
