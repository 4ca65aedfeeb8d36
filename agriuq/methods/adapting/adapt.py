"""`adapt`, which turns any torch module into an ensemble."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from agriuq.config.parsing import validate
from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError, abbreviate
from agriuq.methods.adapters.core import Adapter, Layer, OwnWeights
from agriuq.methods.adapting.ensemble import AdaptedEnsemble, AdaptedNetwork, BareWeight
from agriuq.methods.members import wrap
from agriuq.methods.roles import (
    Roles,
    choose_roles,
    encoder_roles,
    find_sites,
    matching_names,
    with_further_sites,
)
from agriuq.methods.schedules import independent_runs
from agriuq.methods.table import LayerSite, count_sets, find_method

Pattern = str | re.Pattern[str]
# Modules that keep a linear map as a bare parameter. The last is GPT-2's.
_BARE_WEIGHT_CLASSES = {
    "RNNBase",
    "RNNCellBase",
    "MultiheadAttention",
    "Conv1d",
    "Conv3d",
    "Conv1D",
}
_ONLY_IN_CONFIGS = {
    "target_modules": "Give those layers as targets",
    "full_modules": "Give those layers as head",
    "eval_mode": "Set the modes in your own loop",
}


def _known_backbones(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the transformers and timm networks in a module, whose class names tell the roles."""
    if hasattr(module, "base_model") or hasattr(module, "pretrained_cfg"):
        yield getattr(module, "base_model", module)
    else:
        for child in module.children():
            yield from _known_backbones(child)


class LinearLayers:
    """An index by name of a module's linear and convolution layers, and of its bare weights.

    Bare weights are matrices that have no layer of their own, such as those inside an LSTM.
    """

    def __init__(self, module: nn.Module) -> None:
        self.backbones = list(_known_backbones(module))
        self.by_name: dict[str, Layer] = {}
        for path, child in module.named_modules(remove_duplicate=False):
            if isinstance(child, Layer):
                self.by_name[path] = child
            elif _BARE_WEIGHT_CLASSES & {cls.__name__ for cls in type(child).__mro__}:
                for name, weight in child.named_parameters(path, recurse=False):
                    if weight.ndim > 1 and "weight" in name.rpartition(".")[2]:
                        self.by_name[name] = BareWeight(weight)
        if not self.by_name:
            raise UserError(f"The {type(module).__name__} has no linear or convolution layer.")

    def head(self, patterns: Sequence[Pattern] | None) -> list[Layer]:
        """Return the layers that train in full.

        They are those that the patterns match or, without patterns, those that were added to a
        transformers or timm backbone for its task.
        """
        if patterns is not None:
            return [layer for pattern in patterns for layer in self._match(pattern, "head")]
        if not self.backbones:
            return []
        # Compare tensors, since a layer that is tied to an embedding belongs to the backbone.
        backbone_weights = {
            weight.data_ptr() for backbone in self.backbones for weight in backbone.parameters()
        }
        for backbone in self.backbones:
            # A timm model holds its own classifier, which is no part of the backbone.
            classifier: object = getattr(backbone, "get_classifier", lambda: None)()
            if isinstance(classifier, nn.Module):
                backbone_weights -= {weight.data_ptr() for weight in classifier.parameters()}
        layers = dict.fromkeys(self.by_name.values())
        return [layer for layer in layers if layer.weight.data_ptr() not in backbone_weights]

    def targets(
        self, patterns: Sequence[Pattern] | None, config: MethodConfig
    ) -> dict[nn.Module, LayerSite]:
        """Return the layers to adapt, each with its role and group.

        A pattern is a role or matches names. Without patterns, a transformers or timm backbone gets
        the config's roles. Any other module gets its linear layers, or else its convolutions.
        """
        roles = self._roles(config.blocks)
        present = [role for role, blocks in roles.items() if any(blocks)]
        if patterns is None and present:
            return find_sites(roles, choose_roles(roles, config))
        known = find_sites(roles, present)
        chosen: list[nn.Module] = []
        if patterns is None:
            layers = list(self.by_name.values())
            linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
            chosen += linear or layers
        else:
            for pattern in patterns:
                in_role = [layer for layer, site in known.items() if site.role == pattern]
                chosen += in_role or self._match(pattern, "targets")
        sites = with_further_sites(known, chosen)
        return {layer: sites[layer] for layer in chosen}

    def _roles(self, blocks: int | None) -> Roles:
        roles: Roles = {}
        for backbone in self.backbones:
            for role, role_blocks in encoder_roles(backbone, blocks).items():
                roles.setdefault(role, []).extend(role_blocks)
        return roles

    def _match(self, pattern: Pattern, option: str) -> list[Layer]:
        """Return the layers that a pattern matches, or raise `UserError` if there are none."""
        if isinstance(pattern, re.Pattern):
            names = list(filter(pattern.search, self.by_name))
        else:
            names = matching_names(pattern, self.by_name)
        if not names:
            raise UserError(
                f"{option}: no linear or convolution layer matches {pattern!r}. "
                f"The module has {abbreviate(self.by_name, 12)}."
            )
        return [self.by_name[name] for name in names]


