"""Choosing the layers that a method wraps in adapters."""

from itertools import count

from torch import nn

from agriuq.config.schema import MethodConfig, Role
from agriuq.errors import UserError
from agriuq.methods.table import LayerSite, find_method
from agriuq.models.roles import Roles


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
