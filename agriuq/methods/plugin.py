"""A user's own method, as a row of the table of methods."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from agriuq.config.parsing import apply_overrides, validate
from agriuq.config.schema import MethodConfig
from agriuq.errors import UserError, suggest
from agriuq.methods.adapters.core import Adapter, Layer
from agriuq.methods.adapters.parametrized import Parametrized
from agriuq.methods.schedules import independent_runs, one_run, snapshots
from agriuq.methods.table import LayerSite, Method

_SCHEDULES = {
    "snapshots": snapshots,
    "independent": independent_runs,
    "together": one_run,
    "draws": one_run,
}


def user_method(
    name: str,
    build: Callable[..., nn.Module] | None,
    members: str,
    trains_all: bool,
    defaults: Mapping[str, Any],
) -> Method:
    """Return the row for the arguments of `agriuq.register_method`, or raise `UserError`."""
    if members not in _SCHEDULES:
        raise UserError(f"members={members!r} is not known. {suggest(str(members), _SCHEDULES)}")
    if build is None and _SCHEDULES[members] is one_run:
        raise UserError(f"With members={members!r}, only a module makes them differ. Give build.")
    settings = apply_overrides({"data": {"root": "."}}, list(defaults.items()))
    sections = validate(settings, f"The defaults of {name}").model_dump(
        mode="json", exclude_unset=True, exclude={"data"}
    )
    return Method(
        adapter=None if build is None else partial(_adapter, build, members),
        cycles=_SCHEDULES[members],
        defaults=sections,
        sets=attrgetter("members") if members == "together" else lambda _: 1,
        trains_all=trains_all or build is None,
    )


def _adapter(
    build: Callable[..., nn.Module], members: str, layer: Layer, config: MethodConfig, _: LayerSite
) -> Adapter:
    """Wrap a layer in the user's module, which is given the config's keys that it asks for."""
    parameters = list(inspect.signature(build).parameters)[1:]
    options = {key: getattr(config, key) for key in parameters if key in MethodConfig.model_fields}

    def checked(weight: Tensor) -> nn.Module:
        module = build(weight, **options)
        if not isinstance(module, nn.Module):
            raise UserError(f"Its build gives a {type(module).__name__}, and not an nn.Module.")
        with torch.no_grad(), torch.random.fork_rng([]):
            mean, again = module.eval()(weight), module(weight)
        if not (isinstance(mean, Tensor) and mean.shape == weight.shape):
            raise UserError(f"Its module must return a weight of the shape {tuple(weight.shape)}.")
        if not torch.equal(mean, again):
            raise UserError("Its module is random in evaluation mode. Test self.training there.")
        return module

    sets = config.members if members == "together" else 1
    return Parametrized(layer, checked, sets, is_random=members == "draws")