def first_output(output: Any) -> Tensor:
    """Return the `logits` in a module's output, or else the first tensor in it."""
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
    """Make an ensemble from a copy of any torch module, for a training loop of your own.

    Args:
        module: The module, which stays as it is.
        method: A method's name. `deep_ensemble` and `ddu` are not available here.
        members: The number of members. `single` and `lora` always have one.
        targets: The layers to adapt, as roles, names, wildcards or compiled regular expressions.
            By default, a model of transformers or timm gets the method's own roles. Any other
            module gets every linear layer, or its convolutions if it has none.
        head: The layers that train in full, as names, wildcards or compiled regular expressions.
            By default, they are those that were added to a model of transformers or timm for its
            task.
        output: A function that picks one tensor from what the module returns.
        **settings: Keys of a config's `method` section, such as `rank`.

    Returns:
        A torch module that takes the same arguments, and returns `(members, batch, ...)`. Train it
        on the mean of the members' losses. It also has `extra_loss`, `snapshot`, `save` and `load`.

    Raises:
        UserError: If the method or a setting is not valid here, a pattern matches no layer, the
            module has no linear or convolution layer, or gradient checkpointing is on.

    Example:
        >>> mlp = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 3))
        >>> ensemble = agriuq.adapt(mlp, "lora_ensemble", members=4, rank=2)
        >>> ensemble(torch.randn(16, 8)).shape
        torch.Size([4, 16, 3])
    """
    config = _configure(method, members, settings)
    if any(getattr(part, "gradient_checkpointing", False) for part in module.modules()):
        raise UserError("Gradient checkpointing would recompute the wrong member. Turn it off.")
    trains_all = find_method(config.name).trains_all or config.from_scratch
    sets = count_sets(config)
    network = AdaptedNetwork(copy.deepcopy(module).requires_grad_(trains_all))
    layers = LinearLayers(network.module)
    sites = layers.targets(_as_sequence(targets), config)
    heads = layers.head(_as_sequence(head))
    if head is None and targets is not None:
        heads = [layer for layer in heads if layer not in sites]
    adapters = _make_adapters(layers, sites, heads, config, sets)
    for name, layer in layers.by_name.items():
        if layer in adapters:
            network.insert(name, adapters[layer])
    return AdaptedEnsemble(network, config, output).train(module.training)


def _make_adapters(
    layers: LinearLayers,
    sites: Mapping[nn.Module, LayerSite],
    heads: Sequence[Layer],
    config: MethodConfig,
    sets: int,
) -> dict[Layer, Adapter]:
    """Return the adapter of each layer that needs one, and make the other heads trainable."""
    method = find_method(config.name)
    adapters: dict[Layer, Adapter] = {}
    for layer in dict.fromkeys(layers.by_name.values()):  # A layer may have several names.
        if layer in heads and (sets > 1 or isinstance(layer, BareWeight)):
            adapters[layer] = OwnWeights(layer, sets, fresh=False)
        elif layer in heads:
            layer.requires_grad_()
        elif layer in sites and method.adapter:
            if config.from_scratch:
                # Untie the weight, so that freezing it does not freeze an embedding that shares it.
                layer.weight = nn.Parameter(layer.weight.detach())
            adapters[layer] = wrap(layer, config, sites[layer])
    return adapters


def _configure(name: str, members: int, settings: Mapping[str, Any]) -> MethodConfig:
    """Return the validated method config, with the method's defaults and fixed keys applied."""

    def validate_method(keys: Mapping[str, Any]) -> MethodConfig:
        return validate({"data": {"root": ""}, "method": keys}, "adapt").method

    name = validate_method({"name": name}).name
    method = find_method(name)
    if method.cycles is independent_runs:
        raise UserError(f"{name} shares nothing between members. Train copies of the module.")
    if method.density:
        raise UserError(f"{name} fits a density to a model's features. Use agriuq train for it.")
    if settings.get("from_scratch") and not method.bayesian:
        raise UserError(f"{name} has no form from scratch. Use singular_bnn or mean_field.")
    for key, fix in _ONLY_IN_CONFIGS.items():
        if settings.get(key):
            raise UserError(f"adapt takes no {key}. {fix}.")
    defaults = method.defaults.get("method", {})
    return validate_method(
        {**defaults, **settings, "name": name, "members": members, **method.fixed}
    )


def _as_sequence(patterns: Pattern | Sequence[Pattern] | None) -> Sequence[Pattern] | None:
    return [patterns] if isinstance(patterns, str | re.Pattern) else patterns
