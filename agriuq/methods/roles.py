"""Choosing the layers that a method adapts by their role, whatever their library calls them.

The roles are `mlp`, `attention` (q, k and v), `attention_out`, `decoder` with its halves
`decoder_attention` and `decoder_mlp`, and `head`. Modules can also be chosen by their names.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count
from types import UnionType

from torch import nn

from agriuq.config.schema import MethodConfig, Role
from agriuq.errors import UserError, abbreviate
from agriuq.methods.adapters.core import Layer
from agriuq.methods.table import LayerSite, find_method
from agriuq.models.base import Model
from agriuq.models.layers import linears

_ATTENTION = re.compile(r"Attention|Attn")
_FEED_FORWARD = re.compile(r"MLP|Mlp|FFN|Intermediate|Output")

Roles = dict[Role, list[list[nn.Module]]]
"""The layers in each role, block by block."""


def encoder_roles(encoder: nn.Module, blocks: int | None = None) -> Roles:
    """Return an encoder's layers by role, in its last `blocks` blocks or in all of them.

    In an encoder without attention, `mlp` means every convolution and linear layer, and each of
    them counts as a block.
    """
    attentions = [linears(module) for module in _outermost(encoder, _ATTENTION)]
    if attentions:
        feed_forwards = [linears(module) for module in _outermost(encoder, _FEED_FORWARD)]
    else:
        layers = encoder.modules()
        feed_forwards = [[layer] for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    last = slice(-blocks if blocks else None, None)
    return {
        "mlp": feed_forwards[last],
        "attention": [block[:-1] for block in attentions[last]],
        "attention_out": [block[-1:] for block in attentions[last]],
    }


def model_roles(model: Model, blocks: int | None = None) -> Roles:
    """Return the roles of a model's encoder, and of its decoder and head as one block each."""
    decoder = model.decoder_targets()
    attentions = (m for m in model.decoder.modules() if type(m).__name__.endswith("Attention"))
    in_attention = {layer for module in attentions for layer in module.modules()}
    return encoder_roles(model.encoder, blocks) | {
        "decoder": [decoder],
        "decoder_attention": [[layer for layer in decoder if layer in in_attention]],
        "decoder_mlp": [[layer for layer in decoder if layer not in in_attention]],
        "head": [[layer for layer in model.head.modules() if isinstance(layer, Layer)]],
    }


def matching_names(pattern: str, names: Collection[str]) -> list[str]:
    """Return the module paths that a name or a wildcard matches, with all the paths below them.

    It matches whole parts of a path. A full name means that module alone: `0` is not also `2.0`.
    """
    found = [name for name in names if fnmatchcase(f".{name}.", f"*.{pattern}.*")]
    return [name for name in found if f"{name}.".startswith(f"{pattern}.")] or found


def modules_named(
    model: Model, patterns: Sequence[str], key: str, kind: type | UnionType = nn.Module
) -> list[nn.Module]:
    """Return the modules of one kind that the patterns match, or raise `UserError` if one does not.

    `key` is the config key that holds the patterns.
    """
    named = model.named_modules()
    modules = {name: module for name, module in named if issubclass(type(module), kind)}
    found = []
    for pattern in patterns:
        names = matching_names(pattern, modules)
        if not names:
            below = matching_names(pattern.partition(".")[0], modules) or list(
                filter(None, modules)
            )
            examples = abbreviate(sorted(below, key=lambda name: name.count(".")), 12)
            raise UserError(f"{key}: nothing in the model matches {pattern}. It has {examples}.")
        found += [modules[name] for name in names]
    return found


def full_modules(model: Model, config: MethodConfig) -> list[nn.Module]:
    """Return the modules that `method.full_modules` names, and all those below them."""
    return modules_named(model, config.full_modules, "method.full_modules")


def choose_roles(roles: Roles, config: MethodConfig) -> list[Role]:
    """Return the roles whose layers are to be adapted.

    A method's default is cut to the roles that the model has, and gains `mlp` in a model without
    attention. Any other choice of roles raises `UserError` if the model lacks one of them.
    """
    present = [role for role, blocks in roles.items() if any(blocks)]
    defaults = find_method(config.name).defaults.get("method", {})
    if config.targets == MethodConfig(**defaults).targets:
        wanted = config.targets if "attention" in present else [*config.targets, "mlp"]
        return [role for role in present if role in wanted]
    for role in config.targets:
        if role not in present:
            raise UserError(
                f"method.targets: this model has no {role} layers. "
                f"Choose from: {', '.join(present)}."
            )
    return config.targets


def find_sites(roles: Roles, wanted: list[Role]) -> dict[nn.Module, LayerSite]:
    """Return the role and the group of each layer in the wanted roles."""
    sites = {}
    groups = count()
    for role, blocks in roles.items():
        if role not in wanted:
            continue
        for block in blocks:
            block_group = next(groups)
            for layer in block:
                group = block_group if role == "attention" else next(groups)
                sites[layer] = LayerSite(role, group)
    return sites


def with_further_sites(
    sites: dict[nn.Module, LayerSite], layers: Sequence[nn.Module]
) -> dict[nn.Module, LayerSite]:
    """Return the sites with those layers added that have none, each in a group of its own."""
    # Layers with a role have groups from 0 upwards, so the others get negative ones.
    further = {layer: LayerSite(group=-1 - i) for i, layer in enumerate(layers)}
    return sites | {layer: site for layer, site in further.items() if layer not in sites}


def _outermost(module: nn.Module, pattern: re.Pattern[str]) -> Iterator[nn.Module]:
    """Yield the outermost modules that hold linear layers and whose class name fits the pattern.

    The search does not descend into attention modules.
    """
    for child in module.children():
        name = type(child).__name__
        is_block = name.endswith(("Block", "Layer"))
        if pattern.search(name) and not is_block and linears(child):
            yield child
        elif is_block or not _ATTENTION.search(name):
            yield from _outermost(child, pattern)
