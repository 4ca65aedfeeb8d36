"""Which layers a method wraps."""

from itertools import count

from torch import nn

from agriuq.config.schema import MethodConfig, Role
from agriuq.errors import UserError
from agriuq.methods.table import LayerSite, find_method
from agriuq.models.roles import Roles


def choose_roles(roles: Roles, config: MethodConfig) -> list[Role]:
    """A method's own default bends to the model; a role that the user named must be there."""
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
    sites, groups = {}, count()
    for role, blocks in roles.items():
        for block in blocks if role in wanted else []:
            together = next(groups)
            for layer in block:
                sites[layer] = LayerSite(role, together if role == "attention" else next(groups))
    return sites
